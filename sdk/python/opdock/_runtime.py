"""What verifying an export and verifying a conversion share: ONNX Runtime, and how far results may differ."""

from typing import Any

from opdock._diagnostics import Diagnostic, OpdockError, VerificationError

# As fractions of a tensor's largest magnitude. Other types must be equal.
_TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}


def allowed_error(dtype: str, largest: float, tolerance: float | None) -> float:
    """Returns how far an element of a float tensor may be off, given the tensor's largest finite magnitude."""
    # Results that should be zero have the rounding errors of their terms.
    return max(largest, 1e-2) * (_TOLERANCES.get(dtype, 0) if tolerance is None else tolerance)


def open_session(path: str) -> Any:
    """Loads a model on the CPU, with graph optimisation off."""
    try:
        import onnxruntime
    except ImportError:
        raise OpdockError(Diagnostic("verify=True needs ONNX Runtime", fix="pip install onnxruntime")) from None
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise VerificationError(Diagnostic(f"ONNX Runtime cannot run {path}", str(error).splitlines())) from None
