"""Captures a PyTorch program, and records what eager PyTorch computes for it."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from oracle.store import Output, Run


class Function(torch.nn.Module):
    """A module whose forward is a plain function, with that function's parameter names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function  # type: ignore[method-assign]


def export_program(
    module: torch.nn.Module, inputs: Sequence[Any], dynamic_shapes: Any = None, decompose: bool = False
) -> ExportedProgram:
    """Returns the program that torch.export captures, leaving `inputs` as they are."""
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module, _copies(inputs), dynamic_shapes=dynamic_shapes)
        return program.run_decompositions() if decompose else program


def record(function: Callable[..., Any], inputs: Sequence[Any], program: ExportedProgram) -> Run:
    """Calls `function` on copies of `inputs`, and lays the call out as the exported model's interface."""
    arguments = _copies(inputs)
    specs = [s for s in program.graph_signature.input_specs if s.kind == InputKind.USER_INPUT]
    leaves = zip(pytree.tree_leaves(arguments), specs, strict=True)
    fed = [leaf for leaf, spec in leaves if not isinstance(spec.arg, ConstantArgument)]
    before = [to_numpy(leaf) for leaf in fed]
    tensors = [(leaf, leaf._version, old) for leaf, old in zip(fed, before, strict=True) if torch.is_tensor(leaf)]
    with torch.no_grad():
        results = [leaf for leaf in pytree.tree_leaves(function(*arguments)) if leaf is not None]
    # Batch norm updates its statistics without counting a new version.
    written = [t for t, version, old in tensors if t._version != version or to_numpy(t).tobytes() != old.tobytes()]
    outputs: list[Output] = [v if isinstance(v, float) else to_numpy(v) for v in results + written]
    return Run(before, outputs)


def targets(program: ExportedProgram) -> list[str]:
    """Lists the operators that a program calls, subgraphs included, spelled like `aten::add.Tensor`."""
    graphs = [m.graph for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule)]
    called = {node.target for graph in graphs for node in graph.nodes}
    return sorted(target.name() for target in called if isinstance(target, torch._ops.OperatorBase))


def to_numpy(value: torch.Tensor | int) -> np.ndarray:
    """Copies a tensor or an integer to NumPy, keeping element types that NumPy lacks. Complex numbers become pairs."""
    tensor = torch.as_tensor(value).detach().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return dense.view(torch.uint8).numpy().view(str(tensor.dtype).removeprefix("torch.")).reshape(tensor.shape)


def _copies(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return pytree.tree_map_only(torch.Tensor, lambda t: t.detach().clone(), tuple(inputs))
