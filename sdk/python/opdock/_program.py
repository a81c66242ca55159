"""Captures a model with `torch.export`, and runs the program node by node."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch.export.graph_signature import InputKind, SymIntArgument, TensorArgument
from torch.fx.experimental import _config
from torch.utils import _pytree as pytree

from opdock._archive import save
from opdock._example import Example, Observer, dim_name


class Program:
    """An exported program, saved as a `.pt2`."""

    def __init__(self, program: torch.export.ExportedProgram, example: Example, folder: Path) -> None:
        self.path, self.example, self._program = folder / "model.pt2", example, program
        self._inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
        self.quantized = any("quant" in str(node.target) for node in program.graph.nodes if node.op == "call_function")
        self.axis_names: list[list[str]] | None = list(self._axis_names())
        save(program, self.path)

    @classmethod
    def of(cls, example: Example, folder: Path) -> Self:
        """Captures a module or a function."""
        module = example.model if isinstance(example.model, torch.nn.Module) else _module_of(example.model)
        # Otherwise PyTorch fixes a dynamic axis whose example has size 1.
        small = any(x.shape[axis] < 2 for x, axes in zip(example.tensors, example.axes, strict=True) for axis in axes)
        with _config.patch(backed_size_oblivious=small or _config.backed_size_oblivious):  # type: ignore[attr-defined]
            program = torch.export.export(module, example.args, example.kwargs, dynamic_shapes=example.dynamic_shapes())
        return cls(program, example, folder)

    def feeds(self) -> list[torch.Tensor]:
        """Returns the example as the exported model's inputs."""
        given = zip(self._inputs, self._flat_arguments(), strict=True)
        return [torch.as_tensor(x) for argument, x in given if isinstance(argument, TensorArgument | SymIntArgument)]

    def replay(self, observe: Observer) -> None:
        """Runs the graph on the example, and shows `observe` each result."""
        program, given = self._program, iter(self._flat_arguments())
        state = {**program.constants, **program.state_dict}
        specs = program.graph_signature.input_specs
        inputs = [next(given) if spec.kind == InputKind.USER_INPUT else state[str(spec.target)] for spec in specs]
        _interpret(program.graph_module, observe, *inputs)

    def _axis_names(self) -> Iterator[list[str]]:
        fakes = {
            node.name: node.meta["val"]
            for node in self._program.graph.find_nodes(op="placeholder")
            if "val" in node.meta
        }
        given = iter(self.example.axes)
        for argument in self._inputs:
            if isinstance(argument, TensorArgument):
                axes, fake = next(given, {}), fakes[argument.name]
                names = [dim_name(axes.get(axis)) or _recorded_name(size) for axis, size in enumerate(fake.shape)]
                yield [name if name.isidentifier() else "" for name in names]
            elif isinstance(argument, SymIntArgument):
                yield []

    def _flat_arguments(self) -> list[Any]:
        args, kwargs = self.example.arguments(self.example.copies())
        structure = self._program.call_spec.in_spec
        _, order = pytree.tree_unflatten(range(structure.num_leaves), structure)
        return pytree.tree_leaves((args, {name: kwargs[name] for name in order}))


def _recorded_name(size: Any) -> str:
    """Returns the name of the `Dim` that a size was captured with. A program knows it until it is saved."""
    if not isinstance(size, torch.SymInt):
        return ""
    environment: Any = size.node.shape_env
    for source in environment.var_to_sources.get(size.node.expr, ()):
        key = source.name() if callable(source.name) else source.name
        if name := environment.source_name_to_debug_name.get(key):
            return str(name)
    return ""


def _module_of(function: Any) -> torch.nn.Module:
    class Function(torch.nn.Module):
        forward = staticmethod(function)

    return Function()


def _interpret(module: torch.fx.GraphModule, observe: Observer, *inputs: Any) -> Any:
    class Observed(torch.fx.Interpreter):
        def run_node(self, n: torch.fx.Node) -> Any:
            result = super().run_node(n)
            if isinstance(result, torch.Tensor) and n.op == "call_function":
                observe(n.name, result)
            # The host inlines no_grad and autocast regions.
            if n.op == "get_attr" and all(str(user.target).startswith("wrap_with_") for user in n.users):
                return functools.partial(_interpret, result, observe)
            return result

    return Observed(module).run(*inputs, enable_io_processing=False)
