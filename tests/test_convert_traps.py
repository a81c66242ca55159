"""Models that tempt `opdock convert` to assume more than the file promises."""

import numpy as np
import onnx
import pytest

from oracle import binary
from oracle.inference import parse
from oracle.runtime import Session

DECODER = """g (float[past] p, float["past + 1"] mask) => (int64[1] y) { a = Shape(p) b = Shape(mask) y = Sub(b, a) }"""


def ones(*shape):
    return np.ones(shape, np.float32)


def shape(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


@pytest.fixture
def convert(tmp_path):
    """Converts a model, compares it with the original on `feeds`, and checks that a second run changes nothing."""

    def run(model, *flags, feeds=None, status=0):
        model = parse(model) if isinstance(model, str) else model
        source, first, second = (tmp_path / f"{name}.onnx" for name in ("source", "first", "second"))
        onnx.save(model, source)
        done = binary.run("convert", source, "-o", first, *flags, status=status)
        if status:
            return done.stderr
        binary.run("convert", first, "-o", second)
        assert first.read_bytes() == second.read_bytes()
        result = onnx.load(first)
        if feeds:
            inputs = list(feeds.values())
            np.testing.assert_equal(Session(first).run_nested(inputs), Session(source).run_nested(inputs))
        return result

    return run


@pytest.mark.parametrize(
    ("flags", "declared"),
    [([], "past + 1"), (["--dim=past=2"], "past + 1"), (["--dim=past + 1=6"], 6), (["--dim=mask_dim0=6"], 6)],
)
def test_a_name_is_no_equation(convert, flags, declared):
    result = convert(DECODER, *flags, feeds={"p": ones(2), "mask": ones(6)})
    assert shape(result.graph.input[1]) == [declared]


def test_a_computed_dim_does_not_take_the_name_of_an_input_dim(convert):
    model = """g (float[n] x, float[1] k, float["n+1"] m) => (float[?] y, float[?] z) {
        c = Concat<axis = 0>(x, k) y = Neg(c) z = Neg(m) }"""
    result = convert(model, feeds={"x": ones(2), "k": ones(1), "m": ones(7)})
    assert [shape(info) for info in result.graph.value_info] == [[0]]


def test_a_derived_dim_of_an_export_follows_its_root(convert):
    model = parse('g (float["2*n+1"] x) => (int64[1] y) { y = Shape(x) }')
    model.producer_name = "opdock"
    assert shape(convert(model, "--dim=n=3", feeds={"x": ones(7)}).graph.input[0]) == [7]
    assert "make it 7" in convert(model, "--dim=n=3", "--dim=2*n+1=9", status=1)


def test_the_items_of_a_sequence_may_differ(convert):
    model = """g (seq(float[n]) s) => (float[?] y) <int64 i = {0}, int64 k = {1}> {
        a = SequenceAt(s, i) b = SequenceAt(s, k) q = Shape(b) y = Expand(a, q) }"""
    convert(model, feeds={"s": [ones(1), ones(5)]})


def test_a_fixed_dim_must_fit_a_default(convert):
    model = "g (float[n] x, float[n] w) => (float[n] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
    assert 'the input "w" cannot be 5' in convert(model, "--dim=n=5", status=1)
    convert(model, "--dim=n=2", feeds={"x": ones(2)})


@pytest.mark.parametrize("length", [0, 1])
def test_a_padded_pool_takes_a_short_axis(convert, length):
    model = """g (float[1,2,l] x) => (float[?,?,?] y) <int64[6] pads = {0, 0, 1, 0, 0, 1}> {
        p = Pad(x, pads) y = AveragePool<kernel_shape = [4], strides = [2]>(p) }"""
    convert(model, feeds={"x": ones(1, 2, length)})


def test_a_trained_weight_is_not_folded(convert):
    model = parse("g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { a = Neg(w) b = Mul(x, w) y = Add(a, b) }")
    training = model.training_info.add(algorithm=onnx.parser.parse_graph("t () => (float[2] v) { v = Add(w, w) }"))
    training.update_binding.add(key="w", value="v")
    result = convert(model)
    assert [node.input for node in result.graph.node] == [node.input for node in model.graph.node]
    assert result.graph.initializer == model.graph.initializer


def test_a_value_that_training_reads_is_not_lost(convert):
    model = parse("g (float[2] x) => (float[2] y) { a = Identity(x) y = Relu(a) }")
    model.training_info.add(algorithm=onnx.parser.parse_graph("t () => (float[2] v) { v = Add(a, y) }"))
    assert "training_info reads a" in convert(model, status=1)
    model.graph.output.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [2]))
    assert convert(model).training_info == model.training_info


def test_a_norm_that_divides_by_zero_stays(convert):
    model = """g (float[1,1,3] x) => (float[1,1,2] y) <float[1,1,2] w = {2, -1}, float[1] s = {1}, float[1] z = {0}> {
        c = Conv(x, w) y = BatchNormalization<epsilon = 0.0>(c, s, z, z, z) }"""
    assert len(convert(model, feeds={"x": ones(1, 1, 3)}).graph.node) == 2


def test_an_output_after_an_unknown_operator_gets_the_fixed_size(convert):
    model = parse("g (float[n] x) => (float[n,m] y) { a = x.Foo(x) y = Relu(a) }")
    assert shape(convert(model, "--dim=n=5").graph.output[0]) == [5, "m"]


def test_a_new_node_has_the_notes_of_the_root(convert):
    model = parse("""g (float[n,1] x) => (float[n,2] y) <float[1,2] w = {1, 2}, float[2] c = {3, 4}> {
        a = MatMul(x, w) y = Add(a, c) }""")
    model.graph.node[1].doc_string = "the head"
    model.graph.node[1].metadata_props.add(key="layer", value="head")
    (node,) = convert(model).graph.node
    assert (node.op_type, node.doc_string, node.metadata_props[0].value) == ("Gemm", "the head", "head")


def test_a_size_may_be_a_numpy_integer(client, tmp_path):
    result = client.convert(parse(DECODER), tmp_path / "out.onnx", dims={"past": np.int64(3)}, verify=True)
    assert shape(onnx.load(result.path).graph.input[0]) == [3]


@pytest.mark.parametrize("op", ["Mul", "Add"])
def test_a_norm_is_not_its_own_parameter(convert, op):
    nodes = f"n = LayerNormalization(x, w) y = {op}(n, n)"
    result = convert(f"g (float[2] x) => (float[2] y) <float[2] w = {{1, 1}}> {{ {nodes} }}", feeds={"x": ones(2)})
    assert [node.op_type for node in result.graph.node] == ["LayerNormalization", op]
