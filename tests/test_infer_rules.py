"""The very dims that shape rules write, where a run cannot tell a plain expression from a tangled one."""

import onnx
import pytest

from oracle.inference import dims_in

DIM = "s = Shape(x)  d = Gather(s, one)"
RESHAPE = "rest = Constant<value_ints=[3]>()  t = Concat<axis=0>(guarded, rest)  y = Reshape(x, t)"
# Below opset 12 there is no Min of integers.
GUARD = "l = Less(g, one)  m = Where(l, g, one)  a = Add(g, m)  guarded = Sub(a, one)"
FLOAT = f"{DIM}  f = Cast<to=1>(d)  low = Cast<to=1>(one)  high = Cast<to=1>(two)"
SIZED = "k = Cast<to=7>(g)  y = ConstantOfShape(k)"
POOL = "MaxPool<kernel_shape=[2], strides=[2]>"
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
    (
        LOOP,
        """n = Size(z)  s = Shape(x)  t = Loop(n, "", s) <body = g (int64 i, bool c, v) => (k, w) {
            k = Identity(c)  w = Identity(v) }>  y = ConstantOfShape(t)""",
        "B,3",
    ),
    (
        LOOP,
        """n = Size(z)  s = Shape(x)  t = Loop(n, "", s) <body = g (int64 i, bool c, v) => (k, w) {
            k = Identity(c)  w = Add(v, one) }>  y = ConstantOfShape(t)""",
        "?,?",
    ),
    ("float[3,S] x", f"{DIM}  g = Identity(d)  {GUARD}  {RESHAPE}", "S,3"),
    # Where the guard gives -1, the dim is what x leaves.
    ("float[N] x, float[3,S] z", f"s = Shape(z)  d = Gather(s, one)  g = Div(d, two)  {GUARD}  {RESHAPE}", "N//3,3"),
    (
        "float[S] z",
        f"d = Shape(z)  g = Mod(d, two)  k = Concat<axis=0>(rest, g)  x = ConstantOfShape(k)  {GUARD}  {RESHAPE}",
        "S-2*(S//2),3",
    ),
    ("float[B,S] x", f"{DIM}  c = GreaterOrEqual(d, two)  g = Where(c, d, two)  {SIZED}", "max(2,S)"),
    ("float[B,S] x", f"{FLOAT}  c = Less(f, high)  g = Where(c, f, high)  {SIZED}", "min(2,S)"),
    ("float[B,S] x", f"{FLOAT}  g = Clip(f, low, high)  {SIZED}", "min(2,max(1,S))"),
    ("float[B,S] x", f"{FLOAT}  n = Neg(f)  g = Abs(n)  {SIZED}", "S"),
    ("float[B,S] x", f"s = Shape(x)  f = Cast<to=1>(s)  g = ReduceProd(f)  {SIZED}", "B*S"),
    ("float[B,S] x", f"{DIM}  o = ConstantOfShape<value=float[1]{{1}}>(d)  y = NonZero(o)", "1,S"),
    ("float[B,S] x", f"{DIM}  o = Expand(two, d)  c = Cast<to=9>(o)  y = NonZero(c)", "1,S"),
    ("float[B,S] x", f"{DIM}  o = ConstantOfShape(d)  y = NonZero(o)", "1,?"),
    ("float[B,S] x", f"{DIM}  o = ConstantOfShape<value=float[1]{{0.5}}>(d)  c = Cast<to=7>(o)  y = NonZero(c)", "1,?"),
    ("float[B,S] x, float[1] k", f'{FLOAT}  t = Concat<axis=0>(low, k)  y = Resize(x, "", t)', "B,?"),
    (
        "float[B,S] x, float[0] none",
        f"{DIM}  g = Sub(d, two)  t = Concat<axis=0>(g, zero)  e = Unsqueeze(none, zero)"
        "  r = Reshape(e, t)  y = Slice(x, zero, two, one)",
        "B,min(2,S)",
    ),
    ("float[S] x", "a = Slice(x, zero, end, zero, two)  z = Slice(a, minus, end)  y = Div(a, z)", "(S+1)//2"),
    ("float[C,P] past, float[B,S] x", "y = Concat<axis=1>(past, x)", "B,P+S"),
    (
        "float[B,P] p, float[B,S] x",
        f"{DIM}  n = Neg(d)  c = Concat<axis=1>(p, x)  y = Slice(c, n, end, one)",
        "B,-P*min(1,S)+P+S",
    ),
    ("float[S] x", "s = Shape(x)  m = Mod(s, two)  p = Concat<axis=0>(zero, m)  y = Pad(x, p)", "2*((S+1)//2)"),
    (
        "float[B,1,L] x, float[1,1,3] w",
        f"p = {POOL}(x)  c = Conv<pads=[1,1], strides=[2]>(p, w)  y = {POOL}(c)",
        "B,1,max(1,(L+2)//8)",
    ),
    ("float[B,1,L] x, float[1,1,3] w", f"p = {POOL}(x)  y = Conv(p, w)", "B,1,L//2-2"),
    (
        "float[B,1,L] x, float[1,1,5] w, float[99] table",
        "c = Conv(x, w)  s = Shape(c)  d = Gather(s, two)  t = Slice(table, zero, d)  y = Add(c, t)",
        "B,1,L-4",
    ),
    (
        # The first round ends at Round, which is another plugin's. Only the second shows the least size of M.
        "float[B,1,L] x, float[B,1,M] z, float[1,1,5] w",
        "c = Conv(x, w)  s = Shape(c)  d = Gather(s, two)  t = Slice(x, zero, d, two)  "
        "r = Round(z)  e = Conv(r, w)  u = Shape(e)  f = Gather(u, two)  y = Slice(z, zero, f, two)",
        "B,1,M-4",
    ),
]


@pytest.mark.parametrize(("inputs", "nodes", "want"), ROWS, ids=[row[2] for row in ROWS])
def test_rule(inputs, nodes, want, daemon, saved, tmp_path):
    numbers = {"zero": 0, "one": 1, "two": 2, "minus": -1, "end": 2**63 - 1, "start": -(2**63) + 1}
    constants = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in numbers.items())
    source = saved(f"g ({inputs}) => (y) <{constants}> {{ {nodes} }}", opset=13, ir=8)
    error = daemon.infer(source, tmp_path / "out.onnx")
    if " " in want:
        assert want in error
    else:
        assert not error
        dims = dims_in(onnx.load(tmp_path / "out.onnx").graph, "y")
        assert ",".join("?" if str(dim).startswith("unk") else str(dim) for dim in dims) == want
