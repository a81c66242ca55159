"""Writes a traced graph as an ONNX file of PyTorch's operators. docs/python.md describes the format."""

import contextlib
import dataclasses
import functools
import json
import math
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from onnx import TensorProto, helper

from opdock import _private
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._example import Observer
from opdock._operators import require_dense

_FORMAT_VERSION = 1
_LARGEST_INLINE = 1024  # bytes

_STORAGE = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
_TYPES = {
    torch.bool: TensorProto.BOOL,
    torch.uint8: TensorProto.UINT8,
    torch.int8: TensorProto.INT8,
    torch.int16: TensorProto.INT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.complex64: TensorProto.COMPLEX64,
    torch.complex128: TensorProto.COMPLEX128,
}
NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_CONVOLUTION_FIELDS = ("stride", "padding", "dilation", "output_padding", "groups")


class Place(NamedTuple):
    """Where a call comes from: the path of a module, and a stack trace with the innermost frame last."""

    module: str = ""
    stack: str = ""

    def describe(self) -> list[str]:
        """Returns the lines for a diagnostic."""
        frames = [frame for frame in self.stack.splitlines() if "/torch/" not in frame]
        return [f"in {self.module}"] * bool(self.module) + frames[-1:]


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor or a Python number of the file, and what it is on the example."""

    name: str
    example: Any
    # For a tensor that only holds a size, that size.
    size: "Value | None" = None
    # For a quantized tensor, whether its scale changes from run to run.
    rescaled: bool = False


class Body:
    """A branch or a loop's body, which may read the values before it."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="body")
        self.calls: list[tuple[str, dict[str, Any], list[Value], Place]] = []


