"""Turns the caches of a Hugging Face model into tensors, under the names that runtimes expect."""

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opdock import _private
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._example import Example, call_of, leaves
from opdock._private import pytree
from opdock._snapshot import Snapshot
from opdock._state import seeded

PAST, PRESENT = "past_key_values", "present"
_PARTS = {"decoder": "self_attention_cache", "encoder": "cross_attention_cache"}


@functools.cache
def _layer_class() -> type:
    from transformers.cache_utils import DynamicLayer

    def get_seq_length(self: Any) -> Any:
        # The original tests for an empty cache, which would be a branch on a size.
        return self.keys.shape[-2] if self.is_initialized and self.keys.dim() > 1 else 0

    return type("FullLayer", (DynamicLayer,), {"get_seq_length": get_seq_length})


def cache_of(tensors: Sequence[torch.Tensor]) -> Any:
    """Returns a `DynamicCache` of keys and values in turn. It keeps every token, whatever window a layer has."""
    from transformers import DynamicCache

    cache = DynamicCache()
    for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
        layer = _layer_class()()
        layer.keys, layer.values, layer.device, layer.dtype = keys, values, keys.device, keys.dtype
        layer.is_initialized = True
        cache.layers.append(layer)
    return cache


def holds_only_keys(cache: Any) -> bool:
    """Reports whether a cache grows by a key and a value for each token, and holds nothing else."""
    from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

    kinds = (DynamicLayer, DynamicSlidingWindowLayer, _layer_class())
    return type(cache) is DynamicCache and all(type(layer) in kinds for layer in _own_layers(cache))


def _own_layers(cache: Any) -> list[Any]:
    """Leaves out the last layers if they hold nothing, as those do that read the keys of earlier ones."""
    layers = list(cache.layers)
    while layers and not any(isinstance(part, torch.Tensor) for part in pytree.tree_leaves(vars(layers[-1]))):
        layers.pop()
    return layers


def tensors_of(cache: Any, prefix: str) -> dict[str, torch.Tensor]:
    """Returns the tensors of a cache by name, layer by layer."""
    parts = {"": cache}
    if hasattr(cache, _PARTS["encoder"]):
        parts = {f"{name}.": getattr(cache, attribute) for name, attribute in _PARTS.items()}
    found = []
    for name, part in parts.items():
        if not holds_only_keys(part):
            summary = f"cannot make inputs and outputs of a {type(part).__name__} that is not only keys and values"
            raise OpdockError(Diagnostic(summary, fix="use_cache=False, or a module that takes the state as tensors"))
        for index, layer in enumerate(_own_layers(part)):
            if not layer.is_initialized or layer.keys.dim() < 2:
                continue
            if layer.is_sliding and layer.get_seq_length() != layer.keys.shape[-2]:
                summary = f"layer {index} of the cache has dropped the tokens that are outside its window"
                raise OpdockError(Diagnostic(summary, fix="fill a DynamicCache() that was made without a config"))
            found += [(index, f"{name}key", layer.keys), (index, f"{name}value", layer.values)]
    return {f"{prefix}.{index}.{name}": x for index, name, x in sorted(found, key=lambda entry: entry[0])}


def cache_keyword(model: Any) -> str:
    """Returns the name of a model's parameter for its cache, which transformers has changed."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else PAST


def is_cache(value: Any) -> bool:
    caches = sys.modules.get("transformers.cache_utils")
    return caches is not None and isinstance(value, caches.Cache)


def _rebuilt(original: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if not hasattr(original, _PARTS["encoder"]):
        return cache_of(list(tensors.values()))
    return type(original)(*(cache_of([x for name, x in tensors.items() if f".{part}." in name]) for part in _PARTS))


def _named_outputs(result: Any) -> dict[str, Any]:
    """Returns the leaves of a result by name, with the tensors of a cache in its place."""
    if is_cache(result) or not isinstance(result, Mapping):
        parts = result if isinstance(result, tuple | list) else (result,)
        result = {f"output_{position}": part for position, part in enumerate(parts)}
    named: dict[str, Any] = {}
    for key, part in result.items():
        if is_cache(part):
            named |= tensors_of(part, PRESENT)
        else:
            named |= {".".join(map(str, (key, *path))): leaf for path, leaf in leaves(part) if leaf is not None}
    return named


def _signature(model: Any, keywords: Sequence[str]) -> inspect.Signature:
    """Returns the model's, with a parameter for each keyword that its `**kwargs` would collect."""
    own = inspect.signature(getattr(model, "forward", model)).parameters
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in keywords if name not in own]
    return inspect.Signature([each for each in own.values() if each.kind != each.VAR_KEYWORD] + added)


def _adapted(model: Any, keywords: Sequence[str], caches: dict[int | str, Any], starts_cache: bool) -> torch.nn.Module:
    """Returns a module that takes a dict for each cache, and gives its results as a dict."""
    # The example's tensors must not be reachable from the module, or they would be taken for its own.
    empty = {place: _rebuilt(cache, {}) for place, cache in caches.items()}

    def call(*args: Any, **kwargs: Any) -> dict[str, Any]:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        given |= {place: _rebuilt(cache, given[place]) for place, cache in empty.items()}
        positional = [given.pop(position) for position in range(len(args))]
        if starts_cache:
            given[cache_keyword(model)] = cache_of([])
        return _named_outputs(model(*positional, **given))

    call.__signature__ = _signature(model, keywords)  # type: ignore[attr-defined]

    class Adapted(torch.nn.Module):
        forward = staticmethod(call)

    adapted = Adapted()
    if isinstance(model, torch.nn.Module):
        share_parts(adapted, model)
    return adapted


