"""Captures a model with TorchScript's tracer."""

import itertools
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.jit._recursive import wrap_cpp_module
from torch.jit._script import RecursiveScriptModule
from torch.jit._trace import TracerWarning, trace

from opdock._example import Example, Observer, dim_name, leaves
from opdock._replay import Replay
from opdock._traced_file import TracedFile, integers


class _FlatCall(torch.nn.Module):
    """The tracer takes and gives only tensors."""

    def __init__(self, example: Example, output_keys: list[str]) -> None:
        super().__init__()
        # A frozen module can become a submodule only once it is wrapped as a loaded one is.
        scripted = isinstance(example.model, RecursiveScriptModule)
        self.model = wrap_cpp_module(example.model._c) if scripted else example.model
        self.arguments = example.arguments
        self.note_key = output_keys.append

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.arguments(tensors)
        outputs = []
        for path, leaf in leaves(self.model(*args, **kwargs)):
            if leaf is not None:
                outputs.append(leaf if isinstance(leaf, torch.Tensor) else torch.tensor(leaf))
                self.note_key("_".join(map(str, itertools.dropwhile(lambda key: isinstance(key, int), path))))
        return tuple(outputs)


class Trace:
    """A traced graph."""

    axis_names: list[list[str]] | None = None  # The file has them.

    def __init__(self, example: Example) -> None:
        self.example, self.path = example, Path()
        self._output_keys: list[str] = []
        with torch.no_grad(), warnings.catch_warnings():
            for category in (DeprecationWarning, FutureWarning):  # They are about the tracer, not about the model.
                warnings.filterwarnings("ignore", category=category, message=".*torch.jit")
            TracerWarning.ignore_lib_warnings()  # PyTorch's own layers check sizes in ways that are safe to trace.
            tracer: Any = trace
            self._module = tracer(_FlatCall(example, self._output_keys), tuple(example.copies()), check_trace=False)
        self._file = self._run(lambda name, tensor: None)
        self.quantized = self._file.quantized

    def save(self, path: Path) -> None:
        """Writes the graph, and its weights beside it."""
        self.path = path
        self._file.save(path, self._output_keys)

    def feeds(self) -> list[torch.Tensor]:
        """Returns the example as the exported model's inputs."""
        return [integers(tensor) for tensor in self.example.tensors]

    def replay(self, observe: Observer) -> None:
        """Runs the graph on the example, and shows `observe` each result."""
        self._run(observe)

    def _run(self, observe: Observer) -> TracedFile:
        file, example = TracedFile(observe), self.example
        inputs = [
            file.add_input(name, tensor, {axis: dim_name(dim) for axis, dim in axes.items()})
            for name, tensor, axes in zip(example.names, example.copies(), example.axes, strict=True)
        ]
        with torch.no_grad():
            for output in Replay(file).run(self._module, inputs):
                file.add_output(output)
        return file
