"""Reads the constants that `opdock convert` has folded a model into."""

import numpy as np
import onnx


def folded_outputs(graph: onnx.GraphProto) -> list[np.ndarray | None]:
    """Returns the value of each output, or None for one that a node still computes."""
    values = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]]
        elif node.op_type == "Constant" and node.attribute[0].name == "value":
            values[node.output[0]] = node.attribute[0].t
    return [onnx.numpy_helper.to_array(values[out.name]) if out.name in values else None for out in graph.output]


def same(got: np.ndarray, want: np.ndarray, rtol: float, atol: float) -> bool:
    """Compares floats within a tolerance, and all else exactly."""
    if got.dtype != want.dtype or got.shape != want.shape:
        return False
    if "float" not in got.dtype.name:
        return np.array_equal(got, want)
    with np.errstate(all="ignore"):
        return np.allclose(got.astype(np.float64), want.astype(np.float64), rtol=rtol, atol=atol, equal_nan=True)