def share_parts(wrapper: torch.nn.Module, model: torch.nn.Module) -> None:
    """Gives a wrapper the model's own parts. With the model as its one part, the name of every weight would change."""
    wrapper.training = model.training
    for part in ("modules", "parameters", "buffers", "unsaved_buffers"):
        vars(wrapper)[_private.name_in(model, part)] = _private.get(model, part)


def _shapes_by_name(shapes: Any, names: list[str]) -> Any:
    """Reads the dynamic shapes of a cache: one for all its tensors, or one for each, by name or in nested lists."""

    def is_shape(item: Any) -> bool:
        if isinstance(item, tuple | list):  # One of dims, and not of shapes.
            return any(not (part is None or isinstance(part, Mapping | tuple | list)) for part in item)
        return item is None or (isinstance(item, Mapping) and all(isinstance(axis, int) for axis in item))

    if is_shape(shapes):
        return dict.fromkeys(names, shapes)
    if isinstance(shapes, Mapping) and shapes.keys() <= set(names):
        return dict.fromkeys(names) | dict(shapes)
    each = pytree.tree_leaves(shapes, is_leaf=is_shape)
    if len(each) != len(names):
        raise ValueError(f"dynamic_shapes has {len(each)} entries for a cache of {len(names)} tensors")
    return dict(zip(names, each, strict=True))


def _may_return_cache(model: Any, kwargs: Mapping[str, Any]) -> bool:
    pretrained = sys.modules.get("transformers.modeling_utils")
    if pretrained is None or not isinstance(model, pretrained.PreTrainedModel):
        return False
    asked = kwargs.get("use_cache")
    return bool(getattr(model.config.get_text_config(decoder=True), "use_cache", False) if asked is None else asked)


def example_of(
    request: dict[str, Any],
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    dynamic_axes: Mapping[str, Any] | None,
    by_signature: bool,
) -> Example:
    """Returns the example of an export. For a model with a cache, it also names the request's inputs and outputs."""

    def example(module: Any) -> Example:
        return Example(module, args, kwargs, request["input_names"], dynamic_shapes, dynamic_axes, by_signature)

    if "transformers.cache_utils" not in sys.modules or isinstance(model, torch.export.ExportedProgram):
        return example(model)
    positional, keywords = call_of(model, args, kwargs, by_signature)
    given: dict[Any, Any] = {**dict(enumerate(positional)), **keywords}
    caches = {place: value for place, value in given.items() if is_cache(value)}
    if not caches and not _may_return_cache(model, keywords):
        return example(model)

    tensors = {place: tensors_of(cache, PAST) for place, cache in caches.items()}
    args = tuple(tensors.get(position, value) for position, value in enumerate(positional))
    kwargs = {name: tensors.get(name, value) for name, value in keywords.items()}
    args = args if kwargs else (*args, {})  # Otherwise a cache that comes last would be taken for the keywords.
    adapted = _adapted(model, list(kwargs), caches, not caches and _would_cut_cache(model, len(positional)))
    fixed = Example(adapted, args, kwargs, None, None, None, by_signature)
    with Snapshot(model, lambda: fixed.copy().call()), seeded(0), torch.no_grad():
        copy = fixed.copy()
        outputs = list(adapted(*copy.args, **copy.kwargs))
    if not caches and not any(name.startswith(f"{PRESENT}.") for name in outputs):
        return example(model)

    usual = [name[name.rfind(f"{PAST}.") :] if f"{PAST}." in name else name for name in fixed.names]
    for field, names in (("input_names", usual), ("output_names", outputs)):
        chosen = request[field] or []
        request[field] = [*chosen, *names[len(chosen) :]]
    if isinstance(dynamic_shapes, Mapping | tuple | list):
        parameters = list(inspect.signature(adapted.forward).parameters)
        keys = [parameters[place] if isinstance(place, int) else place for place in given]
        if not isinstance(dynamic_shapes, Mapping):
            dynamic_shapes = dict(zip(keys, dynamic_shapes, strict=False))
        dynamic_shapes = dict.fromkeys(keys) | dict(dynamic_shapes)
        for key, place in zip(keys, given, strict=True):
            if place in tensors:
                dynamic_shapes[key] = _shapes_by_name(dynamic_shapes[key], list(tensors[place]))
    return example(adapted)


def _would_cut_cache(model: Any, positional: int) -> bool:
    """Reports whether a model's own cache would keep only each layer's window, which the next call cannot take."""
    from transformers import DynamicCache

    free = list(inspect.signature(model.forward).parameters)[positional:]
    own = DynamicCache(config=model.config)
    cuts = holds_only_keys(own) and any(getattr(layer, "is_sliding", False) for layer in own.layers)
    return cuts and cache_keyword(model) in free and not model.config.is_encoder_decoder
