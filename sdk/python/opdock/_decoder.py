"""A causal language model as one step of generation, with the inputs and outputs that onnxruntime-genai uses."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F

from opdock._caches import PAST, PRESENT, cache_keyword, cache_of, holds_only_keys, is_cache, share_parts, tensors_of

_BATCH, _NEW, _CACHED = 2, 3, 5


class Step(torch.nn.Module):
    """Gives the logits of new tokens, and the cache with them. `attention_mask` covers the cached tokens too.

    The runtime makes all the cache's tensors alike: there are `2 * layers`, of `heads` and `width`. It also needs a
    token that ends a text, so for a model without one the logits get a further column, which is never chosen.
    """

    layers = heads = width = 1

    def __init__(self, model: Any, all_logits: bool, vocabulary: int) -> None:
        super().__init__()
        share_parts(self, model)
        self.decoder, self.all_logits = (model,), all_logits  # In a tuple, the model is not taken for a part.
        self.vocabulary = vocabulary
        self.added_ends = [] if self.tokens("eos_token_id") else [vocabulary]

    def tokens(self, name: str) -> list[int]:
        """Returns the special tokens that a field of the model's configurations lists, if it has them."""
        model = self.decoder[0]
        given: Any = getattr(model.generation_config, name, None)
        given = getattr(model.config.get_text_config(decoder=True), name, None) if given is None else given
        return [each for each in (given if isinstance(given, list) else [given]) if each in range(self.vocabulary)]

    def names(self, prefix: str) -> list[str]:
        """Returns those of the cache's tensors."""
        return [f"{prefix}.{layer}.{part}" for layer in range(self.layers) for part in ("key", "value")]

    def example(self) -> dict[str, Any]:
        """Returns the arguments of `export`."""
        cache = [torch.ones(_BATCH, self.heads, _CACHED, self.width) for _ in self.names(PAST)]
        ids, mask = torch.arange(_BATCH * _NEW).reshape(_BATCH, _NEW), torch.ones(_BATCH, _CACHED + _NEW).long()
        axes = {"input_ids": {0: "batch", 1: "sequence"}, "attention_mask": {0: "batch", 1: "total_sequence"}}
        axes |= {name: {0: "batch", 2: "past_sequence"} for name in self.names(PAST)}
        outputs = ["logits", *self.names(PRESENT)]
        return {"args": (ids, mask, cache), "input_names": list(axes), "output_names": outputs, "dynamic_axes": axes}

    def logits(self, ids: torch.Tensor, rows: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """Runs the model. Of each batch entry, only these rows go through its last layer."""
        model, picked = self.decoder[0], []

        def pick(x: torch.Tensor) -> torch.Tensor:
            picked.append(True)
            return x.gather(1, rows[:, :, None].expand(-1, -1, x.shape[-1]))

        if self.added_ends:  # It may serve as padding.
            ids = ids.clamp(max=self.vocabulary - 1)
        last = model.get_output_embeddings()
        hook = last and last.register_forward_pre_hook(lambda _, args: (pick(args[0]), *args[1:]))
        try:
            logits: torch.Tensor = model.forward(input_ids=ids, **inputs, return_dict=True).logits
        finally:
            if hook:
                hook.remove()
        logits = logits if picked else pick(logits)
        return F.pad(logits, (0, len(self.added_ends)), value=torch.finfo().min)


def _sorted(ids: torch.Tensor, first: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Moves the tokens at which `first` is 1 before the others, in order. Returns them all, and where each one went."""
    before = first.cumsum(1)
    places = torch.where(first > 0, before - 1, torch.arange(ids.shape[1]) - before + first.sum(1, keepdim=True))
    return ids.scatter(1, places, ids), places


def _last_columns(x: torch.Tensor, count: int) -> torch.Tensor:
    # A slice would tie the sizes by a guard, and checking that would read the dims of the cache.
    return x.index_select(1, torch.arange(count) + (x.shape[1] - count))


class CachedStep(Step):
    """A model whose cache is keys and values.

    With `shared` set, the step is right only once GroupQueryAttention has taken the cache of every layer for a buffer
    in which each batch entry has its tokens first. Otherwise padding goes first, so that no window counts it.
    """

    shared = True

    def __init__(self, model: Any, all_logits: bool, vocabulary: int, shapes: list[tuple[int, int]]) -> None:
        super().__init__(model, all_logits, vocabulary)
        self.shapes, self.layers = shapes, len(shapes) // 2
        self.heads, self.width = map(max, zip(*shapes, strict=True))
        self.takes_positions = "position_ids" in inspect.signature(model.forward).parameters

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        new, keys = ids.shape[1], torch.arange(past[0].shape[2] + ids.shape[1])
        valid, lengths = _last_columns(mask, new), mask.sum(1)
        if self.shared:
            ids, places = _sorted(ids, valid)
            positions, mask = (lengths.clamp(min=new) - new)[:, None] + torch.arange(new), mask.index_select(1, keys)
            last = (valid.sum(1, keepdim=True) - 1).clamp(min=0)
        else:
            (ids, places), lengths = _sorted(ids, 1 - valid), lengths[:, None]
            positions, mask = (lengths - new + torch.arange(new)).clamp(min=0), (keys >= keys.shape[0] - lengths).long()
            last = torch.full_like(lengths, new - 1)
        cache = cache_of([x[:, :heads, :, :width] for x, (heads, width) in zip(past, self.shapes, strict=True)])
        logits = self.logits(
            ids,
            places if self.all_logits else last,
            attention_mask=mask,
            use_cache=True,
            **{cache_keyword(self.decoder[0]): cache},
            **({"position_ids": positions} if self.takes_positions else {}),
        )
        present = tensors_of(cache, PRESENT).values()
        return logits, *(F.pad(x, (0, self.width - x.shape[3], 0, 0, 0, self.heads - x.shape[1])) for x in present)


class RecomputingStep(Step):
    """A model with another kind of state. Its cache holds the tokens, and each step runs them all."""

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        present = [torch.cat([x, ids[:, None, :, None].float()], 2) for x in past]
        tokens = present[0][:, 0, :, 0].long()
        valid = mask.index_select(1, torch.arange(tokens.shape[1]))
        tokens, places = _sorted(tokens, valid)
        last = (valid.sum(1, keepdim=True) - 1).clamp(min=0)
        rows = _last_columns(places, ids.shape[1]) if self.all_logits else last
        return self.logits(tokens, rows, use_cache=False), *present


def step_of(model: Any, all_logits: bool) -> Step:
    """Runs a model on one token, to see what it keeps."""
    with torch.no_grad():
        token = torch.ones(1, 1, dtype=torch.int64)
        result = model(input_ids=token, attention_mask=token, use_cache=True, return_dict=True)
    cache = next((getattr(part, "self_attention_cache", part) for part in result.values() if is_cache(part)), None)
    tensors = tensors_of(cache, PAST) if cache is not None and holds_only_keys(cache) else {}
    if not tensors or f"{PAST}.{len(tensors) // 2 - 1}.value" != list(tensors)[-1]:
        return RecomputingStep(model, all_logits, result.logits.shape[-1])
    return CachedStep(model, all_logits, result.logits.shape[-1], [(x.shape[1], x.shape[3]) for x in tensors.values()])
