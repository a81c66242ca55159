"""Generates with an exported language model in onnxruntime-genai, and compares that with PyTorch."""

import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from opdock._diagnostics import Diagnostic, OpdockError, VerificationError
from opdock._runtime import allowed_error

_PROMPT = "The river rises in the hills to the north of the town, and for most of the year it is shallow enough to"
_PROMPT_TOKENS, _NEW_TOKENS = 12, 24
# Rounding adds up over the layers, so logits are further off than the result of one operator.
_TOLERANCE = 1e-3


def check_runtime() -> None:
    """Raises unless onnxruntime-genai is installed."""
    if importlib.util.find_spec("onnxruntime_genai") is None:
        raise OpdockError(Diagnostic("verify=True needs onnxruntime-genai", fix="pip install onnxruntime-genai"))


def compare(model: Any, tokenizer: Any, folder: Path, exact: bool) -> float:
    """Generates greedily, and returns the mean KL divergence from PyTorch. If `exact`, any difference is an error."""
    if tokenizer is None:
        vocabulary = model.get_input_embeddings().num_embeddings
        prompt = torch.randint(vocabulary, (_PROMPT_TOKENS,), generator=torch.Generator().manual_seed(0)).tolist()
    else:
        prompt = tokenizer.encode(_PROMPT)
    try:
        tokens, got = _generate(folder, prompt)
    except RuntimeError as error:
        summary = f"onnxruntime-genai cannot run {folder}"
        raise VerificationError(Diagnostic(summary, str(error).splitlines())) from None
    with torch.no_grad():
        want = model(input_ids=torch.tensor([tokens[:-1]]), use_cache=False, return_dict=True).logits[0, -len(got) :]
    got = got[:, : want.shape[1]]
    allowed = allowed_error("float32", want[want.isfinite()].abs().max().item(), _TOLERANCE)
    for step, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if ours.isnan().any() or (exact and not torch.allclose(ours, theirs, rtol=0, atol=allowed)):
            summary = f"the logits of generated token {step} differ from PyTorch's by {(ours - theirs).abs().max():.3g}"
            details = [f"the model chose token {ours.argmax()}, and PyTorch chose {theirs.argmax()}"]
            raise VerificationError(Diagnostic(summary, details))
    reference = want.double().log_softmax(1)
    return float((reference.exp() * (reference - got.double().log_softmax(1))).nansum(1).mean())


def _generate(folder: Path, prompt: list[int]) -> tuple[list[int], torch.Tensor]:
    """Returns the prompt with the tokens that follow it, and the logits of those. It does not stop at an end."""
    import onnxruntime_genai

    runtime = onnxruntime_genai.Model(str(folder))
    longest = json.loads((folder / "genai_config.json").read_text())["model"]["context_length"]
    tokens = prompt[: max(longest // 2, 1)]
    parameters = onnxruntime_genai.GeneratorParams(runtime)
    parameters.set_search_options(max_length=(longest := min(longest, len(tokens) + _NEW_TOKENS)))
    generator, logits, new = onnxruntime_genai.Generator(runtime, parameters), [], list(tokens)
    while len(tokens) < longest:
        generator.append_tokens(np.array(new, np.int32))
        logits.append(torch.tensor(generator.get_logits()).flatten())
        new = [int(logits[-1].argmax())]
        tokens = tokens + new
    return tokens, torch.stack(logits)
