"""`opdock convert` on each kind of graph that a file may hold."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from oracle.conversion import convert, nodes_of
from oracle.inference import dims_in, parse

POINTS = ({"N": 1}, {"N": 2}, {"N": 5})


@pytest.fixture
def converted(saved, tmp_path, daemon):
    """Converts what `saved` takes, with any fixed dims."""
    return lambda model, dims=None, **options: convert(saved(model, **options), tmp_path / "out.onnx", dims, daemon)


def function(text, opset=18):
    return f'<domain: "x", opset_import: ["": {opset}, "x": 1]> {text}'


# A graph, the operators that are left of it, and the options of `parse`.
GRAPHS = {
    "an output is an input": ("g (float[N] x) => (float[N] x, float[N] y) { y = Identity(x) }", "Identity"),
    "an output is listed twice": ("g (float[N] x) => (float[N] y, float[N] y) { a = Neg(x) y = Identity(a) }", "Neg"),
    "outputs are equal": (
        "g (float[N] x) => (float[N] y, float[N] z, float[N] w) { y = Neg(x) z = Neg(x) w = Identity(z) }",
        "Neg Identity Identity",
    ),
    "outputs are constants": (
        """g (float[N,3] x) => (float[2] w, float[2] c, float[2] d, int64 n) <float[2] w = {1, 2}> {
            c = Constant<value_floats = [1.0, 2.0]>() d = Add(w, c) s = Shape(x)
            one = Constant<value_int = 1>() n = Gather(s, one) }""",
        None,
    ),
    "an input is not read": ("g (float[N] x, int64[N] idle) => (float[N] y) { y = Neg(x) z = Abs(idle) }", "Neg"),
    "a constant branch holds another": (
        """g (float[N,3] x) => (float[N,3] y) <bool yes = {1}> {
            y = If(yes) <then_branch = t () => (float[N,3] a) {
                no = Not(yes)
                a = If(no) <then_branch = tt () => (float[N,3] b) { b = Abs(x) },
                            else_branch = te () => (float[N,3] b) <float[3] k = {1, 2, 3}> { b = Mul(x, k) }>
            }, else_branch = e () => (float[N,3] a) { a = Neg(x) }> }""",
        "Mul",
    ),
    "two branches use the same names": (
        """g (float[N] x) => (float[N] y) <bool yes = {1}> {
            p = If(yes) <then_branch = t () => (float[N] a) <float k = {2}> { [n] b = Mul(x, k) [m] a = Sin(b) },
                         else_branch = e () => (float[N] a) { a = Neg(x) }>
            q = If(yes) <then_branch = t () => (float[N] a) <float k = {3}> { [n] b = Mul(p, k) [m] a = Cos(b) },
                         else_branch = e () => (float[N] a) { a = Neg(x) }>
            s = ReduceSum<keepdims = 0>(q) c = Cast<to = 9>(s)
            y = If(c) <then_branch = t () => (float[N] a) <float k = {5}> { [n] b = Mul(q, k) a = Exp(b) },
                       else_branch = e () => (float[N] a) { a = Identity(q) }> }""",
        "Mul Sin Mul Cos ReduceSum Cast If Mul Exp Identity",
    ),
    "a branch gives constants and outer values": (
        """g (float[N] x, bool c) => (float[?] y, float[?] z) <float[2] w = {1, 2}> {
            n = Neg(x)
            y, z = If(c) <then_branch = t () => (float[2] a, float[2] b) { a = Neg(w) b = Neg(w) },
                          else_branch = e () => (float[N] a, float[N] b) { a = Neg(x) b = Identity(n) }> }""",
        None,
    ),
    "the branch that is not taken cannot run": (
        """g (float[N,3] x) => (float[N,3] y) <int64 one = {1}> {
            s = Shape(x) d = Gather(s, one) c = Equal(d, one) two = Constant<value_ints = [2]>() axes = Div(two, two)
            y = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, axes) },
                       else_branch = e () => (float[] a) { a = Neg(x) }> }""",
        "Neg",
    ),
    "a loop's carried value starts as a constant and grows": (
        """g (float[N] x) => (float[?] y, int64[3,1] sizes) <int64 trips = {3}, bool yes = {1}, float[1] start = {1}> {
            y, sizes = Loop(trips, yes, start) <
                body = b (int64 i, bool c, float[?] v) => (bool d, float[] w, int64[1] s) {
                d = Identity(c) w = Concat<axis = 0>(v, x) s = Shape(v) dead = Neg(x) }> }""",
        "Loop Identity Concat Shape",
    ),
    "a loop counts": (
        """g (float[N] x) => (int64 y, int64[3] all) <int64 trips = {3}, bool yes = {1}, int64 one = {1}> {
            y, all = Loop(trips, yes, one) <body = b (int64 i, bool c, int64 v) => (bool d, int64 w, int64 s) {
                d = Identity(c) w = Add(v, one) s = Mul(i, v) }> }""",
        None,
    ),
    "a scan": (
        """g (float[N,2] x) => (float[2] y, float[N,2] z) <float[2] zero = {0, 0}, float one = {1}> {
            y, z = Scan(zero, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] r) => (float[2] t, float[2] o) {
                m = Mul(r, one) t = Add(s, m) o = Add(s, r) }> }""",
        "Scan Add Identity",
    ),
    "nested functions with attributes and defaults": (
        "g (float[N] x) => (float[N] y) { a = x.Outer<slope = 0.5>(x) y = x.Outer(a) }"
        + function("Outer <slope: float = 0.25> (p) => (q) { r = x.Inner<a: float = @slope>(p) q = x.Inner(r) }")
        + function("Inner <a> (p) => (q) { r = LeakyRelu<alpha: float = @a>(p) q = Neg(r) }"),
        "LeakyRelu Neg " * 4,
    ),
    "a function's attribute is a constant in its branch": (
        "g (float[N] x, bool c) => (float[N] y) { a = x.F<k = 2.0>(x, c) y = x.F<k = 3.0>(a, c) }"
        + function(
            """F <k> (p, c) => (q) { q = If(c) <
                then_branch = t () => (float[] a) { w = Constant<value_float: float = @k>() a = Mul(p, w) },
                else_branch = e () => (float[] a) { w = Constant<value_float: float = @k>() a = Add(p, w) }> }"""
        ),
        "If Mul Add " * 2,
    ),
    "a function's inputs and outputs are left out": (
        'g (float[N] x) => (float[N] y) <float top = {1}> { a, b = x.F(x, "", top) y, c = x.F(a, top) }'
        + function("F (p, low, high) => (q, r) { q = Clip(p, low, high) r = Neg(p) }"),
        "Clip Clip",
    ),
    "a function is called on other ranks in a loop": (
        """g (float[N,2] x) => (float[N,2] y, int64[1] n) <int64 trips = {2}, bool yes = {1}, float[3] w = {1, 2, 3}> {
            u, n = x.F(w)
            y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[N,2] v) => (bool d, float[N,2] o) {
                d = Identity(c) o, s = x.F(v) }> }"""
        + function("F (p) => (q, s) { s = Shape(p) r = Neg(p) q = Reshape(r, s) }"),
        None,
    ),
    "sequences": (
        """g (float[N,4] x) => (seq(float[N,?]) parts, float[N,?] y, int64 n) <int64 two = {2}, int64 last = {-1}> {
            pieces = SplitToSequence<axis = 1>(x, two) more = SequenceInsert(pieces, x) parts = Identity(more)
            y = SequenceAt(pieces, last) n = SequenceLength(more) empty = SequenceEmpty() }""",
        None,
    ),
    "equal sequences are outputs before Identity takes them": (
        """g (float[N] x, bool c) => (seq(float[?]) s, seq(float[?]) y, seq(float[?]) z) {
            s = SequenceConstruct(x) y = SequenceConstruct(x)
            z = If(c) <then_branch = t () => (seq(float[?]) a) { a = SequenceConstruct(x) },
                       else_branch = e () => (seq(float[?]) a) { a = SequenceErase(s) }> }""",
        None,
        {"opset": 13},
    ),
    "equal optionals are outputs before Identity takes them": (
        "g (float[N] x) => (optional(float[?]) y, optional(float[?]) z) { y = Optional(x) z = Optional(x) }",
        "Optional Optional",
        {"opset": 15},
    ),
    "optionals": (
        """g (float[N] x) => (bool has, float[N] y) {
            o = Optional(x) p = Identity(o) has = OptionalHasElement(p) y = OptionalGetElement(p) }""",
        None,
    ),
    "strings": (
        """g (int64[N] i) => (string[N] y, string[2] z) <string[2] words = {"a", "é"}> {
            same = Identity(words) y = Gather(same, i) z = Constant<value_strings = ["b", "c"]>() }""",
        None,
    ),
    "quantize and dequantize stay around their operator": (
        """g (float[N,2] x) => (float[N,2] y)
            <float s = {0.25}, int8 z = {0}, int8[2,2] w = {1, 2, 3, 4}, float[2,2] f = {0.3, 1, 2, 3}> {
            q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, s, z) m = MatMul(d, v)
            r = QuantizeLinear(m, s, z) y = DequantizeLinear(r, s, z) }""",
        "QuantizeLinear DequantizeLinear DequantizeLinear MatMul QuantizeLinear DequantizeLinear",
    ),
    "quantized operators": (
        """g (float[N,2] x) => (float[N,2] y) <float s = {0.25}, uint8 z = {128}, uint8[2,2] w = {121, 132, 133, 124}> {
            q = QuantizeLinear(x, s, z) t = Transpose(w) m = QLinearMatMul(q, s, z, t, s, z, s, z)
            a = com.microsoft.QLinearAdd(m, s, z, q, s, z, s, z) y = DequantizeLinear(a, s, z) }""",
        "QuantizeLinear QLinearMatMul QLinearAdd DequantizeLinear",
    ),
    "IR version 3": (
        """g (float[N,1,2] x, float[1,1,1] w, float[1] s, float[1] b, int64[2] to) => (float[N,2] y)
            <float[1,1,1] w = {2}, float[1] s = {4}, float[1] b = {1}, int64[2] to = {-1, 2}> {
            p = Pad<pads = [0, 0, 0, 0, 0, 0]>(x) c = Conv(p, w) n = BatchNormalization(c, s, b, b, s)
            d = Dropout(n) y = Reshape(d, to) }""",
        "Conv Reshape",
        {"opset": 7, "ir": 3},
    ),
    "IR version 3 with a constant in a branch": (
        """g (float[N] x, bool c) => (float[N] y) { k = Constant<value = float[1] {2}>()
            y = If(c) <then_branch = t () => (float[N] a) { n = Neg(k) a = Mul(x, n) },
                       else_branch = e () => (float[N] a) { n = Abs(k) a = Add(x, n) }> }""",
        None,
        {"opset": 8, "ir": 3},
    ),
    "a stale shape of a value": (
        """g (float[N,3] x) => (float[?,?] y, int64[2] s) <float[1,3] a, int64[2] to = {1, -1}> {
            a = Neg(x) s = Shape(a) y = Reshape(a, to) }""",
        None,
    ),
    "a stale shape of an output": (
        """g (float[N,3] x) => (float[1,3] a, float[1,3] b, float[?,?] y) <int64[2] to = {1, -1}> {
            a = Neg(x) c = Abs(a) b = Identity(c) y = Reshape(b, to) }""",
        "Neg Abs Reshape",
    ),
    "a stale shape after a size that depends on data": (
        """g (float[N] x) => (int64[2] s) <int64[1,1] found> { found = NonZero(x) s = Shape(found) }""",
        "NonZero Shape",
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_results_are_the_same(converted, name):
    text, left, *options = GRAPHS[name]
    result = converted(text, **dict(*options))
    result.assert_same_at(*POINTS, *POINTS)
    assert left is None or result.ops() == left.split()
    assert not result.model.functions
    converted(text, {"N": 2}, **dict(*options)).assert_same_at({"N": 2}, {"N": 2}, {"N": 2})


def test_an_initializer_that_is_an_input_can_still_be_overridden(converted):
    import onnxruntime as ort

    result = converted("g (float[N] x, float k) => (float[N] y) <float k = {1}> { j = Abs(k) y = Mul(x, j) }")
    session, x = ort.InferenceSession(result.path), np.float32([1, 2])
    assert session.run(None, {"x": x})[0].tolist() == [1, 2]
    assert session.run(None, {"x": x, "k": np.array(-3, np.float32)})[0].tolist() == [3, 6]


def test_unknown_operators_stay_and_nothing_rests_on_their_declared_shapes(converted):
    result = converted(
        """g (float[N,3] x) => (float[?,?] y, int64[2] s) <float[2,3] a, float[2,3] r, int64[2] to = {2, 3}> {
            i = Identity(x) a = x.Mystery<mode = "é">(i) again = x.Mystery<mode = "é">(x) dead = x.Log(to)
            r = Reshape(a, to) y = Add(r, again) s = Shape(a) }"""
    )
    assert result.ops() == ["Mystery", "Mystery", "Log", "Reshape", "Add", "Shape"]
    assert result.model.graph.node[0].attribute == result.original.graph.node[1].attribute
    assert dims_in(result.model.graph, "a") == [2, 3]


def test_small_constants_are_merged_at_once_however_they_are_stored(saved, tmp_path):
    path = saved(
        """g (float[N,200] x) => (float[N,200] y) <int64[1] n = {200}, int64[2] m = {2, 100}> {
            a = ConstantOfShape<value = float[1] {3}>(n) b = ConstantOfShape<value = float[1] {3}>(m)
            c = Reshape(b, n) p = Mul(x, a) q = Sub(p, c) y = Div(q, w) }"""
    )
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(np.full(200, 3, np.float32), "w"))
    onnx.save(model, path, save_as_external_data=True, size_threshold=100)
    result = convert(path, tmp_path / "out.onnx")
    result.assert_same_at(*POINTS)
    assert len(result.model.graph.initializer) == 1


def test_random_operators_are_neither_folded_nor_merged(converted):
    text = """g () => (float[2] y) <float[2] w = {0.5, 0.5}, float p = {0.5}, bool yes = {1}> {
        a = RandomNormal<shape = [2]>() b = RandomNormal<shape = [2]>() c = Bernoulli(w) d = Bernoulli(w)
        e = Dropout(w, p, yes) f = Dropout(w, p, yes) y = Sum(a, b, c, d, e, f) }"""
    assert converted(text).ops() == ["RandomNormal"] * 2 + ["Bernoulli"] * 2 + ["Dropout"] * 2 + ["Sum"]


@pytest.mark.parametrize("opset", [1, 4, 6])
def test_opsets_that_broadcast_by_attribute(converted, opset):
    # ONNX Runtime has no such kernels. The operands line up at `axis`, and not at the end as they later do.
    result = converted(
        """g (float[N,2,2] x, float[2,2,1] w, float[2] b, float[2,2] m) => (float[N,2,2] y, float[2,2] z)
            <float[2,2,1] w = {1, 2, 3, 4}, float[2] b = {10, 20}, float[2,2] m = {1, 2, 3, 4}> {
            i = Identity(x) c = Conv(i, w) y = Add<broadcast = 1, axis = 1>(c, b)
            z = Add<broadcast = 1, axis = 0>(m, b) }""",
        opset=opset,
        ir=3,
    )
    assert result.ops()[:2] == ["Conv", "Add"]
    if result.ops()[2:] != ["Add"]:
        assert [[11, 12], [23, 24]] in [numpy_helper.to_array(t).tolist() for t in result.model.graph.initializer]


def test_what_survives_keeps_its_names_and_notes(converted):
    model = parse(
        """g (float[N,2] x) => (float[N,2] y) <float[2] scale = {2, 3}, float[2] a = {1, 2}> {
            [skip] same = Identity(x) [times] scaled = Mul(same, scale) [twice] b = Add(a, a)
            [plus] shifted = Sub(scaled, b) [last] out = Tanh(shifted) [end] y = Identity(out) }"""
    )
    model.producer_name, model.producer_version, model.doc_string, model.model_version = "tool", "2", "about", 7
    onnx.helper.set_model_props(model, {"z": "last", "labels": "é\nb"})
    model.graph.input[0].doc_string = model.graph.node[1].doc_string = model.graph.doc_string = "note"
    model.graph.node[1].metadata_props.add(key="source", value="net.py:3")
    graph = converted(model).model.graph
    assert [(n.name, *n.input, *n.output) for n in nodes_of(graph)] == [
        ("times", "x", "scale", "scaled"),
        ("plus", "scaled", "b", "shifted"),
        ("last", "shifted", "y"),
    ]
    assert graph.input[0].doc_string == graph.node[0].doc_string == graph.doc_string == "note"
    assert graph.node[0].metadata_props == model.graph.node[1].metadata_props


def test_fixed_dims_are_written_and_tables_fold_up_to_the_limit(converted):
    text = """g (float[N] x) => (float[N] y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(x) r = Range(zero, n, one) f = Cast<to = 1>(r) y = Add(x, f) }"""
    small = converted(text, {"N": 100_000})
    assert small.ops() == ["Add"] and dims_in(small.model.graph, "x") == dims_in(small.model.graph, "y") == [100_000]
    small.assert_same_at({"N": 100_000})
    large = converted(text, {"N": 10_000_000})
    assert "Range" in large.ops() and large.path.stat().st_size < 1000
