"""Holds the types and dims written in a model against those of a real run."""

import ast
import copy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from oracle.runtime import Session

_SYNTAX = (ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Call, ast.BinOp, ast.UnaryOp, ast.USub)
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
_FUNCTIONS = {"min": min, "max": max}


@dataclass
class DimReport:
    """The tensors that the main graph's nodes compute, by how well the model describes them.

    An exact tensor has its element type, and every dim as a number or an expression over the inputs' dims.
    An inexact one lacks something or has a data-dependent dim. A wrong one is listed with the reason.
    """

    exact: list[str] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{len(self.exact)} exact, {len(self.inexact)} inexact, {len(self.wrong)} wrong"


def check_dims(path: Path, feeds: Sequence[Sequence[np.ndarray]]) -> DimReport:
    """Runs the model on each list of inputs in `feeds`, with every intermediate as an output."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    claims = {value.name: copy.deepcopy(value.type) for value in (*graph.input, *graph.value_info, *graph.output)}
    names = [name for node in graph.node for name in node.output if name]
    if not names:
        return DimReport()
    session = _probe(model, names, path.parent)
    exact: dict[str, bool] = {}
    wrong: dict[str, str] = {}
    for inputs in feeds:
        sizes = _Sizes()
        given = dict(zip(session.input_names, inputs, strict=True))
        computed = {name: t for name, t in zip(names, session.run_all(inputs), strict=True) if t is not None}
        for name, tensor in given.items():
            sizes.learn(claims[name], tensor, from_input=True)
        for name, tensor in computed.items():
            sizes.learn(claims.get(name, onnx.TypeProto()), tensor, from_input=False)
            exact[name] = sizes.is_exact(claims.get(name, onnx.TypeProto()))
        for name, tensor in (given | computed).items():
            if name in claims and not sizes.holds(claims[name], tensor):
                actual = f"{tensor.dtype}{list(tensor.shape)}"
                wrong.setdefault(name, f"{name} is written {_describe(claims[name])} but is {actual} {sizes}")
    return DimReport(
        [name for name in exact if exact[name] and name not in wrong],
        [name for name in exact if not exact[name] and name not in wrong],
        list(wrong.values()),
    )


def _probe(model: onnx.ModelProto, names: list[str], folder: Path) -> Session:
    # ONNX Runtime plans memory by the written dims, so the run must not see them.
    del model.graph.value_info[:]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    # External data is found relative to the model's folder.
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=folder) as file:
        file.write(model.SerializeToString())
        file.flush()
        return Session(Path(file.name))


def _describe(claim: onnx.TypeProto) -> str:
    dims = (str(d.dim_value) if d.HasField("dim_value") else d.dim_param or "?" for d in claim.tensor_type.shape.dim)
    return f"{onnx.TensorProto.DataType.Name(claim.tensor_type.elem_type).lower()}[{', '.join(dims)}]"


class _Sizes:
    """What the dim names stand for in one run."""

    def __init__(self) -> None:
        self._inputs: dict[str, int] = {}
        self._all: dict[str, int] = {}

    def __str__(self) -> str:
        return "at " + ", ".join(f"{name}={size}" for name, size in self._inputs.items())

    def learn(self, claim: onnx.TypeProto, tensor: np.ndarray, from_input: bool) -> None:
        """Gives each name that stands alone as a dim the size that it is first seen with."""
        for dim, size in zip(claim.tensor_type.shape.dim, tensor.shape, strict=False):
            if from_input and dim.dim_param:
                self._all[dim.dim_param] = self._inputs.setdefault(dim.dim_param, size)
            elif tensor.size and dim.dim_param.isidentifier():
                self._all.setdefault(dim.dim_param, size)

    def is_exact(self, claim: onnx.TypeProto) -> bool:
        tensor = claim.tensor_type
        known = (d.HasField("dim_value") or _evaluate(d.dim_param, self._inputs) is not None for d in tensor.shape.dim)
        return bool(tensor.elem_type) and tensor.HasField("shape") and all(known)

    def holds(self, claim: onnx.TypeProto, tensor: np.ndarray) -> bool:
        written = claim.tensor_type
        if written.elem_type and onnx.helper.tensor_dtype_to_np_dtype(written.elem_type) != tensor.dtype:
            return False
        if not written.HasField("shape"):
            return True
        if len(written.shape.dim) != tensor.ndim:
            return False
        return not tensor.size or all(map(self._dim_holds, written.shape.dim, tensor.shape))

    def _dim_holds(self, dim: onnx.TensorShapeProto.Dimension, size: int) -> bool:
        if not dim.dim_param:
            return not dim.HasField("dim_value") or dim.dim_value == size
        value = _evaluate(dim.dim_param, self._all)
        # Text that cannot be evaluated need only stand for one size throughout the run.
        return size == (self._all.setdefault(dim.dim_param, size) if value is None else value)


def _evaluate(text: str, sizes: dict[str, int]) -> int | None:
    """Returns the value of a dim, or None if it has other names or other syntax. Division by zero gives -1."""
    if text in sizes:
        return sizes[text]
    try:
        tree = ast.parse(text, mode="eval")
        if not all(isinstance(node, _SYNTAX + _OPERATORS) for node in ast.walk(tree)):
            return None
        return int(eval(compile(tree, "<dim>", "eval"), {"__builtins__": _FUNCTIONS}, sizes))
    except (SyntaxError, NameError):
        return None
    except ZeroDivisionError:
        return -1
