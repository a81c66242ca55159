"""Exports a `torch.autograd.Function` as the ONNX nodes that its `symbolic` method spells."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch.autograd.function import FunctionCtx

from opdock import _private
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._state import patched

_FIX = "call torch.onnx.ops.symbolic in the module, or remove the symbolic method to export forward"


class FunctionInTraceError(OpdockError):
    """A trace met a `torch.autograd.Function` that only `torch.export` can follow."""


@contextlib.contextmanager
def symbolic_functions(opsets: Mapping[str, int] | None) -> Iterator[None]:
    """Replaces each call of such a function with its nodes. `opsets` gives the domains' versions.

    Without those, as in a trace, it refuses the calls.
    """
    with contextlib.ExitStack() as undo:
        # `apply` may have been bound long ago, but it looks `forward` up on each call.
        def replace(function: Any, /, **_: Any) -> None:
            if hasattr(function, "symbolic"):
                undo.enter_context(patched(function, "forward", staticmethod(_spelled(function, opsets))))

        for function in _subclasses(torch.autograd.Function):
            replace(function)
        undo.enter_context(patched(torch.autograd.Function, "__init_subclass__", classmethod(replace)))
        yield


def _subclasses(base: Any) -> list[Any]:
    return [found for child in base.__subclasses__() for found in (*_subclasses(child), child)]


def _spelled(function: Any, opsets: Mapping[str, int] | None) -> Any:
    forward = getattr(function.forward, "original", function.forward)
    summary = f"cannot export the symbolic method of {function.__qualname__}"

    @functools.wraps(forward)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        if opsets is None:  # Only a program has the sizes that its nodes declare.
            raise FunctionInTraceError(Diagnostic(f"{summary} from a traced graph", fix=_FIX))
        # Only the types and shapes of these count. The forward may be a dummy, and must not write to the real inputs.
        results = forward(*(x.clone() if isinstance(x, torch.Tensor) else x for x in args), **kwargs)
        given = [_Value(x) if isinstance(x, torch.Tensor) else x for x in args if not isinstance(x, FunctionCtx)]
        try:
            builder = _Builder(opsets)
            return builder.emit(function.symbolic(builder, *given, **kwargs), results)
        except Exception as error:  # It may use any part of the older exporter.
            raise OpdockError(Diagnostic(summary, [str(error)], _FIX)) from error

    replacement.original = forward  # type: ignore[attr-defined]
    return replacement


class _Value:
    """What a `symbolic` method takes for a tensor. A node's result has no tensor until the node is emitted."""

    def __init__(self, tensor: Any = None, constant: bool = False) -> None:
        self.tensor, self.constant = tensor, constant

    def type(self) -> "_Value":
        return self

    def setType(self, _: object) -> "_Value":  # noqa: N802
        """Does nothing, as the results of forward give the types."""
        return self


