"""Runs a TorchScript graph on the example, node by node, and writes each call that depends on a tensor to a file.

Running it tells what the graph leaves out: the types, ranks and strides of the results, and which are quantized.
Lists, tuples, attributes and arithmetic on constants are evaluated here, and never reach the file.
"""

import contextlib
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from opdock import _carrier, _private
from opdock._decompositions import Decompositions
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._example import Example
from opdock._private import pytree
from opdock._readings import Reading
from opdock._traced_file import NUMBER_TYPES, Place, TracedFile, Value, is_default
from opdock._tracer import run_tracer

_STRUCTURE: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem,
    "prim::unchecked_cast": lambda item: item,
    "prim::Uninitialized": lambda: None,
    "aten::__getitem__": operator.getitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::append": list.append,
    "aten::format": lambda text, *_: text,
    "aten::warn": lambda *_: None,
}

# What these tell of a tensor is the same on every run.
_STATIC = {"aten::dim", "aten::is_floating_point", "aten::q_scale", "aten::q_zero_point"} | {
    f"prim::{name}" for name in ("dtype", "device", "layout", "is_cuda", "is_nested", "is_quantized", "requires_grad")
}

# The tracer spells arithmetic on sizes with tensors. As Python's own, it stays symbolic.
_ON_SIZES = {"add": "add", "sub": "sub", "mul": "mul", "neg": "neg", "floor_divide": "floordiv", "remainder": "mod"}
_ON_NUMBERS = _ON_SIZES | {"floordiv": "floordiv", "div": "truediv"}

_C10_TYPES = dict(
    enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float, torch.double])
) | {9: torch.cfloat, 10: torch.cdouble}
_C10_TYPES |= {11: torch.bool, 12: torch.qint8, 13: torch.quint8, 14: torch.qint32, 15: torch.bfloat16}
_MEMORY_FORMATS = {0: "contiguous_format", 1: "preserve_format", 2: "channels_last", 3: "channels_last_3d"}
_ENUMS: dict[str, dict[int, Any]] = {
    "ScalarTypeType": _C10_TYPES,
    "MemoryFormatType": _MEMORY_FORMATS,
    "LayoutType": {0: "strided"},
}

_PACKAGE = f"{Path(__file__).parent}/"
_FRAME = re.compile(r'^(.+)\((\d+)\): \S+$|^\s*File "(.+)", line (\d+)', re.MULTILINE)


class _KeptError(Exception):
    """A decomposition leaves a call as it is."""


