"""Models that shape inference is known to get wrong."""

import numpy as np
import onnx
import pytest

from oracle.dims import check_dims

TRAPS = {
    "shape_start_end": (
        """(float[B,S,8] x) => (float[] y) <int64[2] tail = {2, 4}> {
            s = Shape <start=0, end=2> (x)  t = Concat <axis=0> (s, tail)  y = Reshape(x, t) }""",
        ["B", "S", 2, 4],
    ),
    "range_of_a_dim": (
        """(float[B,S] x) => (int64[] y) <int64 zero = {0}, int64 one = {1}> {
            s = Shape <start=1, end=2> (x)  n = Squeeze(s)  y = Range(zero, n, one) }""",
        ["S"],
    ),
    "axes_as_input": (
        "(float[B,S,5] x) => (float[] y) <int64[1] axes = {1}> { y = ReduceL2 <keepdims=0> (x, axes) }",
        ["B", 5],
    ),
    "negative_axes": (
        """(float[B,6,H,W] x) => (float[] y) <int64[2] axes = {-1, -2}, int64[2] to = {0, -1}> {
            m = ReduceMean(x, axes)  y = Reshape(m, to) }""",
        ["B", 6],
    ),
    "qlinear_add": (
        """(uint8[B,4] a, uint8[4] b) => (uint8[] y) <float s = {0.5}, uint8 z = {3}> {
            t = com.microsoft.QLinearAdd(a, s, z, b, s, z, s, z)  y = Identity(t) }""",
        ["B", 4],
    ),
    "computed_slice": (
        """(float[B,8,H,W] x) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}> {
            s = Shape(x)  c = Gather(s, one)  d = Add(c, one)  e = Div(d, two)  y = Slice(x, zero, e, one) }""",
        ["B", 4, "H", "W"],
    ),
    "computed_resize": (
        """(float[B,2,H,W] x) => (float[] y) <int64[4] by = {1, 1, 2, 2}> {
            s = Shape(x)  t = Mul(s, by)  y = Resize(x, , , t) }""",
        ["B", 2, "2*H", "2*W"],
    ),
    "ceil_mode": (
        "(float[B,2,10] x) => (float[] y) { y = MaxPool <kernel_shape=[1], strides=[2], ceil_mode=1> (x) }",
        ["B", 2, 5],
    ),
    "untyped_loop_body": (
        """(float[B,3] x, int64 n) => (float[] y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, v) => (d, w) { d = Identity(c)  w = Relu(v) }> }""",
        ["B", 3],
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_known_trap(name, inferred):
    text, want = TRAPS[name]
    result = inferred("g " + text, "--strict", opset=22)
    assert result.dims("y") == want
    assert result.stderr == ""
    result.assert_holds(dict(B=2, S=3, H=4, W=5), dict(B=1, S=7, H=3, W=2))


def test_a_rolled_axis_keeps_its_length(inferred):
    result = inferred("""g (float[S] x) => (float[] y) <int64[1] start = {0}, int64[1] cut = {-3}> {
        end = Shape(x)  a = Slice(x, cut, end)  b = Slice(x, start, cut)  y = Concat <axis=0> (a, b) }""")
    assert result.dims("y") == ["S"]
    result.assert_holds(dict(S=2), dict(S=7))


def test_reshape_to_the_limit_of_a_range(inferred):
    result = inferred("""g (float[S] x) => (int64[] y) <int64 zero = {0}, int64 one = {1}, int64[1] unit = {1}> {
        s = Shape(x)  n = Sub(s, unit)  limit = Squeeze(n)  r = Range(zero, limit, one)
        square = Einsum <equation="i,j->ij"> (r, r)  to = Concat <axis=0> (unit, n, n)  y = Reshape(square, to) }""")
    assert result.dims("y") == [1, "max(0,S-1)", "max(0,S-1)"]
    result.assert_holds(dict(S=2), dict(S=7))


def test_a_dim_that_broadcasts_stays_open(inferred):
    result = inferred("g (float[B,3] x, float[4,3] z) => (float[] y, float[] r) { y = Add(x, z)  r = Relu(x) }")
    assert [result.dims(name) for name in "xyr"] == [["B", 3], [4, 3], ["B", 3]]
    result.assert_holds(dict(B=1), dict(B=4))


def test_a_computed_size_may_be_minus_one(inferred):
    result = inferred(
        """g (float[S] x) => (float[] y)
            <int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1}, float v = {1}> {
            s = Shape(x)  d = Sub(s, two)  e = Equal(d, minus)  t = Where(e, one, d)  y = Expand(v, t) }"""
    )
    result.assert_holds({"S": 1}, {"S": 3}, {"S": 7})


def test_an_empty_cache(inferred):
    result = inferred(
        """g (float[B,2,S,4] x, float[B,2,P,4] past) => (float[] y) <int64[1] two = {2}, int64[2] rest = {-1, 4}> {
            batch = Shape <end=1> (x)  heads = Mul(batch, two)  t = Concat <axis=0> (heads, rest)
            old = Reshape(past, t)  new = Reshape(x, t)  y = Concat <axis=1> (old, new) }"""
    )
    assert result.dims("y") == ["2*B", "P+S", 4]
    result.assert_holds({"B": 2, "S": 3, "P": 0}, {"B": 2, "S": 1, "P": 3})


# The first element is B*S. Where S is 0, it copies B, and the -1 becomes 0.
FOLD = "b = Shape <end=1> (x)  s = Shape <start=1, end=2> (x)  n = Mul(b, s)  t = Concat <axis=0> (n, rest)"


@pytest.mark.parametrize(
    "use",
    [
        "y = ReduceSum <keepdims=0> (r, one)",
        "d = Shape <end=1> (r)  y = ConstantOfShape(d)",
        "w = Transpose(r)  y = MatMul(r, w)",
        "p = Constant <value_ints=[1,1,1,1]> ()  y = Pad(r, p)",
        """c = Constant <value=bool {1}> ()
           y = If(c) <then_branch = a () => (p) { p = ReduceSum(r, one) }, else_branch = b () => (q) { q = Neg(r) }>""",
    ],
)
def test_a_computed_zero_that_copies_a_dim_reaches_a_tensor_that_is_not_empty(use, inferred):
    result = inferred(
        f"""g (float[B,S,8] x) => (float[] y) <int64[1] one = {{1}}, int64[1] rest = {{-1}}> {{
            {FOLD}  r = Reshape(x, t)  {use} }}"""
    )
    assert result.dims("r") == ["B*S", 8]
    assert not any("unk" in str(dim) for dim in result.dims("y"))
    feeds = [[np.ones((b, s, 8), np.float32)] for b, s in ((2, 0), (1, 0), (2, 3))]
    assert check_dims(result.path, feeds).wrong == []


def test_a_pool_that_leaves_nothing_reaches_a_tensor_that_is_not_empty(inferred):
    result = inferred("""g (float[1,1,L] x) => (float[] y) {
        p = MaxPool <kernel_shape=[3], strides=[2]> (x)  y = Concat <axis=2> (p, x) }""")
    assert result.dims("p") == [1, 1, "max(1,(L+1)//2-1)"]
    assert check_dims(result.path, [[np.ones((1, 1, size), np.float32)] for size in range(1, 6)]).wrong == []


def test_dims_stay_plain_if_the_model_cannot_run_on_an_empty_input(inferred):
    result = inferred(
        f"""g (float[B,S,8] x, float[8,3] w) => (float[] y) <int64[1] rest = {{-1}}> {{
            {FOLD}  r = Reshape(x, t)  m = MatMul(r, w)  d = Shape(m)  y = ConstantOfShape(d) }}"""
    )
    assert result.dims("y") == ["B*S", 3]


def test_dims_stay_plain_if_the_copy_only_fits_an_empty_batch(inferred):
    result = inferred(
        """g (float[B,S,8] x) => (float[] y) { f = Flatten <axis=2> (x)  s = Shape(x)  y = Reshape(f, s) }"""
    )
    assert result.dims("y") == ["B", "S", 8]


def test_a_model_that_runs_only_on_an_empty_input(inferred):
    assert inferred("g (float[0,3] x, float[B,S] z) => (float[] y) { s = Shape(z)  y = Reshape(x, s) }").dims("y")


def test_dims_stay_plain_in_a_branch_that_cannot_run_on_an_empty_input(inferred):
    result = inferred(
        f"""g (float[B,S,8] x, float[8,3] w, bool c) => (float[] y) <int64[1] rest = {{-1}}> {{
            {FOLD}  r = Reshape(x, t)
            y = If(c) <then_branch = a () => (p) {{ p = MatMul(r, w) }},
                       else_branch = b () => (q) {{ q = MatMul(r, w) }}>
        }}"""
    )
    assert (result.dims("y"), result.stderr) == (["B*S", 3], "")


def test_an_initializer_that_is_an_input_can_be_overridden(inferred):
    text = "g (float[B,6] x, int64[2] to) => (float[] y) <int64[2] to = {-1, 3}> { y = Reshape(x, to) }"
    assert inferred(text, ir=3, opset=8).dims("y") == ["2*B", 3]
    result = inferred(text, ir=4, opset=9)
    assert all(isinstance(d, str) and "unk__" in d for d in result.dims("y"))
    assert "listed as inputs too: to" in result.stderr
    assert inferred("g (float[B,2] x, float[2] b) => (float[] y) <float[2] b = {1, 2}> { y = Add(x, b) }").stderr == ""


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool <kernel_shape=[1], strides=[2], ceil_mode=1> (x)",
        "AveragePool <kernel_shape=[3], strides=[3], pads=[0,2], ceil_mode=1> (x)",
        "Resize(x, , scales)",
        "Slice(x, last, end, last, last)",
    ],
)
def test_no_number_is_written_where_onnx_and_its_runtime_differ(node, inferred):
    size = 9 if node.startswith("Average") else 10
    result = inferred(f"""g (float[B,2,{size}] x) => (float[B,?] y)
        <float[3] scales = {{1, 1, 1.4}}, int64[1] last = {{-1}}, int64[1] end = {{2147483647}}> {{
        t = {node}  y = Flatten(t) }}""")
    assert result.dims("t") == ["B", 2, "unk__0"]
    onnx.checker.check_model(result.model, full_check=True)
    result.assert_holds(dict(B=2))


