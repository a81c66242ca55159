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
# A sum that lands on the other side of a rounding tie moves a whole step, and later layers pass that on.
_QUANTIZED_TOLERANCE = 5e-2


def check(captured: Captured, reply: Reply, tolerance: float | None, probe: Callable[[], Reply]) -> None:
    """Raises unless the model of `reply` gives PyTorch's results. `probe` exports it with every result as an output."""
    if tolerance is None and captured.quantized:
        tolerance = _QUANTIZED_TOLERANCE
    with torch.no_grad():
        wanted, got = _eager(captured), _run(reply["output"], captured)
        problems = [
            f"output {name}: {problem}"
            for (name, output), want in zip(got.items(), wanted, strict=False)
            if (problem := _difference(output, want, tolerance))
        ]
        if len(got) < len(wanted):
            problems.append(f"it has {len(got)} outputs where PyTorch gives {len(wanted)}")
        if not problems:
            return
        probed = probe()
        values, got = captured.values(), _run(probed["output"], captured)
    summary = f"{reply['output']} does not give PyTorch's results"
    for node in probed.get("probes", ()):
        if node["value"] in values and (problem := _difference(got[node["output"]], values[node["value"]], tolerance)):
            place = [f"{word} {node[key]}" for word, key in (("in", "module"), ("at", "source")) if key in node]
            first = ", ".join([f"the first node to diverge is {node['value']} ({node['operator']})", *place])
            error = VerificationError(Diagnostic(summary, [*problems, first, problem], operator=node["operator"]))
            error.node, error.operator = node["value"], node["operator"]
            error.module, error.source = node.get("module"), node.get("source")
            raise error
    cause = "no node diverges by itself: the captured graph is not what the model does, or fusing nodes changed it"
    raise VerificationError(Diagnostic(summary, [*problems, cause]))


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
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feeds = {port.name: x.cpu().numpy() for port, x in zip(session.get_inputs(), captured.feeds(), strict=True)}
        outputs = zip(session.get_outputs(), session.run(None, feeds), strict=True)
        return {port.name: torch.from_numpy(array) for port, array in outputs}
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise VerificationError(Diagnostic(f"ONNX Runtime cannot run {path}", str(error).splitlines())) from None


def _difference(got: torch.Tensor, want: Any, tolerance: float | None) -> str | None:
    want = want.cpu() if isinstance(want, torch.Tensor) else torch.tensor(want, dtype=got.dtype)
    if want.is_quantized:
        want = want.int_repr()
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"it is {got.dtype}{list(got.shape)} where PyTorch has {want.dtype}{list(want.shape)}"
    if tolerance is None or want.dtype in (torch.bool, torch.int64):
        tolerance = _TOLERANCES.get(want.dtype, 0)
    if tolerance == 0 and not want.is_floating_point():
        off, allowed = got != want, 0.0
    else:
        got, want = got.double(), want.double()
        finite = want[want.isfinite()]
        allowed = tolerance * float(finite.abs().max()) if finite.numel() else 0.0
        off = ~torch.isclose(got, want, rtol=0, atol=max(allowed, 1e-2 * tolerance), equal_nan=True)
    if not off.any():
        return None
    worst = float((got[off].double() - want[off].double()).abs().max())
    return f"{int(off.sum())} of {off.numel()} elements differ, by up to {worst:.3g} where {allowed:.3g} is allowed"
