"""The very dims that shape rules write, where a run cannot tell a plain expression from a tangled one."""

import onnx
import pytest

from oracle.daemon import Daemon
from oracle.inference import dims_in

DIM = "s = Shape(x)  d = Gather(s, one)"
RESHAPE = "rest = Constant<value_ints=[3]>()  t = Concat<axis=0>(guarded, rest)  y = Reshape(x, t)"
LOOP = "float[B,3] x, float[N] z"

# Inputs, nodes, and the dims of y or part of the error. A "?" is any fresh name.
ROWS = [
    ("float[B,S] x", "y = Slice(x, zero, end, one)", "B,S"),
    ("float[B,S] x", "y = Slice(x, one, end, one)", "B,max(0,S-1)"),
    ("float[B,S] x", "y = Slice(x, zero, two, one)", "B,min(2,S)"),
    ("float[B,S] x", "y = Slice(x, minus, start, one, minus)", "B,S"),
    ("float[B,S] x", f"{DIM}  n = Neg(d)  y = Slice(x, n, end, one)", "B,S"),
    ("float[B,S] x", "y = Slice(x, zero, end, one, zero)", "step on axis 1 is 0"),
    ("float[B,S,6] x", "t = Concat<axis=0>(zero, minus, two)  y = Reshape(x, t)", "B,3*S,2"),
    ("float[2,3] x", "t = Concat<axis=0>(two, two)  y = Reshape(x, t)", "cannot reshape [2,3] to [2,2]"),
    ("float[B,S] x, int64[1] k", "t = Concat<axis=0>(k, two)  y = Reshape(x, t)", "(B*S)//2,2"),
    ("float[6] x, float[N] z", "t = Shape(z)  y = Reshape(x, t)", "6"),
    ("float[3,S] x", f"{DIM}  m = Min(d, one)  a = Add(d, m)  guarded = Sub(a, one)  {RESHAPE}", "S,3"),
    ("float[3,S] x", f"{DIM}  e = Equal(d, zero)  c = Cast<to=7>(e)  guarded = Sub(d, c)  {RESHAPE}", "S,3"),
    ("float[3,S] x", f"{DIM}  e = Less(d, one)  c = Cast<to=7>(e)  guarded = Sub(d, c)  {RESHAPE}", "S,3"),
    (
        "float[B,1,L] x, float[1,1,5] w",
        "c = Conv(x, w)  s = Shape(c)  e = Equal(s, minus)  t = Where(e, one, s)  y = ConstantOfShape(t)",
        "B,1,L-4",
    ),
    ("float[B,1,L] x, float[1,1,5] w", "c = Conv(x, w)  y = Slice(c, zero, end, two)", "B,1,L-4"),
    ("float[B,1,L] x", "y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(x)", "B,1,(L+1)//2"),
    (
        "float[B,1,L] x",
        "p = MaxPool<kernel_shape=[2], strides=[2]>(x)  y = MaxPool<kernel_shape=[2], strides=[2]>(p)",
        "B,1,max(1,L//4)",
    ),
    ("float[H,W] x", 'k = Constant<value_floats=[0.5,0.7]>()  y = Resize(x, "", k)', "H//2,(7*W)//10"),
    ("float[B,S] x, float[1,2] w", "y = Gemm<transA=1>(w, x)", "2,S"),
    ("float[B,3] x, float[4,S] w", "y = MatMul(x, w)", "dims 3 and 4 must be equal"),
    ("float[B,S,4] x, float[4,N] w", 'y = Einsum<equation="...k,kn">(x, w)', "B,S,N"),
    ("float[B,S] x", "y = NonZero(x)", "2,?"),
    (
        LOOP,
        """n = Size(z)  y = Loop(n, "", x) <body = g (int64 i, bool c, v) => (k, w) {
            k = Identity(c)  w = Concat<axis=1>(v, x) }>""",
        "B,3*N+3",
    ),
    (
        LOOP,
        """n = Size(z)  y = Loop(n, "", x) <body = g (int64 i, bool c, v) => (k, w) {
            k = Identity(c)  w = Concat<axis=1>(v, v) }>""",
        "B,?",
    ),
]


@pytest.fixture(scope="module")
def daemon():
    with Daemon() as running:
        yield running


@pytest.mark.parametrize(("inputs", "nodes", "want"), ROWS, ids=[row[2] for row in ROWS])
def test_rule(inputs, nodes, want, daemon, tmp_path):
    numbers = {"zero": 0, "one": 1, "two": 2, "minus": -1, "end": 2**63 - 1, "start": -(2**63) + 1}
    constants = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in numbers.items())
    text = f'<ir_version: 8, opset_import: ["": 13]> g ({inputs}) => (y) <{constants}> {{ {nodes} }}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "in.onnx")
    error = daemon.infer(tmp_path / "in.onnx", tmp_path / "out.onnx")
    if " " in want:
        assert want in error
    else:
        assert not error
        dims = dims_in(onnx.load(tmp_path / "out.onnx").graph, "y")
        assert ",".join("?" if str(dim).startswith("unk") else str(dim) for dim in dims) == want
