"""Runs a TorchScript graph on the example, node by node, and writes each call that depends on a tensor to a file.

Running it tells what the graph leaves out: the types, ranks and strides of the results, and which are quantized.
Lists, tuples, attributes and arithmetic on constants are evaluated here, and never reach the file.
"""

import contextlib
import functools
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from opdock import _carrier, _private
from opdock._decompositions import Decompositions
from opdock._dependence import Invariants
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._example import Example
from opdock._operators import C10_TYPES, overload, require_dense, schema_of, written_by
from opdock._private import pytree
from opdock._readings import Reading
from opdock._symbolic import FunctionInTraceError
from opdock._traced_file import NUMBER_TYPES, Place, TracedFile, Value, is_default
from opdock._tracer import run_tracer

# The value of a variable on a path that does not set it.
UNINITIALIZED = object()

_STRUCTURE: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem,
    "prim::unchecked_cast": lambda item: item,
    "prim::Uninitialized": lambda: UNINITIALIZED,
    "aten::__getitem__": operator.getitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::format": lambda text, *items: functools.reduce(lambda t, x: t.replace("{}", str(x), 1), items, text),
    "aten::warn": lambda *_: None,
}

# These change their first argument, where that is a list or a dict.
EDITS: dict[str, Callable[..., Any]] = {
    "aten::_set_item": lambda items, key, item: operator.setitem(items, key, item) or items,
    "aten::add_": operator.iadd,
    "aten::append": lambda items, item: items.append(item) or items,
    "aten::Delete": operator.delitem,
    "aten::extend": list.extend,
    "aten::insert": list.insert,
    "aten::pop": lambda items, *where: items.pop(*where),
    "aten::reverse": list.reverse,
}
_INDEXED = {"aten::__getitem__", "aten::_set_item", "aten::Delete", "aten::insert", "aten::pop"}

# A scripted range() with a start. A loop does not run if its length is negative.
_RANGES: dict[str, Callable[..., Any]] = {
    "aten::__range_length": lambda do, start, stop, step: do("sub", 0, do("floordiv", do("sub", start, stop), step)),
    "aten::__derive_index": lambda do, index, start, step: do("add", start, do("mul", index, step)),
}

# What these tell of a tensor is the same on every run.
_STATIC = {"aten::dim", "aten::is_floating_point", "aten::q_scale", "aten::q_zero_point"} | {
    f"prim::{name}" for name in ("dtype", "device", "layout", "is_cuda", "is_nested", "is_quantized", "requires_grad")
}

# The tracer spells arithmetic on sizes with tensors. As Python's own, it stays symbolic.
_ON_SIZES = {"add": "add", "sub": "sub", "mul": "mul", "neg": "neg", "floor_divide": "floordiv", "remainder": "mod"}
# For scripted arithmetic, the function that a program has for it.
_ON_NUMBERS = (
    {name: name for name in ("floordiv", "eq", "ne", "lt", "le", "gt", "ge")}
    | _ON_SIZES
    | {
        "div": "truediv",
        "__and__": "and_",
        "__or__": "or_",
        "__not__": "torch::sym_not",
        "min": "torch::sym_min",
        "max": "torch::sym_max",
        "floor": "math::floor",
        "ceil": "math::ceil",
        "sqrt": "torch::_sym_sqrt",
        "Int": "torch::sym_int",
        "Float": "torch::sym_float",
    }
)

_MEMORY_FORMATS = {0: "contiguous_format", 1: "preserve_format", 2: "channels_last", 3: "channels_last_3d"}
_ENUMS: dict[str, dict[int, Any]] = {
    "ScalarTypeType": C10_TYPES,
    "MemoryFormatType": _MEMORY_FORMATS,
    "LayoutType": {0: "strided"},
}

_PACKAGE = f"{Path(__file__).parent}/"
_FRAME = re.compile(r'^(.+)\((\d+)\): \S+$|^\s*File "(.+)", line (\d+)', re.MULTILINE)


class _KeptError(Exception):
    """A decomposition leaves a call as it is."""


