"""Runs a model under TorchScript's tracer."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from opdock import _private
from opdock._example import Example, keyed_leaves
from opdock._readings import Reading, Readings, Steering
from opdock._state import patched


class Run(NamedTuple):
    """A traced module, the key and the value of each result, and what Python read."""

    module: Any
    results: list[tuple[str, torch.Tensor]]
    readings: list[Reading]


class _FlatCall(torch.nn.Module):
    """The tracer takes and gives only tensors. After the model's results come those that Python read."""

    def __init__(self, example: Example, note: Callable[[str, torch.Tensor], None], readings: Readings) -> None:
        super().__init__()
        # A frozen module can become a submodule only once it is wrapped as a loaded one is.
        scripted = isinstance(example.model, _private.RecursiveScriptModule)
        self.model = _private.wrap_cpp_module(_private.get(example.model, "compiled")) if scripted else example.model
        self.arguments, self.note, self.readings = example.arguments, note, readings

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.arguments(tensors)
        with self.readings.noting(), patched(torch.autograd.Function, "apply", classmethod(_apply_inline)):
            results = self.model(*args, **kwargs)
        outputs = []
        for key, leaf in keyed_leaves(results):
            if leaf is not None:
                tensor = leaf if isinstance(leaf, torch.Tensor) else torch.tensor(leaf)
                outputs.append(self.readings.numbers.rounded(tensor))
                self.note(key, outputs[-1])
        return *outputs, *(reading.tensor for reading in self.readings.found)


def _apply_inline(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the forward of a `torch.autograd.Function` as plain code. The tracer would keep it as one opaque node."""
    with torch.no_grad():
        if function.setup_context is not torch.autograd.Function.setup_context:
            return function.forward(*args, **kwargs)
        context: Any = torch.autograd.function.FunctionCtx()
        context.needs_input_grad = (False,) * len(args)
        return function.forward(context, *args, **kwargs)


def run_tracer(example: Example, steering: Steering | None = None) -> Run:
    """Traces one call, which may write to the example."""
    results: list[tuple[str, torch.Tensor]] = []
    readings = Readings(steering or Steering())
    with torch.no_grad(), warnings.catch_warnings():
        for category in (DeprecationWarning, FutureWarning):  # They are about the tracer, not about the model.
            warnings.filterwarnings("ignore", category=category, message=".*torch.jit")
        warnings.simplefilter("ignore", _private.TracerWarning)  # What they warn of becomes a guard or a refusal.
        call = _FlatCall(example, lambda key, tensor: results.append((key, tensor)), readings)
        return Run(_private.trace(call, tuple(example.tensors), check_trace=False), results, readings.found)
