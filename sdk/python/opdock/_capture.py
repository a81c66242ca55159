"""Turns a live model into a file that the host reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch

from opdock._diagnostics import Diagnostic, warn
from opdock._example import Example, Observer
from opdock._program import Program


class Captured(Protocol):
    """A saved graph, and the means to compute in PyTorch what it should give."""

    path: Path
    example: Example
    axis_names: list[list[str]] | None
    quantized: bool

    def feeds(self) -> list[torch.Tensor]:
        """Returns the example as the exported model's inputs."""

    def replay(self, observe: Observer) -> None:
        """Runs the graph on the example, and shows `observe` each result."""


def capture(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    input_names: Sequence[str] | None,
    dynamic_shapes: Any,
    dynamic_axes: Mapping[str, Any] | None,
    dynamo: bool | None,
    folder: Path,
) -> Captured:
    """Saves a model into a folder, through `torch.export` if that can hold it and otherwise as a traced graph."""
    if isinstance(model, torch.export.ExportedProgram):
        if not kwargs and isinstance(args, tuple | list | None) and not args:
            args, kwargs = model.example_inputs or ((), {})
        return Program(model, Example(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes), folder)

    example = Example(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes)
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    if any(getattr(module, "training", False) and _acts_on_training(module) for module in modules):
        warn(Diagnostic("the model is exported in training mode", fix="call eval() on it first"), 2)
    if dynamo is False or (dynamo is None and _needs_tracing(example, modules)):
        return _traced(example, folder)
    try:
        return Program.of(example, folder)
    except Exception as error:
        # Quantized functions, and a time axis behind a batch axis, show only once they are met.
        # No other failure is passed over: a trace would silently keep one side of a branch on data.
        if dynamo is None and (_is_about_quantization(error) or _froze_time(error, modules)):
            return _traced(example, folder)
        raise


def _traced(example: Example, folder: Path) -> Captured:
    from opdock._tracing import Trace

    trace = Trace(example)
    trace.save(folder / "traced.onnx")
    return trace


def _acts_on_training(module: torch.nn.Module) -> bool:
    return "Dropout" in type(module).__name__ or getattr(module, "running_mean", None) is not None


def _needs_tracing(example: Example, modules: list[torch.nn.Module]) -> bool:
    if isinstance(example.model, torch.jit.ScriptFunction) or any(tensor.is_quantized for tensor in example.tensors):
        return True
    dynamic = {axis for axes in example.axes for axis in axes}
    for module in modules:
        packages = [cls.__module__.split(".") for cls in type(module).__mro__ if cls.__module__.startswith("torch.ao.")]
        if any("quantized" in package and "reference" not in package for package in packages):
            return True
        if isinstance(module, torch.jit.ScriptModule) or hasattr(module, "fake_quant_enabled"):
            return True
        if isinstance(module, torch.nn.RNNBase) and dynamic - ({0} if module.batch_first else set()):
            return True
    return False


def _is_about_quantization(error: BaseException) -> bool:
    headline = str(error).partition("\n")[0].lower()  # The rest may quote the model's source.
    return any(word in headline for word in ("quantize", "qint", "quint"))


def _froze_time(error: BaseException, modules: list[torch.nn.Module]) -> bool:
    return "specialized" in str(error) and any(isinstance(module, torch.nn.RNNBase) for module in modules)
