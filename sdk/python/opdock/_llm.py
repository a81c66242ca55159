"""The function that writes a language model as the folder that onnxruntime-genai loads."""

import contextlib
import copy
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opdock._diagnostics import Diagnostic, OpdockError, warn
from opdock._export import ExportResult, export
from opdock._files import workspace
from opdock._host import StrPath

if TYPE_CHECKING:
    from opdock._decoder import Step

_MODEL, _CONFIG = "model.onnx", "genai_config.json"
# From opset 23 the standard Attention would be chosen, whose cache cannot be a shared buffer.
_OPSET = 21
_TARGET = """onnxruntime_ops = true
[settings.contrib]
fuse = true
generates = true
shared_cache = {shared}
"""
# For a model whose configuration states no limit.
_DEFAULT_CONTEXT = 2048
_SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size")


class LlmResult(NamedTuple):
    """What `export_llm` wrote. `unfused` lists the layers without GroupQueryAttention.

    `divergence` is the mean KL divergence from PyTorch's distribution of the next token, if `verify` measured it.
    """

    folder: Path
    layers: int
    unfused: list[int]
    shared_cache: bool
    divergence: float | None


def export_llm(
    model_or_name: Any,
    folder: StrPath,
    weights: str | None = None,
    *,
    all_logits: bool = False,
    verify: bool = False,
    socket: StrPath | None = None,
    config: StrPath | None = None,
    plugin_dirs: Sequence[StrPath] = (),
) -> LlmResult:
    """Writes a causal language model of transformers, or the one with that name or path, for onnxruntime-genai.

    The model computes in float32, and `weights` stores its large weights as "int4", "int8" or "float16". It gives the
    logits of the last token, or with `all_logits` of each. `verify` generates with it, and raises `VerificationError`
    if its tokens are not PyTorch's. For narrower weights it measures how far the distributions are apart.
    """
    model = _loaded(model_or_name)
    from opdock._decoder import CachedStep, step_of
    from opdock._generation import check_runtime, compare

    if verify:
        check_runtime()
    folder, tokenizer = Path(folder), _tokenizer(model.name_or_path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OpdockError(Diagnostic(f"cannot make the folder {folder}: {error.strerror}")) from None
    with _evaluating(model), workspace(folder / _MODEL) as scratch:
        step = step_of(model, all_logits)
        options = {"weights": weights, "socket": socket, "config": config, "plugin_dirs": plugin_dirs}
        # Only the written model tells whether it is right, so nothing in the folder is replaced before that.
        cached = isinstance(step, CachedStep)
        draft = _write(step, scratch / _MODEL, scratch, cached, options)
        if not cached:
            _refuse_fixed_length(draft)
        unfused, shared = _read_back(draft.path, step)
        (scratch / _CONFIG).write_text(json.dumps(_configuration(model, step, shared), indent=2) + "\n")
        tokenizer_files = _tokenizer_files(tokenizer, scratch, folder)
        if isinstance(step, CachedStep):
            step.shared = shared
        # The host replaces an earlier model, since it knows which data files go with that.
        if shared != cached or os.path.lexists(folder / _MODEL):
            for file in draft.data_files:
                file.unlink()
            _write(step, folder / _MODEL, scratch, shared, options)
            (scratch / _CONFIG).replace(folder / _CONFIG)
            unfused, _ = _read_back(folder / _MODEL, step)
        else:
            for file in (*draft.data_files, draft.path, scratch / _CONFIG):
                file.replace(folder / file.name)
        for new, old in tokenizer_files:
            old.parent.mkdir(exist_ok=True)
            new.replace(old)
        if not shared:
            warn(_shortfall(step, unfused), 1)
        divergence = compare(model, tokenizer, folder, exact=weights is None) if verify else None
    if weights is not None and divergence is not None:
        summary = f"with {weights} weights, the mean KL divergence from PyTorch's next token is {divergence:.3g}"
        warn(Diagnostic(summary, severity="note"), 1)
    return LlmResult(folder, step.layers, unfused, shared, divergence)


def _write(step: "Step", path: Path, scratch: Path, shared: bool, options: dict[str, Any]) -> ExportResult:
    target = scratch / "target.toml"
    target.write_text(_TARGET.format(shared=json.dumps(shared)))
    # A rotary embedding may keep in a buffer the frequencies that it has just chosen, so the state is reset.
    return export(
        step, f=path, **step.example(), opset=_OPSET, target=target, external_data=True, state="reset", **options
    )


def _refuse_fixed_length(result: ExportResult) -> None:
    if not all("sequence" in dims for name, dims in result.outputs.items() if name != "logits"):
        summary = "the model's code holds for only one number of tokens, so it cannot generate"
        raise OpdockError(Diagnostic(summary, ["the usual cause is a Python loop over the tokens", *result.guards]))


def _loaded(model: Any) -> Any:
    """Returns the model in float32, on the CPU. One that is given is left as it is."""
    try:
        import torch
        import transformers
    except ImportError:
        raise OpdockError(Diagnostic("export_llm needs transformers", fix="pip install transformers")) from None
    if isinstance(model, str | os.PathLike):
        try:
            return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        except (OSError, ValueError) as error:
            summary = f"cannot load {os.fspath(model)} as a causal language model"
            raise OpdockError(Diagnostic(summary, str(error).splitlines()[:1])) from error
    generates = isinstance(model, transformers.GenerationMixin)
    if not generates or model.config.is_encoder_decoder:
        summary = f"export_llm takes a decoder with a language-model head, and got a {type(model).__name__}"
        raise OpdockError(Diagnostic(summary, fix="load it with AutoModelForCausalLM, or use opdock.export"))
    if any(p.is_floating_point() and (p.dtype != torch.float32 or not p.is_cpu) for p in model.parameters()):
        return copy.deepcopy(model).to("cpu", torch.float32)
    return model


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    from opdock._state import in_mode

    with in_mode(model, training=False), contextlib.ExitStack() as undo:
        for module in model.modules():
            # This kind branches on the positions, to change its angles only beyond the context that is written.
            if getattr(module, "rope_type", None) == "dynamic":
                undo.callback(setattr, module, "rope_type", "dynamic")
                undo.callback(setattr, module, "inv_freq", module.inv_freq)
                module.rope_type, module.inv_freq = "default", module.original_inv_freq
        yield


def _tokenizer(source: str) -> Any:
    """Loads the tokenizer that came with a model, if one did. Without files, transformers would make an empty one."""
    import transformers

    for name in ("tokenizer.json", "tokenizer_config.json", "vocab.json", "tokenizer.model") if source else ():
        with contextlib.suppress(OSError):
            if transformers.utils.hub.cached_file(source, name):
                return transformers.AutoTokenizer.from_pretrained(source)
    return None


def _tokenizer_files(tokenizer: Any, scratch: Path, folder: Path) -> list[tuple[Path, Path]]:
    """Saves a tokenizer aside, and returns each file with its place. The folder that it came from keeps its own."""
    if tokenizer is None:
        return []
    tokenizer.save_pretrained(saved := scratch / "tokenizer")
    is_source = Path(tokenizer.name_or_path).resolve() == folder.resolve()
    moves = [(file, folder / file.relative_to(saved)) for file in saved.rglob("*") if file.is_file()]
    return [(new, old) for new, old in moves if not (is_source and old.exists())]


def _read_back(path: Path, step: "Step") -> tuple[list[int], bool]:
    """Returns the layers without GroupQueryAttention, and whether nothing else looks at the cache or at its dims."""
    import onnx

    from opdock._caches import PAST, PRESENT

    def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                yield from nodes_of(attribute.g)

    past, present = step.names(PAST), step.names(PRESENT)
    cache, fused, private = {*past, *present}, set(), True
    for node in nodes_of(onnx.load(path, load_external_data=False).graph):
        if node.op_type == "GroupQueryAttention" and node.output[1:2] and node.output[1] in present:
            at = present.index(node.output[1])
            fused.add(at // 2)
            private &= node.input[3:5] == past[at : at + 2] and node.output[2] == present[at + 1]
        elif cache.intersection(node.input):
            private = False
    return [layer for layer in range(step.layers) if layer not in fused], private and len(fused) == step.layers


def _shortfall(step: "Step", unfused: list[int]) -> Diagnostic:
    from opdock._decoder import RecomputingStep

    if isinstance(step, RecomputingStep):
        summary = "the model's state is not keys and values, so it stays unfused and each step runs the whole sequence"
        return Diagnostic(summary, severity="warning")
    copied = "the cache is copied at each step, as it cannot be a shared buffer"
    if unfused:
        summary = f"the attention of {len(unfused)} of {step.layers} layers stays unfused, without GroupQueryAttention"
        return Diagnostic(summary, [f"layers: {', '.join(map(str, unfused))}", copied], severity="warning")
    cause = "a bias, a mask or the positions depend on its length in a way that GroupQueryAttention does not know"
    return Diagnostic(copied, [cause], severity="warning")


def _configuration(model: Any, step: "Step", shared: bool) -> dict[str, Any]:
    text, generation = model.config.get_text_config(decoder=True), model.generation_config
    limits = (getattr(text, name, None) for name in ("max_position_embeddings", "max_seq_len", "context_length"))
    context = next((limit for limit in limits if limit and limit > 0), _DEFAULT_CONTEXT)
    ends = step.added_ends or step.tokens("eos_token_id")
    names = {"past_key_names": "past_key_values.%d.key", "past_value_names": "past_key_values.%d.value"}
    decoder = {
        "filename": _MODEL,
        "session_options": {"log_id": "onnxruntime-genai", "provider_options": []},
        "hidden_size": model.get_input_embeddings().weight.shape[1],
        "num_hidden_layers": step.layers,
        "num_attention_heads": getattr(text, "num_attention_heads", step.heads),
        "num_key_value_heads": step.heads,
        "head_size": step.width,
        "inputs": {"input_ids": "input_ids", "attention_mask": "attention_mask", **names},
        "outputs": {
            "logits": "logits",
            "present_key_names": "present.%d.key",
            "present_value_names": "present.%d.value",
        },
    }
    sampling = {name: value for name in _SAMPLING if (value := getattr(generation, name, None)) is not None}
    return {
        "model": {
            "type": "decoder",
            "vocab_size": step.vocabulary + len(step.added_ends),
            "context_length": context,
            "bos_token_id": (step.tokens("bos_token_id") or [0])[0],
            "eos_token_id": ends,
            "pad_token_id": (step.tokens("pad_token_id") or ends)[0],
            "decoder": decoder,
        },
        "search": {"max_length": context, "past_present_share_buffer": shared, **sampling},
    }