class _Builder:
    """Stands in for the graph `g` of the older exporter."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opset, self._opsets = opsets[""], opsets
        self._nodes: list[tuple[str, list[_Value], dict[str, Any], list[_Value]]] = []

    def op(self, name: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Adds a node. An attribute's name ends in its kind, as in `axis_i`."""
        name, attrs = name.removeprefix("onnx::"), {}
        if name == "Constant" and list(attributes) == ["value_t"]:
            return _Value(attributes["value_t"], constant=True)
        for key, value in attributes.items():
            attribute, _, kind = key.rpartition("_")
            if kind not in ("i", "f", "s"):
                raise TypeError(f"the attribute {key} of {name} is not an integer, a float or a string")
            convert = {"i": int, "f": float, "s": str}[kind]
            if value is not None:
                attrs[attribute] = [*map(convert, value)] if isinstance(value, list | tuple) else convert(value)
        values = [_Value(x, constant=True) if isinstance(x, torch.Tensor) else x for x in inputs]
        if not all(isinstance(x, _Value) for x in values):
            raise TypeError(f"an input of {name} is not a tensor")
        results = [_Value() for _ in range(outputs)]
        self._nodes.append((name, values, attrs, results))
        return results[0] if outputs == 1 else tuple(results)

    def emit(self, returned: Any, results: Any) -> Any:
        """Calls `torch.onnx.ops` for each node, and returns the tensors to use in place of forward's `results`."""
        several = isinstance(results, tuple | list)
        returned = list(returned) if isinstance(returned, tuple | list) else [returned]
        like = dict(zip(returned, results if several else [results], strict=True))
        for name, inputs, attrs, outputs in self._nodes:
            tensors = [x.tensor for x in inputs]
            if "::" not in name:
                dtypes, shapes = self._inferred(name, inputs, attrs, [like.get(x) for x in outputs])
            elif all(x in like for x in outputs):
                dtypes, shapes = [like[x].dtype for x in outputs], [list(like[x].shape) for x in outputs]
            else:
                raise ValueError(f"nothing gives the shape of a result of {name}, as the function does not return it")
            version = self._opsets.get(name.rpartition("::")[0], 1)
            if len(outputs) == 1:
                outputs[0].tensor = torch.onnx.ops.symbolic(
                    name, tensors, attrs, dtype=dtypes[0], shape=shapes[0], version=version
                )
                continue
            made = torch.onnx.ops.symbolic_multi_out(
                name, tensors, attrs, dtypes=dtypes, shapes=shapes, version=version
            )
            for output, tensor in zip(outputs, made, strict=True):
                output.tensor = tensor
        return tuple(x.tensor for x in returned) if several else returned[0].tensor

    def _inferred(
        self, op: str, inputs: list[_Value], attrs: dict[str, Any], like: Sequence[Any]
    ) -> tuple[list[torch.dtype], list[list[Any]]]:
        """Returns the types and shapes of a standard node's results, by ONNX's inference."""
        sizes = {str(size): size for x in inputs for size in x.tensor.shape}
        names, outputs = [f"x{i}" for i in range(len(inputs))], [f"y{i}" for i in range(len(like))]
        node, schema = helper.make_node(op, names, outputs, **attrs), onnx.defs.get_schema(op, self.opset)
        data = {name: _constant(x.tensor) for name, x in zip(names, inputs, strict=True) if x.constant}
        torch_types = {number: dtype for dtype, number in _private.onnx_types.items()}

        def infer(spell: Any) -> list[tuple[torch.dtype, list[Any]]]:
            types = {
                name: helper.make_tensor_type_proto(_private.onnx_types[x.tensor.dtype], [*map(spell, x.tensor.shape)])
                for name, x in zip(names, inputs, strict=True)
            }
            imports = [helper.make_opsetid("", self.opset)]
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
            return [(torch_types[found[y].tensor_type.elem_type], _dims(found[y], sizes)) for y in outputs]

        dtypes, shapes = [], []
        symbolic = infer(lambda size: size if isinstance(size, int) else str(size))
        for (dtype, shape), (_, on_example), result in zip(symbolic, infer(_on_example), like, strict=True):
            if any(size is None for size in shape):
                # ONNX does no arithmetic on names. Forward has done it, if it agrees on the example.
                if result is None or on_example != [*map(_on_example, result.shape)]:
                    raise ValueError(f"the shape of a result of {op} depends on data, or forward does not give it")
                shape = list(result.shape)
            dtypes.append(dtype)
            shapes.append(shape)
        return dtypes, shapes


def _on_example(size: Any) -> Any:
    return size if isinstance(size, int) else size.node.hint


def _constant(tensor: Any) -> onnx.TensorProto:
    real = getattr(tensor, "constant", tensor)  # A fake tensor has its elements only if they are few.
    if real is None:
        return onnx.TensorProto()
    with _private.without_dispatch_modes(), _private.without_function_modes():
        return numpy_helper.from_array(real.numpy(force=True))


def _dims(inferred: onnx.TypeProto, sizes: dict[str, Any]) -> list[Any]:
    if not inferred.tensor_type.HasField("shape"):
        return [None]
    return [d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param) for d in inferred.tensor_type.shape.dim]
