"""Runs an exported model against PyTorch, and finds where they part."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from opdock._capture import Captured
from opdock._diagnostics import Diagnostic, OpdockError, VerificationError
from opdock._example import leaves

Reply = Mapping[str, Any]

# As fractions of a tensor's largest magnitude. Other types must be equal.
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 2e-2}
# For one node of a quantized model whose result is floats, which do not tell their step.
_ONE_STEP_OF_FLOATS = 5e-2


def check(captured: Captured, reply: Reply, tolerance: float | None, probe: Callable[[], Reply]) -> None:
    """Raises unless the model of `reply` gives PyTorch's results. `probe` exports it with every result as an output."""
    with torch.no_grad():
        got = _run(reply["output"], captured)
        problems = _problems(got, _eager(captured), tolerance)
        if not problems:
            return
        # A sum that falls on the other side of a rounding tie moves a whole step, and later layers magnify that.
        # So a quantized model is right if each node is, given the inputs that it had in ONNX Runtime.
        by_steps = captured.quantized and tolerance is None
        probed = probe()
        results = _run(probed["output"], captured)
        diverged = _first_to_diverge(captured, probed.get("probes", []), results, tolerance, by_steps)
    summary = f"{reply['output']} does not give PyTorch's results"
    if diverged is None:
        if by_steps and not _problems(got, [results[name] for name in got], None):
            return
        cause = "no node diverges: the captured graph is not what the model does, or joining nodes changed a result"
        raise VerificationError(Diagnostic(summary, [*problems, cause]))
    node, problem = diverged
    place = [f"{word} {node[key]}" for word, key in (("in", "module"), ("at", "source")) if key in node]
    first = ", ".join([f"the first node to diverge is {node['value']} ({node['operator']})", *place])
    error = VerificationError(Diagnostic(summary, [*problems, first, problem], operator=node["operator"]))
    error.node, error.operator = node["value"], node["operator"]
    error.module, error.source = node.get("module"), node.get("source")
    raise error


def _problems(got: Mapping[str, torch.Tensor], wanted: list[Any], tolerance: float | None) -> list[str]:
    if len(got) < len(wanted):
        return [f"it has {len(got)} outputs where PyTorch gives {len(wanted)}"]
    problems = []
    for (name, output), want in zip(got.items(), wanted, strict=False):
        want = want.cpu() if isinstance(want, torch.Tensor) else torch.tensor(want, dtype=output.dtype)
        want = want.int_repr() if want.is_quantized else want
        if problem := _difference(output, want, _allowed(want, tolerance)):
            problems.append(f"output {name}: {problem}")
    return problems


def _first_to_diverge(
    captured: Captured,
    probes: list[Reply],
    results: Mapping[str, torch.Tensor],
    tolerance: float | None,
    by_steps: bool,
) -> tuple[Reply, str] | None:
    positions = {probe["value"]: position for position, probe in enumerate(probes)}
    found: list[tuple[Reply, str]] = []

    def compare(name: str, tensor: torch.Tensor) -> None:
        if found or name not in positions:
            return
        position = positions.pop(name)
        got, want = results[probes[position]["output"]], (tensor.dequantize() if tensor.is_quantized else tensor).cpu()
        if problem := _difference(got, want, _one_step(tensor) if by_steps else _allowed(want, tolerance)):
            # That node only rounds what the one before it computes.
            while probes[position]["operator"] == "quantized::requantize":
                position -= 1
            found.append((probes[position], problem))
        elif by_steps and _difference(got, want, 0):
            if _has_one_scale(tensor):
                got = torch.quantize_per_tensor(got, tensor.q_scale(), tensor.q_zero_point(), tensor.dtype)
            tensor.copy_(got)

    captured.replay(compare)
    return found[0] if found else None


def _eager(captured: Captured) -> list[Any]:
    """Returns the results, and then the inputs that the model wrote to."""
    example, tensors = captured.example, captured.example.copies()
    model = example.model.module() if isinstance(example.model, torch.export.ExportedProgram) else example.model
    args, kwargs = example.arguments(tensors)
    versions = [tensor._version for tensor in tensors]
    results = [leaf for _, leaf in leaves(model(*args, **kwargs)) if leaf is not None]
    return results + [tensor for tensor, version in zip(tensors, versions, strict=True) if tensor._version != version]


def _run(path: str, captured: Captured) -> dict[str, torch.Tensor]:
    try:
        import onnxruntime
    except ImportError:
        raise OpdockError(Diagnostic("verify=True needs ONNX Runtime", fix="pip install onnxruntime")) from None
    tensors, options = captured.feeds(), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feeds = {port.name: x.cpu().numpy() for port, x in zip(session.get_inputs(), tensors, strict=True)}
        outputs = zip(session.get_outputs(), session.run(None, feeds), strict=True)
        return {port.name: torch.from_numpy(array) for port, array in outputs}
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise VerificationError(Diagnostic(f"ONNX Runtime cannot run {path}", str(error).splitlines())) from None


def _allowed(want: torch.Tensor, tolerance: float | None) -> float:
    if not want.is_floating_point():
        return 0
    # Results that should be zero have the rounding errors of their terms.
    largest = float(want.nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0
    return max(largest, 1e-2) * (_TOLERANCES.get(want.dtype, 0) if tolerance is None else tolerance)


def _has_one_scale(tensor: torch.Tensor) -> bool:
    return tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine


def _one_step(tensor: torch.Tensor) -> float:
    if _has_one_scale(tensor):
        return 1.01 * tensor.q_scale()
    if tensor.dtype in (torch.uint8, torch.int8, torch.int16):
        return 1
    return _allowed(tensor.dequantize() if tensor.is_quantized else tensor, _ONE_STEP_OF_FLOATS)


def _difference(got: torch.Tensor, want: torch.Tensor, allowed: float) -> str | None:
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"it is {got.dtype}{list(got.shape)} where PyTorch has {want.dtype}{list(want.shape)}"
    off = got != want
    if allowed or want.is_floating_point():
        off = ~torch.isclose(got.double(), want.double(), rtol=0, atol=allowed, equal_nan=True)
    if not off.any():
        return None
    worst = float((got[off].double() - want[off].double()).abs().max())
    return f"{int(off.sum())} of {off.numel()} elements differ, by up to {worst:.3g} where {allowed:.3g} is allowed"
