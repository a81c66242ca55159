"""The arguments of `torch.onnx.export` for which opdock has no setting of its own."""

from collections.abc import Mapping
from typing import Any

from opdock._diagnostics import Diagnostic, OpdockError, warn

# These change only what PyTorch's exporters print, or how they get to the same model.
_WITHOUT_EFFECT = {"verbose", "artifacts_dir", "autograd_inlining", "fallback"}
_ALWAYS_ON = {"do_constant_folding": "opdock always folds constants", "optimize": "opdock always simplifies the model"}
# For each, the cause and the fix if it is on.
_NEVER_ON = {
    "keep_initializers_as_inputs": (
        "opdock folds and fuses weights, so a caller could not replace them",
        "pass the weights as arguments, with torch.func.functional_call",
    ),
    "custom_translation_table": (
        "opdock does not run ONNX Script",
        "decompositions={op: function}, with a function that is written in PyTorch",
    ),
    "export_modules_as_functions": ("opdock writes no functions; a node's name has its module's path", "leave it out"),
    "report": ("opdock writes no report; a failure has the causes in its diagnostics", "leave it out"),
    "profile": ("opdock has no profiler", "run the call under cProfile"),
    "dump_exported_program": ("opdock keeps no capture", "torch.export.save, or opdock.trace"),
}
_NO_WEIGHTS = "opdock always writes the weights", "external_data=True, which puts them in a file of their own"
_ONLY_ONNX = "opdock writes no ATen nodes", "torch.onnx.ops.symbolic, for a node outside the standard"


def check_options(options: Mapping[str, Any]) -> None:
    """Raises for each argument that asks for what opdock does not do."""
    refused = {}
    for name, value in options.items():
        if name in _ALWAYS_ON:
            if not value:
                warn(Diagnostic(f"{name}=False has no effect: {_ALWAYS_ON[name]}", severity="note"), 2)
        elif name in _NEVER_ON:
            if value:
                refused[name] = _NEVER_ON[name]
        elif name == "export_params":
            if not value:
                refused[f"{name}=False"] = _NO_WEIGHTS
        elif name == "operator_export_type":
            # The other kinds differ only for an unsupported operator, which is refused in any case.
            if getattr(value, "name", "") == "ONNX_ATEN":
                refused[f"{name}=ONNX_ATEN"] = _ONLY_ONNX
        elif name not in _WITHOUT_EFFECT:
            raise TypeError(f"export() got an unexpected keyword argument {name!r}")
    if refused:
        raise OpdockError(*(Diagnostic(f"{name} is not supported", [why], fix) for name, (why, fix) in refused.items()))
