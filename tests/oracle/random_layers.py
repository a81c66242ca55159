"""Builds random graphs of the nodes that rewrite rules look for, and of their near misses.

The constants are small multiples of powers of two, so most results are exact however they are grouped.
"""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from oracle.random_graphs import BOOL, ENDS, FLOAT, INT64, RandomGraph

Dims = list[int | None]  # None is a size that only a run knows
Tensor = tuple[str, Dims]

_INPUTS = (
    ["A", 4, "B", "C"],
    ["A", 2, 5, 6],
    [1, 4, "B"],
    ["A", 4, 4],
    ["A", "B", 4],
    ["A", 4],
    [4, 4],
    ["A", 1, 6, 1],
)
_TYPES = ("DOUBLE", "FLOAT16", "FLOAT", "INT64", "INT32", "INT16", "INT8", "BOOL")
# The steps of a family follow each other more often than not.
_FAMILIES = (
    "pad conv conv norm scale scale pool pad_window",
    "matmul gemm scale scale transpose norm",
    "reshape reshape flatten squeeze unsqueeze gather expand transpose transpose",
    "slice slice concat concat split expand pad",
    "cast where activation activation scale repeat reduce",
    "branch loop sequence repeat conv scale reshape",
)


class RandomLayers:
    """One graph, which depends only on the seed."""

    def __init__(self, seed: int) -> None:
        self.g = RandomGraph(seed)
        self.rng, self.op = self.g.rng, self.g.op
        self.opset = self.g.opset = self.rng.choice([7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 21, 23])
        self.weights: list[onnx.TensorProto] = []
        self.depth = 0

    def model(self) -> onnx.ModelProto:
        declared = self.rng.choice(_INPUTS)
        tensors: list[Tensor] = [("x", [None if isinstance(d, str) else d for d in declared])]
        family = self.rng.choice(_FAMILIES)
        for _ in range(self.rng.randint(3, 9)):
            family = self.rng.choice(_FAMILIES) if self.rng.random() < 0.25 else family
            tensors.append(self.step(tensors[-1], family))
        # A value that is also an output must survive the rule that would swallow it.
        results = dict(tensor for tensor in tensors[1:-1] if self.rng.random() < 0.12) | dict(tensors[-1:])
        outputs = [helper.make_tensor_value_info(name, FLOAT, [None] * len(dims)) for name, dims in results.items()]
        inputs = [helper.make_tensor_value_info("x", FLOAT, declared)]
        graph = helper.make_graph(self.g.nodes, "layers", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def step(self, tensor: Tensor, family: str) -> Tensor:
        for _ in range(20):
            if result := getattr(self, "step_" + self.rng.choice(family.split()))(*tensor):
                return result
        return self.op("Identity", tensor[0]), tensor[1]

    def const(self, value: object, dtype: type = np.int64) -> str:
        if self.opset >= 9 and self.rng.random() < 0.3:
            return self.g.const(value, dtype)
        self.weights.append(onnx.numpy_helper.from_array(np.array(value, dtype), self.g.name()))
        return self.weights[-1].name

    def floats(self, dims: list[int], among: tuple[float, ...] = (-2, -1, -0.5, 0.5, 1, 2)) -> str:
        return self.const(np.reshape(self.rng.choices(among, k=math.prod(dims)), dims), np.float32)

    def axis(self, rank: int) -> int:
        return self.rng.randrange(-rank if self.opset >= 11 else 0, rank)

    def some(self, **attributes: object) -> dict[str, object]:
        return {name: value for name, value in attributes.items() if self.rng.random() < 0.4}

    def window(self, rank: int) -> dict[str, object]:
        kernel = [self.rng.randint(1, 3) for _ in range(rank - 2)]
        attributes = {"kernel_shape": kernel} | self.some(strides=[self.rng.randint(1, 2) for _ in kernel])
        if self.rng.random() < 0.2:
            return attributes | {"auto_pad": self.rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER", "NOTSET"])}
        return attributes | self.some(pads=[self.rng.randrange(k) for k in kernel * 2])

    def step_conv(self, x: str, dims: Dims) -> Tensor | None:
        if len(dims) not in (3, 4) or not dims[1]:
            return None
        group, attributes = self.rng.choice([1, 1, dims[1]] + [2] * (dims[1] % 2 == 0)), self.window(len(dims))
        op, out = self.rng.choice(["Conv", "Conv", "ConvTranspose"]), group * self.rng.randint(1, 3)
        if "auto_pad" not in attributes:
            attributes |= self.some(dilations=[self.rng.randint(1, 2) for _ in dims[2:]])
        channels = [out, dims[1] // group] if op == "Conv" else [dims[1], out // group]
        inputs = [x, self.floats(channels + attributes["kernel_shape"])]
        inputs += [self.floats([out])] if self.rng.random() < 0.5 else []
        return self.op(op, *inputs, group=group, **attributes), [dims[0], out] + [None] * (len(dims) - 2)

    def step_pool(self, x: str, dims: Dims) -> Tensor | None:
        if len(dims) not in (3, 4):
            return None
        op, attributes = self.rng.choice(["AveragePool", "AveragePool", "MaxPool"]), self.window(len(dims))
        attributes |= self.some(count_include_pad=1) if op == "AveragePool" else {}
        attributes |= self.some(ceil_mode=1) if self.opset >= 10 and "auto_pad" not in attributes else {}
        return self.op(op, x, **attributes), dims[:2] + [None] * (len(dims) - 2)

    def step_pad(self, x: str, dims: Dims) -> Tensor | None:
        if not dims:
            return None
        axes, amounts = range(0 if self.rng.random() < 0.2 else 2, len(dims)), [0, 1, 1, 2, self.rng.choice([-1, 0, 3])]
        pads = [self.rng.choice(amounts) if axis in axes else 0 for axis in [*range(len(dims))] * 2]
        mode, value = self.rng.choice(["constant"] * 5 + ["edge"]), self.rng.choice([0.0, 0.0, 0.0, 1.0, -math.inf])
        pads = pads if mode == "constant" else [abs(pad) for pad in pads]  # ONNX Runtime may abort on the others
        value = 0.0 if math.isinf(value) and self.rng.random() < 0.8 else value
        padded = [d and max(d + pads[i] + pads[i + len(dims)], 0) for i, d in enumerate(dims)]
        if self.opset < 11:
            return self.op("Pad", x, pads=pads, mode=mode, value=value), padded
        rest = [self.const(value, np.float32)] if value or self.rng.random() < 0.5 else []
        if self.opset >= 18 and axes and self.rng.random() < 0.4:
            order = self.rng.sample(axes, len(axes))
            pads = [pads[axis + side] for side in (0, len(dims)) for axis in order]
            rest = [*(rest or [""]), self.const([axis - self.rng.choice([0, len(dims)]) for axis in order])]
        return self.op("Pad", x, self.const(pads), *rest, mode=mode), padded

    def step_pad_window(self, x: str, dims: Dims) -> Tensor | None:
        return self.step(self.step_pad(x, dims), "conv pool") if len(dims) in (3, 4) else None

    def step_norm(self, x: str, dims: Dims) -> Tensor | None:
        if len(dims) < 2 or not dims[1]:
            return None
        inputs = [self.floats([dims[1]]) for _ in range(3)] + [self.floats([dims[1]], (0.125, 0.875, 3.875))]
        return self.op("BatchNormalization", x, *inputs, epsilon=0.125), dims

    def step_scale(self, x: str, dims: Dims) -> Tensor:
        varying = self.rng.choice([[], [1], [1], [len(dims) - 1], range(len(dims))])
        shape = [(d or 1) if axis in varying else 1 for axis, d in enumerate(dims)]
        while shape[:1] == [1] and self.rng.random() < 0.6:
            del shape[0]
        if len(dims) < 5 and self.rng.random() < 0.08:
            shape = [self.rng.randint(1, 2)] + [1] * (len(dims) - len(shape)) + shape
        op = self.rng.choice(["Mul", "Mul", "Add", "Add", "Sub", "Div"])
        neutral = (1,) if op in ("Mul", "Div") else (0,)
        inputs = [x, self.floats(shape, neutral) if self.rng.random() < 0.2 else self.floats(shape)]
        swapped = op != "Div" and self.rng.random() < 0.3
        return self.op(op, *(inputs[::-1] if swapped else inputs)), shape[: max(len(shape) - len(dims), 0)] + dims

    def step_matmul(self, x: str, dims: Dims) -> Tensor | None:
        if not dims or not dims[-1]:
            return None
        out = self.rng.choice([[1], [3], [4], [4], [4], []])
        if len(dims) == 2 and dims[0] and self.rng.random() < 0.3:
            return self.op("MatMul", self.floats([4, dims[0]]), x), [4, dims[1]]
        return self.op("MatMul", x, self.floats([dims[-1], *out])), dims[:-1] + out

    def step_gemm(self, x: str, dims: Dims) -> Tensor | None:
        attributes = self.some(transA=1, transB=1, alpha=0.5, beta=self.rng.choice([0.0, 2.0]))
        if len(dims) != 2 or not dims[0 if "transA" in attributes else 1]:
            return None
        rows, inner = dims[::-1] if "transA" in attributes else dims
        shape, turned = [4, inner] if "transB" in attributes else [inner, 4], self.rng.random() < 0.3
        weight = self.op("Transpose", self.floats(shape[::-1])) if turned else self.floats(shape)
        bias = [self.floats(self.rng.choice([[4], [1, 4], [], [1], [rows or 1, 4], [rows or 1, 1]]))]
        return self.op("Gemm", x, weight, *bias[: self.opset < 11 or self.rng.random() < 0.6], **attributes), [rows, 4]

    def step_transpose(self, x: str, dims: Dims) -> Tensor | None:
        if not dims:
            return None
        if self.rng.random() < 0.2:
            return self.op("Transpose", x), dims[::-1]
        perm = self.rng.sample(range(len(dims)), len(dims))
        return self.op("Transpose", x, perm=perm), [dims[axis] for axis in perm]

    def step_reshape(self, x: str, dims: Dims) -> Tensor:
        kept = self.rng.randint(0, len(dims))
        rest = dims[kept:]
        total = None if None in rest else math.prod(rest)
        tail = self.rng.choice([[total], [1, total], [total, 1]] + [[2, total and total // 2]] * (not (total or 1) % 2))
        result = (dims[:kept] + tail)[:5] if kept + len(tail) <= 5 else dims
        parts: list[int | str] = []
        for axis, d in enumerate(result):
            if axis < kept or result is dims:
                parts.append(self.rng.choice([0, d or 0, self.op("Gather", self.op("Shape", x), self.const([axis]))]))
            else:
                parts.append(
                    -1 if d is None or (-1 not in parts and None not in tail and self.rng.random() < 0.3) else d
                )
        if all(isinstance(part, int) for part in parts):
            return self.op("Reshape", x, self.const(parts)), result
        attributes = self.some(allowzero=1) if self.opset >= 14 and 0 not in parts and -1 not in parts else {}
        shape = self.g.vector([self.const([part]) if isinstance(part, int) else part for part in parts])
        return self.op("Reshape", x, shape, **attributes), result

    def step_flatten(self, x: str, dims: Dims) -> Tensor | None:
        if not dims:
            return None
        axis = self.axis(len(dims))
        halves = [None if None in half else math.prod(half) for half in (dims[:axis], dims[axis:])]
        return self.op("Flatten", x, axis=axis), halves

    def with_axes(self, op: str, x: str, axes: list[int], **attributes: object) -> str:
        if self.opset < 13:
            return self.op(op, x, axes=axes, **attributes)
        return self.op(op, x, self.const(axes), **attributes)

    def step_squeeze(self, x: str, dims: Dims) -> Tensor | None:
        if 1 not in dims:
            return None
        axis = self.rng.choice([axis for axis, d in enumerate(dims) if d == 1])
        return self.with_axes("Squeeze", x, [axis]), dims[:axis] + dims[axis + 1 :]

    def step_unsqueeze(self, x: str, dims: Dims) -> Tensor | None:
        if len(dims) >= 5:
            return None
        axis = self.axis(len(dims) + 1)
        at = axis % (len(dims) + 1)
        return self.with_axes("Unsqueeze", x, [axis]), [*dims[:at], 1, *dims[at:]]

    def step_gather(self, x: str, dims: Dims) -> Tensor | None:
        if not dims:
            return None
        axis = self.axis(len(dims))
        at, picked = axis % len(dims), self.op("Gather", x, self.const(self.rng.choice([0, -1])), axis=axis)
        rest = dims[:at] + dims[at + 1 :]
        return self.step_unsqueeze(picked, rest) if self.rng.random() < 0.6 else (picked, rest)

    def step_expand(self, x: str, dims: Dims) -> Tensor | None:
        if self.opset < 8 or not dims:
            return None
        if self.rng.random() < 0.3:
            times = [self.rng.choice([1, 1, 1, 2]) for _ in dims]
            return self.op("Tile", x, self.const(times)), [d and d * n for d, n in zip(dims, times, strict=True)]
        if self.rng.random() < 0.3:
            return self.op("Expand", x, self.op("Shape", x)), dims
        shape = [self.rng.choice([1, 3] if d == 1 else [1, d or 1]) for d in dims]
        return self.op("Expand", x, self.const(shape)), [n if d == 1 else d for d, n in zip(dims, shape, strict=True)]

    def step_slice(self, x: str, dims: Dims) -> Tensor | None:
        if not dims:
            return None
        axis, step = self.axis(len(dims)), self.rng.choice([1, 1, 1, 2, -1]) if self.opset >= 10 else 1
        if not dims[axis] and any(word in n.op_type for n in self.g.nodes for word in ("Conv", "Pool", "Pad")):
            return None  # these may leave a negative dim, and ONNX Runtime aborts as it loads a Slice of that
        start, end = self.rng.choice([0, 0, 1, -1, -3]), self.rng.choice([*ENDS[:1] * 3, -1, 2, 4, 100])
        start, end = (self.rng.choice([-1, ENDS[0], 2]), self.rng.choice([ENDS[2], 0])) if step < 0 else (start, end)
        sliced = list(dims)
        sliced[axis] = dims[axis] and len(range(dims[axis])[start:end:step])
        if self.opset < 10:
            return self.op("Slice", x, starts=[start], ends=[end], axes=[axis]), sliced
        return self.op("Slice", x, *(self.const([n]) for n in (start, end, axis, step))), sliced

    def step_concat(self, x: str, dims: Dims) -> Tensor | None:
        if not dims:
            return None
        parts, axis = (
            [self.rng.choice([x, self.op("Neg", x)]) for _ in range(self.rng.randint(1, 3))],
            self.axis(len(dims)),
        )
        joined = list(dims)
        joined[axis] = dims[axis] and dims[axis] * len(parts)
        return self.op("Concat", *parts, axis=axis), joined

    def step_split(self, x: str, dims: Dims) -> Tensor | None:
        axis = self.axis(len(dims)) if dims else 0
        if not dims or not dims[axis]:
            return None
        sizes = self.rng.choice([[dims[axis]], [1, dims[axis] - 1]])
        outputs = [self.g.name() for _ in sizes]
        inputs, attributes = ([x], {"split": sizes}) if self.opset < 13 else ([x, self.const(sizes)], {})
        self.g.nodes.append(helper.make_node("Split", inputs, outputs, axis=axis, **attributes))
        if self.rng.random() < 0.4:
            return self.op("Concat", *self.rng.sample(outputs, len(outputs)), axis=axis), dims
        which, part = self.rng.randrange(len(sizes)), list(dims)
        part[axis] = sizes[which]
        return outputs[which], part

    def step_cast(self, x: str, dims: Dims) -> Tensor:
        # The clip keeps a cast to integers defined.
        bounds = [self.const(bound, np.float32) for bound in (-100, 100)]
        y = self.op("Clip", x, min=-100.0, max=100.0) if self.opset < 11 else self.op("Clip", x, *bounds)
        for _ in range(self.rng.randint(0, 3)):
            y = self.op("Cast", y, to=getattr(TensorProto, self.rng.choice(_TYPES)))
        like = self.opset >= 15 and self.rng.random() < 0.4
        return self.op("CastLike", y, x) if like else self.op("Cast", y, to=FLOAT), dims

    def step_where(self, x: str, dims: Dims) -> Tensor | None:
        if self.opset < 9:
            return None
        known = self.const(self.rng.random() < 0.5, np.bool_)
        condition = self.rng.choice([known, self.op("Less", x, self.floats([]))])
        for _ in range(self.rng.randint(0, 3)):
            op = self.rng.choice(["Not", "Not", "And", "Or"])
            condition = self.op(op, condition) if op == "Not" else self.op(op, condition, known)
        choices = [x, self.rng.choice([self.op("Neg", x), self.floats([])])]
        return self.op("Where", condition, *self.rng.sample(choices, 2)), dims

    def step_activation(self, x: str, dims: Dims) -> Tensor:
        ops = ["Relu", "Relu", "Neg", "Abs", "Identity", "Dropout", "Sum", "Max", "Floor"]
        return self.op(self.rng.choice(ops), x), dims

    def step_reduce(self, x: str, dims: Dims) -> Tensor | None:
        if not dims:
            return None
        at, keep = self.rng.randrange(len(dims)), self.rng.randint(0, 1)
        return self.with_axes("ReduceSum", x, [at], keepdims=keep), dims[:at] + [1] * keep + dims[at + 1 :]

    def step_repeat(self, x: str, dims: Dims) -> Tensor:
        """Adds two results that are computed alike, or nearly so."""
        alphas = [self.rng.choice([{}, {"alpha": 0.01}, {"alpha": 0.5}]) for _ in range(2)]
        return self.op("Add", *(self.op("LeakyRelu", x, **alpha) for alpha in alphas)), dims

    def inner(self, x: str, dims: Dims) -> str:
        """Returns a tensor of the same dims, for a subgraph to give."""
        self.depth += 1
        y = self.step((x, dims), "activation cast repeat where norm" + " branch loop" * (self.depth < 3))[0]
        self.depth -= 1
        return y

    def step_branch(self, x: str, dims: Dims) -> Tensor:
        condition = self.const(self.rng.random() < 0.5, np.bool_)
        if self.opset >= 9 and self.rng.random() < 0.5:
            size = self.op("Gather", self.op("Shape", x), self.const(0)) if dims else self.op("Size", x)
            condition = self.op("Greater", size, self.const(self.rng.randint(0, 2)))
        branches = [self.g.subgraph([], lambda: [(self.inner(x, dims), FLOAT)]) for _ in range(2)]
        return self.op("If", condition, then_branch=branches[0], else_branch=branches[1]), dims

    def step_loop(self, x: str, dims: Dims) -> Tensor:
        index, cond, carried = self.g.name(), self.g.name(), self.g.name()

        def body() -> list[tuple[str, int]]:
            following = self.op("Add", self.inner(carried, dims), self.inner(x, dims))
            goes_on = self.op("Identity", cond if self.rng.random() < 0.8 else self.const(False, np.bool_))
            return [(goes_on, BOOL), (following, FLOAT)]

        graph = self.g.subgraph([(index, INT64), (cond, BOOL), (carried, FLOAT)], body)
        trips, starts = self.const(self.rng.randint(0, 3)), self.const(self.rng.random() < 0.9, np.bool_)
        return self.op("Loop", trips, starts, x, body=graph), dims

    def step_sequence(self, x: str, dims: Dims) -> Tensor | None:
        if self.opset < 11:
            return None
        items = self.op("SequenceConstruct", x, self.op("Neg", x))
        if self.rng.random() < 0.4:
            items = self.op("SequenceInsert", items, self.op("Abs", x), self.const(self.rng.randint(-2, 2)))
        return self.op("SequenceAt", items, self.const(self.rng.randint(-2, 1))), dims
