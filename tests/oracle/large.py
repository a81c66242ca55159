"""An ONNX model of 5 GB, written without being held."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

WIDTH, LAYERS = 8192, 19


def large_model(path: Path) -> Path:
    """Writes linear layers, each with a transposed weight and a bias, and their weights beside them."""
    rng, data = np.random.default_rng(0), path.with_name(f"{path.name}.data")
    noise = rng.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    nodes, weights = [], []
    with data.open("wb") as file:
        for i in range(LAYERS):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=noise.shape)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", data.name), ("offset", file.tell()), ("length", noise.nbytes)):
                weight.external_data.add(key=key, value=str(value))
            np.roll(noise, i, 0).tofile(file)
            weights += [weight, onnx.numpy_helper.from_array(noise[i], f"b{i}")]
            nodes += [
                helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]),
                helper.make_node("MatMul", [f"x{i}", f"t{i}"], [f"p{i}"]),
                helper.make_node("Add", [f"p{i}", f"b{i}"], [f"x{i + 1}"]),
            ]
    first, last = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", WIDTH]) for i in (0, LAYERS))
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)
    return path
