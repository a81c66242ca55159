"""Folded constants equal what ONNX Runtime computes, in every type and at the edges of its range."""

import itertools

import numpy as np
import onnx
import pytest

from oracle.folded import folded_outputs, same
from oracle.marks import slow_except
from oracle.runtime import Session, WouldNotRun

FLOATS = ["float32", "float64", "float16"]
INTS = ["int64", "int32", "int8", "uint8", "uint64"]
TYPES = [*FLOATS, *INTS, "bool"]
# Relative and absolute.
TOLERANCE = {"float16": (2e-3, 2e-3), "float64": (1e-6, 1e-7), "float32": (1e-5, 2e-6)}


@pytest.fixture
def fold(daemon, tmp_path):
    """Converts one node with constant inputs, and returns whether it folded, or None if ONNX Runtime cannot run it."""

    def check(op, *inputs, opset=21, outputs=1, run=True, **attributes):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        constants = [onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in zip(names, inputs, strict=True) if n]
        node = onnx.helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
        graph = onnx.helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=y) for y in node.output], constants)
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10)
        onnx.save(model, tmp_path / "in.onnx")
        try:
            expected = Session(tmp_path / "in.onnx").run([]) if run else []
        except WouldNotRun:
            return None
        assert daemon.post("convert", tmp_path / "in.onnx", tmp_path / "out.onnx") == ""
        results = folded_outputs(onnx.load(tmp_path / "out.onnx").graph)
        for got, want in zip(results, expected, strict=False):
            if got is not None:
                case = f"{op}-{opset} {attributes} of {inputs}"
                assert same(got, want, *TOLERANCE.get(got.dtype.name, (0, 0))), f"{case}: got {got}, want {want}"
        return all(got is not None for got in results)

    return check


def plain(kind, *dims, low=1):
    """Small numbers, for which nearly every operator is defined."""
    random = np.random.default_rng(0)
    if kind == "bool":
        return random.random(dims) < 0.5
    low = 1 if kind.startswith("u") else low
    return (random.random(dims) * (6 - low) + low).astype(kind)


def edges(kind):
    if kind == "bool":
        return np.array([False, True])
    if kind in FLOATS:
        return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -2.5, 1, -1, 3, 1000], kind)
    info = np.iinfo(kind)
    values = [info.min, info.max, info.max - 1, 2**53 + 1, -(2**53) - 1, 2**31 + 1, 0, 1, 2, 7, -1, -3]
    return np.array([v for v in values if info.min <= v <= info.max], kind)


def all_fold(verdicts):
    verdicts = [v for v in verdicts if v is not None]
    return verdicts and all(verdicts)


UNARY = """
Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
Tan Tanh ThresholdedRelu
"""


@pytest.mark.parametrize("op", slow_except(["Abs", "Clip", "Gelu", "IsInf", "Round", "Sign"], UNARY.split()))
def test_unary(fold, op):
    assert all_fold([fold(op, plain(kind, 150, low=-6)) for kind in (FLOATS if op == "Shrink" else TYPES)])
    for kind in TYPES:
        fold(op, edges(kind))  # few enough for facts to hold
        fold(op, np.tile(edges(kind), 70))


BINARY = """
Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow
PRelu Sub Sum Xor
"""


VARIANTS = {"Mod-fmod": {"fmod": 1}, "BitShift-left": {"direction": "LEFT"}, "BitShift-right": {"direction": "RIGHT"}}