class Replay:
    """One run of a graph. A value is a `Value` if the file computes it, and otherwise a Python object."""

    def __init__(self, file: TracedFile, decompositions: Decompositions) -> None:
        # What the decompositions have read, each with its value.
        self.readings: list[tuple[Reading, Any]] = []
        self._file, self._decompositions = file, decompositions
        self._values: dict[int, Any] = {}
        self._paths: dict[int, str] = {}
        self._operators: dict[str, Any] = {}

    def run(self, module: Any, graph: Any, inputs: list[Any]) -> list[Any]:
        """Returns the results of a traced module's inlined graph, which gives a tuple."""
        self._bind(graph.inputs(), [module._c, *inputs])
        return list(self._block(graph)[0])

    def _bind(self, names: Any, values: Any) -> None:
        self._values.update(zip((name.unique() for name in names), values, strict=True))

    def _block(self, block: Any) -> list[Any]:
        for node in block.nodes():
            self._bind(node.outputs(), self._node(node, [self._values[x.unique()] for x in node.inputs()]))
        return [self._values[x.unique()] for x in block.outputs()]

    def _node(self, node: Any, inputs: list[Any]) -> Any:
        kind = node.kind()
        if kind == "prim::Constant":
            return [None if node.output().type().kind() == "FunctionType" else node.output().toIValue()]
        if kind == "prim::GetAttr":
            return [self._attribute(node, inputs[0])]
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            return inputs[0]
        if kind == "prim::If" and not isinstance(inputs[0], Value):
            return self._block(list(node.blocks())[0 if inputs[0] else 1])
        if kind in ("prim::If", "prim::Loop"):
            fix = "write it with torch.cond or torch.while_loop, and export the module that is not scripted"
            raise _refusal(node, f"cannot export {kind}, which is scripted control flow", fix)
        if kind == "aten::__getitem__" and isinstance(inputs[1], Value):
            raise _refusal(
                node, f"cannot export {kind} with an index that is computed", "stack the list, and index that"
            )
        if kind in _STRUCTURE:
            result = _STRUCTURE[kind](*inputs)
        elif kind == "aten::len" and not isinstance(inputs[0], Value | torch.Tensor):
            result = len(inputs[0])
        elif kind == "aten::slice" and isinstance(inputs[0], list):
            result = inputs[0][slice(*inputs[1:])]
        elif kind == "prim::NumToTensor":
            result = self._boxed(inputs[0], _place(node))
        elif kind == "aten::size" and len(inputs) == 1 and isinstance(inputs[0], Value):
            x, place = inputs[0], _place(node)
            sizes = enumerate(x.example.shape)
            result = [self._file.call("aten::size.int", {"self": x, "dim": i}, size, place) for i, size in sizes]
        elif kind == _carrier.NAME:
            op, arguments = _carrier.unpacked(inputs[0], inputs[1], lambda x: self._unboxed(x, _place(node)))
            result = pytree.tree_leaves(self._call(op, node, list(arguments.values())))
        else:
            result = self._call(self._operator(node), node, inputs)
        return result if node.outputsSize() > 1 else [result][: node.outputsSize()]

    def _attribute(self, node: Any, owner: Any) -> Any:
        name = node.s("name")
        value = owner.getattr(name)
        path = self._paths[node.output().unique()] = f"{self._paths.get(node.input().unique(), '')}.{name}"
        self._file.suggest_name(value, path.removeprefix(".model").lstrip("."))
        return value

    def _boxed(self, number: Any, place: Place) -> Any:
        tensor = torch.tensor(_example(number), dtype=torch.double if isinstance(_example(number), float) else None)
        if not isinstance(number, Value):
            return tensor
        boxed = self._file.call("aten::scalar_tensor", {"s": number, "dtype": tensor.dtype}, tensor, place)
        boxed.size = number if tensor.dtype == torch.int64 else None
        return boxed

    def _unboxed(self, x: Any, place: Place) -> Any:
        if not isinstance(x, Value):
            return x.item()
        return x.size or self._file.call("aten::item", {"self": x}, x.example.item(), place)

    def _operator(self, node: Any) -> Any:
        text = node.schema()
        if text not in self._operators:
            if text == "(no schema)" or "..." in text:
                kind = f"the Python function {node.pyname()}" if node.kind() == "prim::PythonOp" else node.kind()
                raise _refusal(node, f"cannot export {kind} from a traced graph", "write it with PyTorch's operators")
            self._operators[text] = _carrier.overload(text.partition("(")[0])
        return self._operators[text]

    def _call(self, op: Any, node: Any, inputs: list[Any]) -> Any:
        schema = op._schema
        inputs = [
            _as_declared(schema, argument, x, inputs) for argument, x in zip(schema.arguments, inputs, strict=True)
        ]
        given = list(zip(schema.arguments, inputs, strict=True))
        if op in self._decompositions:
            with contextlib.suppress(_KeptError):
                return self._decomposed(op, given, _place(node))
        result = op(
            *(_example(x) for argument, x in given if not argument.kwarg_only),
            **{argument.name: _example(x) for argument, x in given if argument.kwarg_only},
        )
        computed = any(isinstance(x, Value) for x in pytree.tree_leaves(inputs))
        gives_tensor = any(isinstance(x, torch.Tensor) for x in pytree.tree_leaves(result))
        if schema.name in _STATIC or not (computed or gives_tensor or schema.is_mutable):
            return result

        name, place = schema.name.partition("::")[2], _place(node)
        if name in _ON_NUMBERS and all(isinstance(_example(x), int | float) for x in inputs) and not gives_tensor:
            return self._python(_ON_NUMBERS[name], inputs, result, place)
        sizes = [x.size if isinstance(x, Value) else x for x in inputs]
        if name in _ON_SIZES and all(type(_example(x)) is int for x in sizes) and sizes[2:] in ([], [1]):
            return self._boxed(self._python(_ON_SIZES[name], sizes[:2], int(result), place), place)
        if schema.is_mutable and isinstance(inputs[0], Value):
            inputs[0].size = None

        arguments = {argument.name: _spelled(argument, x) for argument, x in given if not is_default(argument, x)}
        value = self._file.call(f"{schema.name}.{schema.overload_name}", arguments, result, place)
        if arguments.get("inplace") and result is _example(inputs[0]):  # The schema does not show this write.
            return self._file.call("aten::copy_", {"self": inputs[0], "src": value}, result, place)
        return value

    def _decomposed(self, op: Any, given: list[tuple[Any, Any]], place: Place) -> Any:
        """Traces the user's function for a call, and runs that graph in its place."""
        args = [_spelled(argument, x) for argument, x in given if not argument.kwarg_only]
        while args and is_default(*given[len(args) - 1]):
            args.pop()
        kwargs = {arg.name: _spelled(arg, x) for arg, x in given if arg.kwarg_only and not is_default(arg, x)}
        leaves, structure = pytree.tree_flatten((args, kwargs))
        fed = {at: x for at, x in enumerate(leaves) if isinstance(x, Value | torch.Tensor)}
        inputs = [x if isinstance(_example(x), torch.Tensor) else self._boxed(x, place) for x in fed.values()]
        returned = []

        def call(*tensors: torch.Tensor) -> Any:
            replaced = dict(enumerate(leaves)) | dict(zip(fed, tensors, strict=True))
            args, kwargs = pytree.tree_unflatten(replaced.values(), structure)
            returned.append(self._decompositions[op](*args, **kwargs))
            if returned[0] is NotImplemented:
                raise _KeptError
            return returned[0], tensors  # The tracer drops a write to an input that is not returned.

        run = run_tracer(Example(call, _example(inputs), None, None, None, None).copy())
        inner = type(self)(self._file, {other: f for other, f in self._decompositions.items() if other is not op})
        outputs = inner.run(run.module, run.module.inlined_graph, inputs)
        read = zip(run.readings, outputs[len(run.results) :], strict=True)
        self.readings += [*((reading._replace(hidden=True), x) for reading, x in read), *inner.readings]
        results = iter(outputs)
        return pytree.tree_map(lambda x: None if x is None else next(results), returned[0])

    def _python(self, name: str, operands: list[Any], result: Any, place: Place) -> Any:
        return self._file.call(f"operator::{name}", dict(zip("ab", operands, strict=False)), result, place)


