"""Builds random graphs of operators that change shapes, many by amounts computed in the graph.

Only ranks are tracked, so a graph may run at some input sizes or at none.
"""

import random
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
ENDS = [2**63 - 1, -(2**63), -(2**63) + 1, 2**31 - 1]
Tensor = tuple[str, int]  # a float tensor's name and rank


class RandomGraph:
    """One graph, which depends only on the seed."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.opset = self.rng.choice([11, 13, 14, 18, 21])
        self.nodes: list[onnx.NodeProto] = []
        self.names = 0
        self.tensors: list[Tensor] = []

    def model(self) -> onnx.ModelProto:
        inputs = []
        for name in "xy":
            dims = [self.rng.choice(["A", "B", "C", "A", "B", 1, 2, 6]) for _ in range(self.rng.randint(1, 4))]
            inputs.append(helper.make_tensor_value_info(name, FLOAT, dims))
            self.tensors.append((name, len(dims)))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.tensors) < 7:
            x, rank = self.rng.choice(self.tensors[-2:])
            result = self.rng.choice([*steps, self.step_slice, self.step_reshape, self.step_reveal])(x, rank)
            if result and 1 <= result[1] <= 5:
                self.tensors.append(result)
        outputs = [helper.make_tensor_value_info(name, FLOAT, None) for name, _ in self.tensors[2:]]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def name(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def op(self, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def const(self, value: object, dtype: type = np.int64) -> str:
        return self.op("Constant", value=onnx.numpy_helper.from_array(np.array(value, dtype)))

    def with_axes(self, op: str, x: str, axes: list[int], since: int = 13, **attributes: object) -> str:
        if self.opset < since:
            return self.op(op, x, axes=axes, **attributes)
        return self.op(op, x, self.const(axes), **attributes)

    def axis(self, rank: int) -> int:
        return self.rng.randrange(-rank, rank)

    def dim(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), self.const([axis]))

    def vector(self, parts: list[str]) -> str:
        return self.op("Concat", *parts, axis=0)

    def scalar(self, vector: str) -> str:
        return self.with_axes("Squeeze", vector, [0])

    def integer(self, depth: int = 2) -> str:
        """Returns an int64 vector of one element, of either sign."""
        kind = self.rng.choice(["dim", "dim", "const"] + ["binary", "divide", "float", "where", "unary"] * (depth > 0))
        if kind == "dim":
            x, rank = self.rng.choice(self.tensors)
            return self.dim(x, self.axis(rank))
        if kind == "const":
            return self.const([self.rng.randint(-4, 6)])
        a = self.integer(depth - 1)
        if kind == "unary":
            return self.op(self.rng.choice(["Neg", "Abs", "Sign"]), a)
        if kind == "binary":
            ops = ["Add", "Sub", "Sub", "Mul"] + ["Min", "Max"] * (self.opset >= 12)
            return self.op(self.rng.choice(ops), a, self.integer(depth - 1))
        if kind == "divide":
            op, attributes = self.rng.choice([("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
            return self.op(op, a, self.const([self.rng.choice([2, 3, 4, -2, -3])]), **attributes)
        if kind == "where":
            return self.op("Where", self.condition(depth - 1), a, self.integer(depth - 1))
        a = self.op("Cast", a, to=FLOAT)
        for _ in range(self.rng.randint(1, 3)):
            operand = self.const([self.rng.choice([0.5, 2, 3, 1.5, 0.7, 7, -2, 0.1])], np.float32)
            op = self.rng.choice(["Mul", "Div", "Div", "Add", "Sub", "Max", "Floor", "Ceil"])
            a = self.op(op, a) if op in ("Floor", "Ceil") else self.op(op, a, operand)
        return self.op("Cast", a, to=INT64)

    def condition(self, depth: int) -> str:
        test = self.op(self.rng.choice(["Less", "Greater", "Equal"]), self.integer(depth), self.integer(0))
        kind = self.rng.choice(["", "", "", "Not", "And", "Or", "Xor"])
        if kind in ("", "Not"):
            return self.op(kind, test) if kind else test
        return self.op(kind, test, self.op("Cast", self.integer(0), to=BOOL))

    def size(self) -> str:
        return self.op("Abs", self.integer(1))

    def subgraph(self, inputs: list[tuple[str, int]], build: Callable[[], list[tuple[str, int]]]) -> onnx.GraphProto:
        outer, self.nodes = self.nodes, []
        outputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in build()]
        declared = [helper.make_tensor_value_info(name, kind, None if kind == FLOAT else []) for name, kind in inputs]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name(), declared, outputs)

    def step_reveal(self, x: str, rank: int) -> Tensor:
        """Shows a computed integer as a dim."""
        bounds = [self.const(-9), self.scalar(self.integer(3)), self.const(self.rng.choice([1, 1, 1, 2, -1]))]
        if self.rng.random() < 0.3:
            return self.op("Range", *(self.op("Cast", bound, to=FLOAT) for bound in bounds)), 1
        return self.op("Cast", self.op("Range", *bounds), to=FLOAT), 1

    def step_slice(self, x: str, rank: int) -> Tensor:
        def bound() -> str:
            return self.const([self.rng.choice(ENDS)]) if self.rng.random() < 0.3 else self.integer(1)

        step = self.const([self.rng.choice([1, 1, 1, 2, 3, -1, -2])])
        return self.op("Slice", x, bound(), bound(), self.const([self.axis(rank)]), step), rank

    def step_reshape(self, x: str, rank: int) -> Tensor:
        dims = [self.dim(x, axis) for axis in range(rank)]
        self.rng.shuffle(dims)
        if rank > 1 and self.rng.random() < 0.5:
            dims.append(self.op("Mul", dims.pop(), dims.pop()))
        if self.rng.random() < 0.3:
            dims[-1:] = [self.op("Div", dims[-1], self.const([2])), self.const([2])]
        if self.rng.random() < 0.2:
            dims[0] = self.const([0])
        if self.rng.random() < 0.6:
            dims[self.rng.randrange(len(dims))] = self.const([-1]) if self.rng.random() < 0.7 else self.integer(1)
        attributes = {"allowzero": 1} if self.opset >= 14 and self.rng.random() < 0.3 else {}
        return self.op("Reshape", x, self.vector(dims), **attributes), len(dims)

    def step_concat(self, x: str, rank: int) -> Tensor:
        axis = self.axis(rank)
        part = self.op("Slice", x, self.integer(1), self.integer(1), self.const([axis]))
        return self.op("Concat", part, x, axis=axis), rank

    def step_broadcast(self, x: str, rank: int) -> Tensor:
        other, other_rank = self.rng.choice(self.tensors)
        if self.rng.random() < 0.5:
            return self.op("Add", x, other), max(rank, other_rank)
        return self.op("Expand", self.with_axes("Unsqueeze", x, [-1]), self.size()), rank + 1

    def step_rearrange(self, x: str, rank: int) -> Tensor:
        if self.rng.random() < 0.5:
            return self.op("Flatten", x, axis=self.rng.randint(-rank, rank)), 2
        return self.op("Transpose", x, perm=self.rng.sample(range(rank), rank)), rank

    def step_pad_or_tile(self, x: str, rank: int) -> Tensor:
        op, count, plain, odd = self.rng.choice([("Pad", 2 * rank, 0, self.integer), ("Tile", rank, 1, self.size)])
        amounts = [odd() if self.rng.random() < 0.3 else self.const([plain]) for _ in range(count)]
        return self.op(op, x, self.vector(amounts)), rank

    def step_reduce(self, x: str, rank: int) -> Tensor:
        keep = self.rng.randint(0, 1)
        return self.with_axes("ReduceSum", x, [self.axis(rank)], keepdims=keep), rank - 1 + keep

    def step_split(self, x: str, rank: int) -> Tensor:
        attributes = {"num_outputs": 2} if self.opset >= 18 else {}
        outputs = [self.name(), self.name()]
        self.nodes.append(helper.make_node("Split", [x], outputs, axis=self.axis(rank), **attributes))
        return self.rng.choice(outputs), rank

    def step_window(self, x: str, rank: int) -> Tensor:
        x = self.op("Reshape", x, self.const([1, 1, -1])) if rank != 3 or self.rng.random() < 0.5 else x
        op = self.rng.choice(["MaxPool", "MaxPool", "AveragePool", "Conv", "ConvTranspose"])
        kernel = self.rng.randint(1, 4)
        attributes = {"kernel_shape": [kernel], "strides": [self.rng.randint(1, 3)]}
        if op != "AveragePool" or self.opset >= 19:
            attributes["dilations"] = [self.rng.choice([1, 1, 2])]
        if self.rng.random() < 0.3:
            attributes["auto_pad"] = self.rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
        else:
            attributes["pads"] = [self.rng.randrange(kernel), self.rng.randrange(kernel)]
        if op.endswith("Pool"):
            return self.op(op, x, ceil_mode=self.rng.randint(0, 1), **attributes), 3
        return self.op(op, x, self.const(np.ones((1, 1, kernel)), np.float32), **attributes), 3

    def step_resize(self, x: str, rank: int) -> Tensor:
        scales = [self.rng.choice([1, 1, 1, 2, 0.5, 1.5, 0.7, 1 / 3, 0.9, 1.3]) for _ in range(rank)]
        return self.op("Resize", x, self.const([], np.float32), self.const(scales, np.float32)), rank

    def step_select(self, x: str, rank: int) -> Tensor:
        if self.rng.random() < 0.2:
            return self.op("Cast", self.op("NonZero", x), to=FLOAT), 2
        indices = self.op("ConstantOfShape", self.size(), value=helper.make_tensor("", INT64, [1], [0]))
        return self.op("Gather", x, indices, axis=self.axis(rank)), rank

    def step_product(self, x: str, rank: int) -> Tensor | None:
        if rank < 2:
            return None
        return self.op("MatMul", x, self.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])), rank

    def step_sequence(self, x: str, rank: int) -> Tensor:
        pieces = self.op("SplitToSequence", x, self.const(self.rng.randint(1, 3)), axis=self.axis(rank))
        if self.rng.random() < 0.5:
            return self.op("SequenceAt", pieces, self.const(self.rng.choice([0, -1]))), rank
        return self.op("ConcatFromSequence", pieces, axis=self.axis(rank)), rank

    def step_if(self, x: str, rank: int) -> Tensor:
        def branch() -> onnx.GraphProto:
            step = self.rng.choice([self.step_slice, self.step_concat, self.step_resize])
            return self.subgraph([], lambda: [(step(x, rank)[0], FLOAT)])

        return self.op("If", self.condition(1), then_branch=branch(), else_branch=branch()), rank

    def step_loop(self, x: str, rank: int) -> Tensor:
        index, cond, carried = self.name(), self.name(), self.name()

        def body() -> list[tuple[str, int]]:
            following = self.rng.choice(
                [
                    lambda: self.op("Concat", carried, x, axis=self.axis(rank)),
                    lambda: self.op("Transpose", carried),
                    lambda: self.op("Slice", x, self.const([0]), self.with_axes("Unsqueeze", index, [0])),
                    lambda: self.step_slice(carried, rank)[0],
                    lambda: self.step_slice(x, rank)[0],
                ]
            )()
            goes_on = self.op("Identity", cond) if self.rng.random() < 0.8 else self.op("Less", index, self.const(1))
            return [(goes_on, BOOL), (following, FLOAT), (self.op("Neg", x), FLOAT)]

        graph = self.subgraph([(index, INT64), (cond, BOOL), (carried, FLOAT)], body)
        inputs, outputs = [self.scalar(self.integer(0)), self.const(True, np.bool_), x], [self.name(), self.name()]
        self.nodes.append(helper.make_node("Loop", inputs, outputs, body=graph))
        return outputs[0], rank