def integers(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a tensor as a model's interface has it, where a quantized one is its integers."""
    return tensor.int_repr() if tensor.is_quantized else tensor


def is_default(argument: Any, x: Any) -> bool:
    """Reports whether a call may leave out an argument of its operator's schema."""
    plain = x is None or isinstance(x, int | float | str)
    return (
        plain
        and argument.has_default_value()
        and (type(x), x) == (type(argument.default_value), argument.default_value)
    )


class TracedFile:
    """A graph being built. A quantized tensor is held as the float32 numbers that it stands for."""

    def __init__(self, observe: Observer, fixed: bool = False, state: Container[int] = ()) -> None:
        """`fixed` says that each result always has the sizes that it has on the example.

        `state` has the storages of the weights that the graph is known to write to.
        """
        # The storages that calls have written to, and the value of each weight in `state` that has been met.
        self.written: set[int] = set()
        self.state: dict[int, Value] = {}
        self._is_state = state
        self.quantized, self._fixed = False, fixed
        # Each call's operator, arguments, results and place.
        self.calls: list[tuple[str, dict[str, Any], list[Value], Place]] = []
        self._observe = observe
        self._graph = onnx.GraphProto(name="traced")
        self._domains = {""}
        self._layouts: dict[str, Any] = {}
        self._counts: dict[str, int] = {}
        self._weights: dict[str, torch.Tensor] = {}
        # By id. The object is kept, so that its id is not used again.
        self._names: dict[int, tuple[Any, str]] = {}
        self._constants: dict[int, tuple[Any, Any]] = {}

    def suggest_name(self, constant: Any, name: str) -> None:
        """Names a weight or a packed object, should a call use it."""
        self._names.setdefault(id(constant), (constant, name))

    def weight(self, x: Any, place: Place) -> Any:
        """Returns a constant as it is, or its value if it is state, which changes from run to run."""
        require_dense(x, f"the weight {self._names[id(x)][1]}" if id(x) in self._names else "a constant")
        if not (
            self._is_state and isinstance(x, torch.Tensor) and (storage := _private.storage_id(x)) in self._is_state
        ):
            return x
        value = self._constant(x, place)
        if (other := self.state.setdefault(storage, value)) is not value:
            summary = f"the model writes to memory that {other.name} and {value.name} share"
            raise OpdockError(Diagnostic(summary, fix="register one buffer, and take the views in forward()"))
        return value

    def written_weights(self) -> set[int]:
        """Returns the storages of the weights that the graph writes to."""
        return self.written & set(map(_private.storage_id, self._weights.values()))

    def add_input(self, name: str, tensor: torch.Tensor, dynamic: dict[int, str]) -> Value:
        """Adds an input. `dynamic` has a name, an expression or "" for each dynamic axis."""
        stored = integers(tensor)
        value = self._define(name, stored)
        dims = [dynamic.get(axis, size) for axis, size in enumerate(tensor.shape)]
        declared = [None if dim == "" else dim for dim in dims]
        self._graph.input.append(helper.make_tensor_value_info(value.name, _type(stored.dtype, Place()), declared))
        return self._from_integers(value, tensor, Place()) if tensor.is_quantized else value

    def add_output(self, output: Any) -> None:
        """Adds an output."""
        value = output if isinstance(output, Value) else self._constant(output, Place())
        if value.example.is_quantized:
            value = self._to_integers(value, Place())
        self._graph.output.add(name=value.name)

    def call(self, op: str, arguments: dict[str, Any], result: Any, place: Place) -> Any:
        """Adds a call that gave `result` on the example, and returns that with a `Value` for each tensor or number."""
        if op.rstrip(".") == "aten::int_repr":
            return self._to_integers(self._resolved(arguments["self"], place), place)
        arguments = {name: self._resolved(x, place) for name, x in arguments.items()}
        read = _values_in(list(arguments.values()))
        outputs = self._node(op, arguments, result, place)
        grids = [x for x in read if _is_quantized(x.example)]
        if grids:
            outputs = _map(lambda x: self._requantized(x, any(grid.rescaled for grid in grids), place), outputs)
        for output in _values_in(outputs):
            if not grids:  # If the result is quantized then this call does it, perhaps by a scale that it is given.
                output.rescaled = "dynamic" in op or any(x.name not in self._weights for x in read[1:])
            if isinstance(output.example, torch.Tensor):
                self._observe(output.name, output.example)
        return outputs

    @contextlib.contextmanager
    def inside(self, body: Body) -> Iterator[None]:
        """Adds inputs, calls and outputs to a body for a while."""
        outer = self._graph, self.calls, self._observe
        self._graph, self.calls, self._observe = body.graph, body.calls, lambda name, tensor: None
        try:
            yield
        finally:
            self._graph, self.calls, self._observe = outer

    def control(
        self, op: str, inputs: list[Any], bodies: dict[str, Body], captured: list[Any], results: list[Any], place: Place
    ) -> list[Value]:
        """Adds a branch or a loop whose bodies read `captured`, and that gave `results` on the example."""
        arguments = {"inputs": self._resolved(inputs, place)}
        outputs: list[Value] = self._node(op, arguments, results, place)
        arguments["captured"] = _values_in(captured)
        self._graph.node[-1].attribute.extend(helper.make_attribute(key, body.graph) for key, body in bodies.items())
        for output in outputs:
            self._observe(output.name, output.example)
        return outputs

    def save(self, path: Path, output_keys: list[str], guards: list[str]) -> None:
        """Writes the file, and its large weights to one beside it."""
        imports = [helper.make_opsetid(domain, 1) for domain in sorted(self._domains)]
        model = onnx.ModelProto(ir_version=10, producer_name="opdock.traced", model_version=_FORMAT_VERSION)
        model.opset_import.extend(imports)
        model.graph.CopyFrom(self._graph)
        notes = {"layouts": self._layouts, "output_keys": output_keys, "guards": guards}
        model.metadata_props.add(key="opdock.traced", value=json.dumps(notes))
        with open(f"{path}.data", "wb") as data:
            for name, weight in self._weights.items():
                tensor = model.graph.initializer.add(name=name, dims=weight.shape, data_type=_TYPES[weight.dtype])
                content = _bytes_of(weight)
                if content.size <= _LARGEST_INLINE:
                    tensor.raw_data = content.tobytes()
                    continue
                tensor.data_location = TensorProto.EXTERNAL
                for key, text in (("location", f"{path.name}.data"), ("offset", data.tell()), ("length", content.size)):
                    tensor.external_data.add(key=key, value=str(text))
                data.write(content.data)
        path.write_bytes(model.SerializeToString())

    def _define(self, wanted: str, example: Any) -> Value:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        if isinstance(example, torch.Tensor):
            layout = {"sizes": example.shape, "strides": example.stride(), "offset": example.storage_offset()}
            self._layouts[name] = layout
        return Value(name, example)

    def _node(self, op: str, arguments: dict[str, Any], result: Any, place: Place) -> Any:
        qualified, _, overload = op.partition(".")
        domain, name = qualified.split("::")
        self._domains.add(domain)
        self.quantized |= "quantize" in qualified
        node = self._graph.node.add(domain=domain, op_type=name, overload=overload)
        call = [{"name": key, **self._argument(x, node, place)} for key, x in arguments.items()]
        for key, text in {"call": json.dumps({"arguments": call}), **place._asdict()}.items():
            node.attribute.add(name=key, type=onnx.AttributeProto.STRING, s=text.encode(errors="replace"))

        def output(example: Any) -> Value | None:
            if example is None:
                node.output.append("")
                return None
            value = self._define(name, example)
            node.output.append(value.name)
            if isinstance(example, torch.Tensor):
                dtype, shape = torch.float32 if example.is_quantized else example.dtype, example.shape
            elif type(example) in NUMBER_TYPES:
                dtype, shape = NUMBER_TYPES[type(example)], torch.Size()
            else:
                raise OpdockError(Diagnostic(f"cannot export {qualified}: it gives a Python object", place.describe()))
            dims = shape if self._fixed else (None,) * len(shape)
            self._graph.value_info.add(name=value.name, type=_tensor_type(_type(dtype, place), dims))
            return value

        outputs = None if result is None else _map(output, result)
        self.calls.append((op, arguments, _values_in(outputs), place))
        node.name = node.output[0] if node.output else name
        return outputs

    def _argument(self, x: Any, node: onnx.NodeProto, place: Place) -> dict[str, Any]:
        """Spells an argument as the plugin protocol does in JSON."""
        match x:
            case None:
                return {}
            case Value():
                node.input.append(x.name)
                kind, fields = (
                    "TENSOR" if isinstance(x.example, torch.Tensor) else "NUMBER",
                    {"int": len(node.input) - 1},
                )
            case bool() | int():
                kind, fields = "BOOL" if isinstance(x, bool) else "INT", {"int": int(x)}
            case float():
                return {"kind": "ARGUMENT_KIND_FLOAT", "float": _json_float(x)}
            case complex():
                return {"kind": "ARGUMENT_KIND_COMPLEX", "float": _json_float(x.real), "imaginary": _json_float(x.imag)}
            case str() | torch.device():
                return {"kind": "ARGUMENT_KIND_STRING", "text": x if isinstance(x, str) else x.type}
            case torch.dtype():
                kind, fields = "TYPE", {"int": _type(_STORAGE.get(x, x), place)}
            case list() | tuple():
                return {"kind": "ARGUMENT_KIND_LIST", "items": [self._argument(item, node, place) for item in x]}
            case _:
                what = _class_of(x) if isinstance(x, torch.ScriptObject) else type(x).__name__
                summary = f"cannot export {node.domain}::{node.op_type}, which is given a {what}"
                raise OpdockError(Diagnostic(summary, place.describe(), operator=f"{node.domain}::{node.op_type}"))
        return {"kind": f"ARGUMENT_KIND_{kind}", **fields}

    def _resolved(self, x: Any, place: Place) -> Any:
        """Returns an argument with a `Value` for each constant tensor, and a list for each packed object."""
        return _map(lambda y: self._constant(y, place) if isinstance(y, torch.Tensor | torch.ScriptObject) else y, x)

    def _constant(self, x: Any, place: Place, name: str = "constant") -> Any:
        if id(x) not in self._constants:
            name = self._names.get(id(x), (x, name))[1]
            if isinstance(x, torch.ScriptObject):
                value = self._unpacked(x, name.partition("_packed_params")[0], place)
            elif x.is_quantized:
                value = self._from_integers(self._constant(x.int_repr(), place, name), x, place)
            else:
                _type(x.dtype, place)
                value = self._define(name, x)
                self._weights[value.name] = x
            self._constants[id(x)] = x, value
        return self._constants[id(x)][1]

    def _unpacked(self, packed: Any, prefix: str, place: Place) -> Any:
        kind = _class_of(packed)
        if kind == "LinearPackedParamsBase":
            parts = dict(zip(("weight", "bias"), packed.unpack(), strict=True))
        elif kind in ("Conv2dPackedParamsBase", "Conv3dPackedParamsBase"):
            parts = dict(zip(("weight", "bias"), packed.unpack(), strict=True))
            parts |= {field: torch.tensor(getattr(packed, field)()) for field in _CONVOLUTION_FIELDS}
        else:
            return packed
        return [None if part is None else self._constant(part, place, prefix + key) for key, part in parts.items()]

    def _from_integers(self, stored: Value, tensor: torch.Tensor, place: Place) -> Any:
        if _is_per_tensor(tensor):
            arguments = {"self": stored, "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
            return self._node("aten::_make_per_tensor_quantized_tensor", arguments, tensor, place)
        scale = self._constant(tensor.q_per_channel_scales().float(), place, f"{stored.name}_scale")
        zero = self._constant(tensor.q_per_channel_zero_points(), place, f"{stored.name}_zero_point")
        arguments = {"self": stored, "scale": scale, "zero_point": zero, "axis": tensor.q_per_channel_axis()}
        return self._node("aten::_make_per_channel_quantized_tensor", arguments, tensor, place)

    def _to_integers(self, value: Value, place: Place) -> Any:
        stored = value.example.int_repr()
        limits = {"quant_min": torch.iinfo(stored.dtype).min, "quant_max": torch.iinfo(stored.dtype).max}
        arguments = {"input": value, **_grid(value, value.rescaled, place), **limits}
        return self._node("quantized_decomposed::quantize_per_tensor", arguments, stored, place)

    def _requantized(self, value: Any, rescaled: bool, place: Place) -> Any:
        if value is None or not _is_quantized(value.example):
            return value
        arguments = {"self": value, **_grid(value, rescaled, place)}
        return self._node("quantized::requantize", arguments, value.example, place)


def _grid(value: Value, rescaled: bool, place: Place) -> dict[str, Any]:
    tensor = value.example
    if rescaled or not _is_per_tensor(tensor):
        summary = f"cannot export {value.name}: its result is quantized per channel, or by a scale that depends on data"
        raise OpdockError(Diagnostic(summary, place.describe(), "dequantize() the tensor first"))
    return {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point(), "dtype": tensor.dtype}


def _bytes_of(weight: torch.Tensor) -> Any:
    dense = weight.detach().resolve_conj().resolve_neg().cpu().contiguous()
    # A single element counts as contiguous whatever its stride is.
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()


def _json_float(x: float) -> float | str:
    return x if math.isfinite(x) else json.dumps(x)


def _class_of(packed: Any) -> str:
    return str(_private.get(packed, "type")().name())


def _is_quantized(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.is_quantized


def _is_per_tensor(tensor: torch.Tensor) -> bool:
    return tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric)


def _type(dtype: torch.dtype, place: Place) -> int:
    if dtype not in _TYPES:
        raise OpdockError(Diagnostic(f"cannot export a traced tensor of {dtype}", place.describe()))
    return _TYPES[dtype]


@functools.lru_cache(maxsize=1024)
def _tensor_type(element: int, dims: tuple[int | None, ...]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element, dims)


def _map(function: Any, x: Any) -> Any:
    return [_map(function, item) for item in x] if isinstance(x, list | tuple) else function(x)


def _values_in(x: Any) -> list[Value]:
    if isinstance(x, list):
        return [value for item in x for value in _values_in(item)]
    return [x] if isinstance(x, Value) else []
