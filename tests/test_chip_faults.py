"""Graphs that a runtime would get wrong without its target's limits and workarounds."""

import numpy as np
import pytest

from oracle.chips.runtimes import KINDS, Runtime
from oracle.runtime import Session

NEAREST = "int64[4] s = {1, 1, 5, 7}"
# The input's dims, the constants and the nodes.
GRAPHS = {
    "NaN that is not chosen": (
        "2, 2",
        "bool[2] keep = {1, 0}, float[2] sign = {1, -1}, float c = {3}",
        "a = Abs(x) b = Mul(a, sign) l = Log(b) y = Where(keep, l, c)",
    ),
    "slope on the last axis": ("3, 4, 4", "float[4] w = {1, 2, 3, 4}", "y = PRelu(x, w)"),
    "slope on an inner axis": ("2, 3, 2, 5", "float[2, 1] w = {2, 3}", "y = PRelu(x, w)"),
    "no axes": ("3, 2, 2", "int64[0] axes = {}", "y = ReduceSum(x, axes)"),
    "idle sum": ("3, 2", "int64[0] axes = {}", "s = ReduceSum<noop_with_empty_axes = 1>(x, axes) y = Neg(s)"),
    "three axes": ("2, 3, 4, 5", "", "y = ReduceMean<axes = [1, 2, 3]>(x)"),
    "all axes": ("2, 3, 4", "", "y = ReduceL2(x)"),
    "scalar": ("3, 4", "int64[2] axes = {0, 1}", "y = ReduceSum<keepdims = 0>(x, axes)"),
    "default strides": ("1, 3, 6, 6", "", "y = MaxPool<kernel_shape = [2, 2]>(x)"),
    "default mode": ("1, 1, 4, 6", NEAREST, "y = Resize(x, , , s)"),
    "aligned corners": (
        "1, 1, 4, 6",
        NEAREST,
        'y = Resize<coordinate_transformation_mode = "align_corners", nearest_mode = "floor">(x, , , s)',
    ),
    "constant before an input": ("1, 3, 2", "float[1, 1, 2] c = {5, 6}", "y = Concat<axis = 1>(c, x)"),
    "constant after an input": ("3, 2", "float[1, 2] c = {5, 6}", "y = Concat<axis = 0>(x, c)"),
    "constant between inputs": ("3, 2", "float[1, 2] c = {5, 6}", "y = Concat<axis = 0>(x, c, x)"),
    "distant logits": ("2, 5", "float c = {300}", "s = Mul(x, c) y = LogSoftmax(s)"),
    "remainder": ("2, 5", "float c = {1}", "y = Mod<fmod = 1>(x, c)"),
}


@pytest.fixture(scope="module", params=[name for name, kind in KINDS.items() if not kind.half])
def runtime(request):
    with Runtime(request.param) as running:
        yield running


@pytest.mark.parametrize("name", GRAPHS)
def test_the_runtime_gives_the_originals_results(runtime, name, daemon, saved, tmp_path):
    dims, constants, nodes = GRAPHS[name]
    source = saved(f"g (float[{dims}] x) => (y) {f'<{constants}>' * bool(constants)} {{ {nodes} }}", opset=17)
    inputs = [np.random.default_rng(0).standard_normal([int(dim) for dim in dims.split(",")], np.float32)]
    assert not daemon.post("convert", source, tmp_path / "model.onnx", target=runtime.kind.target)
    runtime.compare(runtime.run(tmp_path, inputs).outputs, Session(source).run(inputs))


@pytest.mark.parametrize("target", ["opencv", "mnn"])
def test_a_remainder_that_needs_float64_is_refused(target, daemon, saved, tmp_path):
    source = saved("g (float[5] x, float[5] z) => (y) { y = Mod<fmod = 1>(x, z) }", opset=17)
    assert "without Mod and float64" in daemon.post("convert", source, tmp_path / "model.onnx", target=target)