@pytest.mark.parametrize(
    "name", slow_except(["Div", "Less", "Mod", "Mod-fmod", "Pow", "BitShift-right"], [*BINARY.split(), *VARIANTS])
)
def test_binary(fold, name):
    op, attributes = name.split("-")[0], VARIANTS.get(name, {})
    seconds = {kind: plain(kind, 20) if kind == "bool" else plain(kind, 20) // 3 + 1 for kind in TYPES}
    assert all_fold([fold(op, plain(kind, 9, 20, low=-4), b, **attributes) for kind, b in seconds.items()])
    for kind in TYPES:
        for b in edges(kind):
            if op in ("Div", "Mod") and kind in INTS and b in (0, -1):
                continue  # the processor traps
            if op == "Pow" and b == 1:
                continue  # the node goes without being folded
            fold(op, edges(kind), b, **attributes)
            fold(op, np.tile(edges(kind), 70), b, **attributes)
        if op in ("Pow", "Mod"):
            for b in edges(kind)[-3:]:
                fold(op, np.tile(edges(kind)[-4:], 40), np.full(160, b), **attributes)


@pytest.mark.parametrize("kind", TYPES)
def test_cast(fold, kind):
    for to in [*TYPES, "bfloat16"]:
        number = getattr(onnx.TensorProto, {"float32": "FLOAT", "float64": "DOUBLE"}.get(to, to.upper()))
        assert fold("Cast", plain(kind, 150), to=number)
        fold("Cast", edges(kind), to=number)
        fold("Cast", np.tile(edges(kind), 70), to=number)


REDUCTIONS = """
ArgMax ArgMin CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
ReduceSumSquare
"""


@pytest.mark.parametrize("op", slow_except(["ReduceMax", "ReduceSum"], REDUCTIONS.split()))
def test_reduction(fold, op):
    def reduce(x):
        if op.startswith("Arg"):
            return all_fold([fold(op, x, axis=-1, select_last_index=last) for last in (0, 1)]) or None
        return fold(op, x, np.array(-1 if op == "CumSum" else [-1]))

    assert all_fold(
        [reduce(plain(kind, 50, 3)) for kind in (FLOATS if op == "ReduceLogSumExp" else TYPES) if kind[-1] != "8"]
    )
    if op.startswith("Reduce"):
        assert fold(op, plain("float32", 4, 3, 5), opset=11, axes=[0, 2], keepdims=0)
        assert fold(op, plain("float32", 4, 5), noop_with_empty_axes=1)
    for kind in ["float32", "int64", "int32"]:
        for pair in itertools.combinations(edges(kind), 2):
            reduce(np.array(pair))
        reduce(np.tile(edges(kind)[-6:], 30))
        reduce(np.zeros((2, 0), kind))
    reduce(np.tile(np.array([[2**53 + 1, 2]]), (70, 1)))


X = plain("float32", 2, 3, 4, 6)
LARGE = 2**60 + plain("int64", 12, 15)
INDICES = np.array([[1, -1, 0], [3, 2, -4]])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Clip", [X], {"opset": 6, "min": 2.0}),
        ("Clip", [np.tile(edges("float32"), 3)], {"opset": 10}),
        ("Clip", [LARGE, np.int64(2**60 + 2), np.int64(2**60 + 4)], {}),
        ("Clip", [X, np.float32(4), np.float32(2)], {}),
        ("Compress", [LARGE, plain("bool", 150)], {}),
        ("CumSum", [LARGE // 16, np.int32(0)], {"exclusive": 1, "reverse": 1}),
        ("Einsum", [X, X[0]], {"equation": "...ij,...kj->...ik"}),
        ("Einsum", [plain("int64", 13, 13, 12), plain("int64", 15)], {"equation": "iij,k"}),
        ("EyeLike", [LARGE], {"k": -2}),
        ("GatherElements", [LARGE, np.tile(INDICES, (20, 4))], {}),
        ("GatherND", [X, INDICES.reshape(2, 3, 1) % 3], {"batch_dims": 1}),
        ("Gemm", [X[0, 0], X[0, 1], X[0, 0, 0]], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
        ("Hardmax", [X], {"opset": 11}),
        ("LayerNormalization", [X, X[0, 0], X[1, 1]], {"axis": -2}),
        ("LogSoftmax", [X], {"opset": 9, "axis": 2}),
        ("MatMul", [plain("int64", 3, 50, 4), plain("int64", 4)], {}),
        ("MatMul", [X[0, 0, :, 0], X], {}),
        ("NonZero", [plain("bool", 20, 30)], {}),
        ("NonZero", [np.zeros((20, 30), np.float32)], {}),
        ("OneHot", [np.tile(INDICES, 9), np.float32(3), np.array([-1, 5], np.float32)], {"axis": 0}),
        ("OneHot", [np.tile(INDICES, 9), np.int64(5), np.array([-1, 5])], {"opset": 9}),
        ("Pad", [X], {"opset": 2, "pads": [0, 1, -1, 2, 0, 0, 3, -2], "value": 1.5}),
        ("Pad", [LARGE, np.array([2, -3, -1, 4])], {"mode": "reflect"}),
        ("Pad", [LARGE, np.array([2, -3, -1, 4])], {"mode": "wrap"}),
        ("Pad", [LARGE, np.array([-3, 4]), None, np.array([-1])], {"mode": "edge"}),
        ("Pow", [plain("int64", 150), np.float32(0.5)], {}),
        ("Pow", [X, np.int64(-2)], {}),
        ("Range", [np.float32(0), np.float32(900), np.float32(0.1)], {}),
        ("Range", [np.int64(2**60), np.int64(2**60 - 2**20), np.int64(-(2**10))], {}),
        ("Reshape", [X], {"opset": 4, "shape": [0, -1]}),
        ("Scatter", [X[0, 0], INDICES[:, :2], X[1, 1, :2, :2]], {"opset": 9}),
        ("ScatterElements", [LARGE, INDICES % 2, INDICES], {"reduction": "add"}),
        ("ScatterND", [X, np.array([[1, -1], [0, 0]]), X[0, :2]], {}),
        ("ScatterND", [X, np.array([[1, 1], [1, 1]]), X[0, :2]], {"reduction": "mul"}),
        ("Slice", [X], {"opset": 1, "starts": [1, -2], "ends": [9, 3], "axes": [3, 1]}),
        ("Slice", [LARGE, np.array([-2]), np.array([-99]), np.array([1]), np.array([-1])], {}),
        ("Softmax", [X], {"opset": 1}),
        ("Split", [X], {"opset": 2, "axis": -1, "split": [1, 5], "outputs": 2}),
        ("Tile", [LARGE, np.array([2, 3])], {"opset": 6}),
        ("TopK", [LARGE, np.array([4])], {"axis": 0, "outputs": 2, "largest": 0}),
        ("TopK", [X], {"opset": 9, "k": 2, "outputs": 2}),
        ("Trilu", [plain("bool", 2, 30, 20), np.int64(-3)], {"upper": 0}),
        ("Unique", [LARGE], {"outputs": 4, "sorted": 0}),
        ("Upsample", [X], {"opset": 7, "scales": [1.0, 1.0, 1.5, 2.0], "mode": "linear"}),
        ("Where", [plain("bool", 15), LARGE, -LARGE], {}),
    ],
)
def test_case(fold, op, inputs, attributes):
    assert fold(op, *inputs, **attributes) is not False
    assert fold(op, *inputs, **attributes, run=False)


@pytest.mark.parametrize(
    "how",
    [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}]
    + [{"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")],
)
def test_resize(fold, how):
    for mode in ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]:
        options = how | {"coordinate_transformation_mode": mode}
        verdicts = [
            fold("Resize", X, None, None, np.array([2, 3, *s]), **options) for s in [(1, 9), (2, 6), (7, 3), (14, 22)]
        ]
        for scales in [(0.6, 1.1), (2, 2), (1.1, 1.1), (1, 2.7)]:
            verdicts.append(fold("Resize", X, None, np.array([1, 1, *scales], np.float32), **options))
        assert verdicts.count(True) >= 6  # a coordinate within rounding of a tie stays
    if how.get("mode") != "cubic":
        for scales in [(0.6, 0.7), (1.7, 2), (0.6, 1.7)]:
            assert fold("Resize", X, np.array([1, 1, *scales], np.float32), opset=10, mode=how.get("mode", "nearest"))


