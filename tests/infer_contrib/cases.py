"""A model of one node as a test case, and shorthands for its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from oracle.dims import check_dims
from oracle.inference import run

MS, ML, ATEN = "com.microsoft", "ai.onnx.ml", "org.pytorch.aten"
# The second gives the smallest batch and an empty cache.
SIZES = [dict(B=2, S=3, L=5, P=4, T=7, H=9, W=12), dict(B=1, S=6, L=2, P=0, T=6, H=14, W=7)]


@dataclass
class Fed:
    """A graph input. A dim is a number or a name in SIZES. Each element is `fill`, evaluated on the sizes."""

    dtype: type
    dims: tuple
    fill: str = "1"

    def array(self, sizes: dict[str, int]) -> np.ndarray:
        return np.full([sizes.get(d, d) for d in self.dims], eval(self.fill, {}, sizes), self.dtype)


@dataclass
class Length:
    """An int32 scalar that the model computes from the dims of an input, as exported decoders do."""

    dim: str


def _fed(dtype: type) -> Callable[..., Fed]:
    return lambda *dims, fill="1": Fed(dtype, dims, fill)


f32, f16, u8, i16, i32, i64, flags = map(_fed, (np.float32, np.float16, np.uint8, np.int16, np.int32, np.int64, bool))


def texts(*dims: int | str) -> Fed:
    return Fed(object, dims, "'a'")


def ones(*dims: int, dtype: Any = np.float32) -> np.ndarray:
    return np.ones(dims, dtype)


def bytes_(*dims: int) -> np.ndarray:
    return ones(*dims, dtype=np.uint8)


SCALE, ZERO = ones(), bytes_()
Q = (SCALE, ZERO)


class Case:
    """One node. `outputs` has a character for each: x is exact, ? depends on data, - is omitted.

    An input is a Fed, a Length, a type, a constant or None. `want` has the outputs' types, for a node that cannot run.
    """

    def __init__(
        self,
        op: str,
        *inputs: Any,
        outputs: str = "",
        domain: str = MS,
        version: int = 1,
        want: Sequence[str] = (),
        sizes: Sequence[dict[str, int]] = SIZES,
        **attributes: Any,
    ) -> None:
        self.op, self.inputs, self.domain, self.version, self.attributes = op, inputs, domain, version, attributes
        self.outputs, self.want, self.sizes = outputs or "x" * max(len(want), 1), want, sizes
        self.fed = {}

    def infer(self, folder: Path, declared: onnx.TypeProto | None = None) -> Path:
        """Writes the model with its shapes, and notes its inputs in `fed`."""
        nodes, constants, names = [], [], []
        for i, given in enumerate(self.inputs):
            name = "" if given is None else f"in{i}"
            names.append(name)
            if isinstance(given, Length):
                self.fed[f"{name}_of"] = f32(given.dim)
                nodes.append(helper.make_node("Size", [f"{name}_of"], [f"{name}_size"]))
                nodes.append(helper.make_node("Cast", [f"{name}_size"], [name], to=TensorProto.INT32))
            elif isinstance(given, Fed | onnx.TypeProto):
                self.fed[name] = given
            elif given is not None:
                constants.append(numpy_helper.from_array(np.asarray(given), name))
        outputs = ["" if kind == "-" else f"out{i}" for i, kind in enumerate(self.outputs)]
        nodes.append(helper.make_node(self.op, names, outputs, domain=self.domain, **self.attributes))
        inputs = [helper.make_value_info(name, _type_of(given)) for name, given in self.fed.items()]
        graph = helper.make_graph(
            nodes, "g", inputs, [onnx.ValueInfoProto(name=o, type=declared) for o in outputs if o], constants
        )
        imports = [helper.make_opsetid(*pair) for pair in ({"": 21} | {self.domain: self.version}).items()]
        path = folder / "model.onnx"
        onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=10), path)
        run(path, "-o", path, "--strict")
        return path

    def assert_holds(self, folder: Path) -> None:
        """Holds the written dims against a run at each of `sizes`."""
        path = self.infer(folder)
        report = check_dims(path, [[given.array(sizes) for given in self.fed.values()] for sizes in self.sizes])
        assert not report.wrong, report.wrong
        assert report.inexact == [f"out{i}" for i, kind in enumerate(self.outputs) if kind == "?"], report.inexact
        assert all(f"out{i}" in report.exact for i, kind in enumerate(self.outputs) if kind == "x"), report.exact


def _type_of(given: Fed | onnx.TypeProto) -> onnx.TypeProto:
    if isinstance(given, onnx.TypeProto):
        return given
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(given.dtype)), given.dims)


X, IMAGE, BYTES = f32("B", "S", 16), f32("B", 4, "H", "W"), u8("B", "S", 16)
IDS, NONE = i32("B", "S"), (None,)
# The keys and values of a cache that is allocated once.
BUFFER = (f32("B", 2, "M", 8),) * 2


def op_of(case: Case) -> str:
    """Names a case in a test's id."""
    return case.attributes.get("operator", case.op)