def _example(x: Any) -> Any:
    if isinstance(x, list):
        return [_example(item) for item in x]
    return x.example if isinstance(x, Value) else x


def _as_declared(schema: Any, argument: Any, x: Any, inputs: list[Any]) -> Any:
    """The tracer keeps one constant for a Python number and an equal tensor, and that reads back as the number.

    Only arithmetic takes a number for a tensor.
    """
    if isinstance(x, list) and str(argument.type) == "List[Tensor]":
        return [
            torch.tensor(item, dtype=NUMBER_TYPES[type(item)]) if type(item) in NUMBER_TYPES else item for item in x
        ]
    if type(x) not in NUMBER_TYPES or str(argument.type) not in ("Tensor", "Optional[Tensor]"):
        return x
    name = schema.name.removeprefix("aten::")
    if _private.takes_numbers_as_tensors(name) and name not in ("to", "_to_copy"):
        return x
    return torch.tensor(x, dtype=_example(inputs[0]).dtype if name.startswith("index_put") else NUMBER_TYPES[type(x)])


def _spelled(argument: Any, x: Any) -> Any:
    """TorchScript gives types, layouts and memory formats as numbers."""
    declared = argument.real_type
    kind = (declared.getElementType() if declared.kind() == "OptionalType" else declared).kind()
    return _ENUMS[kind].get(x, "unknown") if kind in _ENUMS and isinstance(x, int) else x


def _place(node: Any) -> Place:
    module = node.scopeName().rpartition("/")[2].removeprefix("__module").removeprefix(".model").lstrip(".")
    frames = []
    for match in _FRAME.finditer(node.sourceRange()):  # The innermost is first.
        file, line = filter(None, match.groups())
        if file == f"{_PACKAGE}_readings.py":  # Each call passes through there.
            continue
        if file.startswith(_PACKAGE):
            break
        frames.append(f'File "{file}", line {line}')
    return Place(module, "\n".join(reversed(frames)))


def _refusal(node: Any, summary: str, fix: str) -> OpdockError:
    return OpdockError(Diagnostic(summary, _place(node).describe(), fix, operator=node.kind()))