@pytest.mark.parametrize("rate", [2, 3, 4])
def test_a_crop_that_may_be_zero_and_then_ends_at_the_largest_int32(rate, inferred):
    result = inferred(f"""g (float[L] x) => (float[] y)
        <int64[1] zero = {{0}}, int64[1] rate = {{{rate}}}, int64[1] end = {{2147483647}}> {{
        s = Shape(x)  r = Mod(s, rate)  gap = Sub(rate, r)  crop = Mod(gap, rate)
        pads = Concat <axis=0> (zero, crop)  padded = Pad(x, pads)
        none = Equal(crop, zero)  some = Not(none)  a = Cast <to=7> (some)  b = Neg(a)  c = Mul(crop, b)
        d = Cast <to=7> (none)  e = Mul(end, d)  stop = Add(c, e)  y = Slice(padded, zero, stop) }}""")
    assert result.dims("y") == ["L"]
    result.assert_holds(*(dict(L=size) for size in range(1, 6)))


@pytest.mark.parametrize(
    ("node", "opset", "want"),
    [
        ("Add <broadcast=1, axis=1> (x, b)", 6, ["N", 3, "W"]),
        ("PRelu(x, b)", 6, ["N", 3, "W"]),
        ("Reshape <shape=[0,-1]> (x)", 4, ["N", "3*W"]),
        ("Pad <paddings=[0,1,2,0,3,4]> (x)", 1, ["N", 7, "W+6"]),
        ('Cast <to="INT32"> (x)', 1, ["N", 3, "W"]),
        ("Concat(x, x)", 1, ["N", 6, "W"]),
        ("Tile(x, two, one)", 1, ["N", 6, "W"]),
        ("Split(x)", 1, ["N", 3, "W"]),
        ("Split <axis=1> (x, three)", 1, ["N", 3, "W"]),
        ("Upsample <height_scale=2.0, width_scale=3.0> (image)", 1, ["N", 3, "2*W", 6]),
    ],
)
def test_forms_from_before_opset_7(node, opset, want, inferred):
    text = f"""g (float[N,3,W] x, float[3] b, float[N,3,W,2] image) => (y)
        <float one = {{1}}, float two = {{2}}, float[1] three = {{3}}> {{ y = {node} }}"""
    assert inferred(text, opset=opset, ir=3).dims("y") == want