class Replay:
    """One run of a graph. A value is a `Value` if the file computes it, and otherwise a Python object."""

    def __init__(self, file: TracedFile, decompositions: Decompositions, invariants: Invariants) -> None:
        # What the decompositions have read, each with its value.
        self.readings: list[tuple[Reading, Any]] = []
        self._file, self._decompositions, self._invariants = file, decompositions, invariants
        self._values: dict[int, Any] = {}
        self._paths: dict[int, str] = {}
        self._operators: dict[str, Any] = {}

    def run(self, module: Any, graph: Any, inputs: list[Any]) -> list[Any]:
        """Returns the results of a traced module's inlined graph, which gives a tuple."""
        self._bind(graph.inputs(), [_private.get(module, "compiled"), *inputs])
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
            constant = None if node.output().type().kind() == "FunctionType" else node.output().toIValue()
            return [self._file.weight(constant, Place())]
        if kind == "prim::GetAttr":
            return [self._file.weight(self._attribute(node, inputs[0]), Place())]
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            return inputs[0]
        if kind in _INDEXED and any(isinstance(index, Value) for index in inputs[1:2]):
            raise refusal(
                node, f"cannot export {kind} with an index that is computed", "stack the list, and index that"
            )
        if kind in _STRUCTURE:
            result = _STRUCTURE[kind](*inputs)
        elif kind in EDITS and isinstance(inputs[0], list | dict):
            result = EDITS[kind](*inputs)
        elif kind == "aten::len" and not isinstance(inputs[0], Value | torch.Tensor):
            result = len(inputs[0])
        elif kind == "aten::len" and isinstance(inputs[0], Value):
            result = self._call(torch.ops.aten.size.int, node, [inputs[0], 0])
        elif kind in _RANGES and any(isinstance(x, Value) for x in inputs):
            result = _RANGES[kind](functools.partial(self._arithmetic, place_of(node)), *inputs)
        elif kind == "aten::slice" and isinstance(inputs[0], list):
            result = inputs[0][slice(*inputs[1:])]
        elif kind in ("aten::tensor", "aten::as_tensor") and not isinstance(example_of(inputs[0]), torch.Tensor):
            made = torch.tensor(example_of(inputs[0]), dtype=C10_TYPES.get(inputs[1]))
            result = self._of_numbers(inputs[0], made, place_of(node))
        elif kind == "prim::NumToTensor":
            result = self._boxed(inputs[0], place_of(node))
        elif kind == "aten::size" and len(inputs) == 1 and not self._invariants.has_fixed_sizes(inputs[0]):
            x, place = inputs[0], place_of(node)
            sizes = enumerate(x.example.shape)
            result = [self._file.call("aten::size.int", {"self": x, "dim": i}, size, place) for i, size in sizes]
        elif kind == _carrier.NAME:
            op, arguments = _carrier.unpacked(inputs[0], inputs[1], lambda x: self._unboxed(x, place_of(node)))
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
        tensor = torch.tensor(example_of(number), dtype=torch.double if isinstance(example_of(number), float) else None)
        if not isinstance(number, Value):
            return tensor
        boxed = self._file.call("aten::scalar_tensor", {"s": number, "dtype": tensor.dtype}, tensor, place)
        boxed.size = number if tensor.dtype == torch.int64 else None
        return boxed

    def _of_numbers(self, data: Any, result: torch.Tensor, place: Place) -> Any:
        """Adds a scripted `torch.tensor` of a number or of nested lists."""
        if not any(isinstance(x, Value) for x in pytree.tree_leaves(data)):
            return self._file.call("aten::clone", {"self": result.clone()}, result, place)
        if not isinstance(data, list):
            return self._file.call("aten::scalar_tensor", {"s": data, "dtype": result.dtype}, result, place)
        parts = [self._of_numbers(item, part.clone(), place) for item, part in zip(data, result, strict=True)]
        return self._file.call("aten::stack", {"tensors": parts}, result, place)

    def _unboxed(self, x: Any, place: Place) -> Any:
        if not isinstance(x, Value):
            return x.item()
        return x.size or self._file.call("aten::item", {"self": x}, x.example.item(), place)

    def _operator(self, node: Any) -> Any:
        text = node.schema()
        if text not in self._operators:
            if node.kind() == "prim::PythonOp":
                summary = f"cannot export the Python function {node.pyname()} from a traced graph"
                fix = "write it with PyTorch's operators; for a Function, look its apply up at each call"
                raise FunctionInTraceError(*refusal(node, summary, fix).diagnostics)
            if text == "(no schema)" or "..." in text:
                summary = f"cannot export {node.kind()} from a traced graph"
                raise refusal(node, summary, "write it with PyTorch's operators")
            self._operators[text] = overload(text.partition("(")[0])
        return self._operators[text]

    def _call(self, op: Any, node: Any, inputs: list[Any]) -> Any:
        schema = schema_of(op)
        inputs = [
            _as_declared(schema, argument, x, inputs) for argument, x in zip(schema.arguments, inputs, strict=True)
        ]
        given = list(zip(schema.arguments, inputs, strict=True))
        if op in self._decompositions:
            with contextlib.suppress(_KeptError):
                return self._decomposed(op, given, place_of(node))
        args = [example_of(x) for argument, x in given if not argument.kwarg_only]
        kwargs = {argument.name: example_of(x) for argument, x in given if argument.kwarg_only}
        result = op(*args, **kwargs)
        require_dense(result, f"a result of {schema.name}")
        computed = any(isinstance(x, Value) for x in pytree.tree_leaves(inputs))
        computed = computed and not self._invariants.gives_constants(op, inputs)
        gives_tensor = any(isinstance(x, torch.Tensor) for x in pytree.tree_leaves(result))
        if schema.name in _STATIC or not (computed or gives_tensor or schema.is_mutable):
            return result

        name, place = schema.name.partition("::")[2], place_of(node)
        if name in _ON_NUMBERS and all(isinstance(example_of(x), int | float) for x in inputs) and not gives_tensor:
            return self._python(_ON_NUMBERS[name], inputs, result, place)
        sizes = [self._size_in(x) for x in inputs] if name in _ON_SIZES and computed else [None]
        if all(type(example_of(x)) is int for x in sizes) and sizes[2:] in ([], [1]):
            return self._boxed(self._python(_ON_SIZES[name], sizes[:2], int(result), place), place)
        if schema.is_mutable and isinstance(inputs[0], Value):
            inputs[0].size = None
        if schema.is_mutable:
            written = example_of(written_by(op, inputs))
            self._file.written |= {_private.storage_id(x) for x in pytree.tree_leaves(written) if torch.is_tensor(x)}

        arguments = {argument.name: _spelled(argument, x) for argument, x in given if not is_default(argument, x)}
        value = self._file.call(f"{schema.name}.{schema.overload_name}", arguments, result, place)
        self._invariants.note(op, inputs, (args, kwargs), value)
        if arguments.get("inplace") and result is example_of(inputs[0]):  # The schema does not show this write.
            return self._file.call("aten::copy_", {"self": inputs[0], "src": value}, result, place)
        return value

    def _size_in(self, x: Any) -> Any:
        """Returns the size that a tensor holds, if it only holds one. Anything else is returned as it is."""
        example = example_of(x)
        if isinstance(example, torch.Tensor) and self._invariants.is_constant(x):
            return int(example) if example.dtype == torch.int64 and not example.dim() else None
        return x.size if isinstance(x, Value) else x

    def _decomposed(self, op: Any, given: list[tuple[Any, Any]], place: Place) -> Any:
        """Traces the user's function for a call, and runs that graph in its place."""
        args = [_spelled(argument, x) for argument, x in given if not argument.kwarg_only]
        while args and is_default(*given[len(args) - 1]):
            args.pop()
        kwargs = {arg.name: _spelled(arg, x) for arg, x in given if arg.kwarg_only and not is_default(arg, x)}
        leaves, structure = pytree.tree_flatten((args, kwargs))
        fed = {at: x for at, x in enumerate(leaves) if isinstance(x, Value | torch.Tensor)}
        inputs = [x if isinstance(example_of(x), torch.Tensor) else self._boxed(x, place) for x in fed.values()]
        returned = []

        def call(*tensors: torch.Tensor) -> Any:
            replaced = dict(enumerate(leaves)) | dict(zip(fed, tensors, strict=True))
            args, kwargs = pytree.tree_unflatten(replaced.values(), structure)
            returned.append(self._decompositions[op](*args, **kwargs))
            if returned[0] is NotImplemented:
                raise _KeptError
            return returned[0], tensors  # The tracer drops a write to an input that is not returned.

        run = run_tracer(Example(call, example_of(inputs), None, None, None, None).copy())
        inner = type(self)(
            self._file, {other: f for other, f in self._decompositions.items() if other is not op}, self._invariants
        )
        outputs = inner.run(run.module, run.module.inlined_graph, inputs)
        read = zip(run.readings, outputs[len(run.results) :], strict=True)
        self.readings += [*((reading._replace(hidden=True), x) for reading, x in read), *inner.readings]
        results = iter(outputs)
        return pytree.tree_map(lambda x: None if x is None else next(results), returned[0])

    def _arithmetic(self, place: Place, name: str, a: Any, b: Any) -> Any:
        return self._python(name, [a, b], getattr(operator, name)(example_of(a), example_of(b)), place)

    def _python(self, name: str, operands: list[Any], result: Any, place: Place) -> Any:
        return self._file.call(
            name if "::" in name else f"operator::{name}", dict(zip("ab", operands, strict=False)), result, place
        )


def example_of(x: Any) -> Any:
    """Returns what a value, or a list of them, is on the example."""
    if isinstance(x, list):
        return [example_of(item) for item in x]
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
    return torch.tensor(x, dtype=example_of(inputs[0]).dtype if name.startswith("index_put") else NUMBER_TYPES[type(x)])


def _spelled(argument: Any, x: Any) -> Any:
    """TorchScript gives types, layouts and memory formats as numbers."""
    declared = argument.real_type
    kind = (declared.getElementType() if declared.kind() == "OptionalType" else declared).kind()
    return _ENUMS[kind].get(x, "unknown") if kind in _ENUMS and isinstance(x, int) else x


def place_of(node: Any) -> Place:
    """Returns the module and the lines that a node comes from."""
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


def refusal(node: Any, summary: str, fix: str) -> OpdockError:
    """Returns the error for a node that cannot be exported."""
    return OpdockError(Diagnostic(summary, place_of(node).describe(), fix, operator=node.kind()))