@pytest.mark.parametrize("count", [3, 300])
def test_what_is_undefined_random_or_quantized_stays(fold, count):
    ints, floats = np.arange(count), np.arange(count, dtype=np.float32)
    for op, inputs, attributes in [
        ("Div", [ints, ints], {}),
        ("Div", [ints + np.iinfo(np.int64).min, np.int64(-1)], {}),
        ("Mod", [ints, ints], {}),
        ("Pow", [ints, np.int64(-1)], {}),
        ("Cast", [floats * 200], {"to": onnx.TensorProto.UINT8}),
        ("Cast", [floats * np.nan], {"to": onnx.TensorProto.INT64}),
        ("Gather", [ints, ints + 1], {}),
        ("GatherElements", [ints, -ints - 2], {}),
        ("GatherND", [ints, ints[:, None] + 1], {}),
        ("ScatterElements", [ints, ints + 1, ints], {}),
        ("ScatterND", [ints, ints[:, None] // 2, ints], {}),
        ("RandomUniformLike", [floats], {}),
        ("Bernoulli", [floats / count], {}),
        ("QuantizeLinear", [floats, np.float32(2)], {}),
        ("DequantizeLinear", [ints.astype(np.int8), np.float32(2)], {}),
    ]:
        assert fold(op, *inputs, **attributes, run=False) is False, op


@pytest.mark.parametrize(("discarded", "folds"), [(0, True), (1, False)])
def test_an_undefined_element_may_be_discarded(daemon, saved, tmp_path, discarded, folds):
    source = saved(f"""g () => (int64[5,8] y) {{
        zero = Constant<value_float=0.0>()
        one = Constant<value_float=1.0>()
        count = Constant<value_float=40.0>()
        discarded = Constant<value_float={discarded}.0>()
        dims = Constant<value_ints=[8,5]>()
        x = Range(zero, count, one)
        log = Log(x)
        whole = Cast<to=7>(log)
        twice = Add(whole, whole)
        other = Cast<to=7>(x)
        isDiscarded = Equal(x, discarded)
        cond = Reshape(isDiscarded, dims)
        a = Reshape(other, dims)
        b = Reshape(twice, dims)
        chosen = Where(cond, a, b)
        y = Transpose(chosen)
    }}""")
    assert daemon.post("convert", source, tmp_path / "out.onnx") == ""
    assert (folded_outputs(onnx.load(tmp_path / "out.onnx").graph)[0] is not None) == folds
    assert np.array_equal(Session(tmp_path / "out.onnx").run([])[0], Session(source).run([])[0])
