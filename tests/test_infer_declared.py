"""What `opdock infer` makes of the names and the shapes that a model declares."""

import pytest
from onnx import TensorProto, helper

from oracle.inference import parse


@pytest.mark.parametrize("blank", [None, -1, "?", "None", "-1"])
def test_unnamed_input_dims_get_names_of_their_own(blank, inferred):
    model = parse("g (float[1,1] x) => (float[] y) { y = Concat <axis=1> (x, x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, [blank, blank]))
    result = inferred(model)
    assert result.dims("x") == ["x_dim0", "x_dim1"]
    assert result.dims("y") == ["x_dim0", "2*x_dim1"]


@pytest.mark.parametrize("names", [("batch size", "größe"), ("in-0", "in-1"), ("past + seq", "seq"), ("unk__0", "a.b")])
def test_odd_input_names_are_kept(names, inferred):
    model = parse("g (float[1,1] x) => (float[] y) { z = NonZero(x)  d = Concat <axis=0> (x, x)  y = Transpose(x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, names))
    result = inferred(model)
    assert (result.dims("x"), result.dims("y")) == (list(names), list(names[::-1]))
    assert result.dims("z")[1] not in names


def test_output_names_are_kept(inferred):
    result = inferred("g (float[B,S] x) => (float[B,longer] y) { t = Concat <axis=1> (x, x)  y = Relu(t) }")
    assert (result.dims("t"), result.dims("y"), result.stderr) == (["B", "2*S"], ["B", "longer"], "")


def test_data_dependent_dims_are_equal_only_where_they_must_be(inferred):
    result = inferred("""g (float[B,S] x, float[B,S] w) => (int64[found,2] y, int64[] z) {
        a = NonZero(x)  b = NonZero(w)  y = Transpose(a)  z = Concat <axis=1> (b, b) }""")
    assert result.dims("a") == [2, "found"]
    assert result.dims("b") == [2, "unk__0"]
    assert result.dims("z") == [2, "2*unk__0"]


def test_one_name_on_two_outputs_does_not_spread(inferred):
    result = inferred("""g (float[B] x, float[B] w) => (int64[1,n] y, int64[1,n] z) {
        a = NonZero(x)  b = NonZero(w)  y = Identity(a)  z = Identity(b) }""")
    assert result.dims("a") != result.dims("b")
    assert result.dims("y") == result.dims("z") == [1, "n"]


def test_declared_shapes_bridge_an_operator_without_a_rule(inferred):
    result = inferred("""g (float[B,4] x) => (float[] y) <float[B,T,6] t> {
        t = x.Custom(x)  u = Concat <axis=1> (t, t)  y = Transpose(u) }""")
    assert result.dims("y") == [6, "2*T", "B"]


def test_a_declared_dim_reaches_the_rest_of_its_region(inferred):
    result = inferred("""g (float[B,4] x) => (int64[] y) <int64[2,7] a> {
        r = Relu(x)  a = NonZero(r)  b = Concat <axis=1> (a, a)  y = Transpose(b) }""")
    assert result.dims("y") == [14, 2]


@pytest.mark.parametrize("stale", ["float[1,S]", "float[S,B]", "float[B]", "int64[B,S]"])
def test_inference_wins_over_a_stale_shape(stale, inferred):
    result = inferred(f"g (float[B,S] x) => ({stale} y) <{stale} t> {{ t = Relu(x)  y = Relu(t) }}")
    assert result.dims("t") == result.dims("y") == ["B", "S"]
    assert result.model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    assert "2 stale" in result.stderr and '"t" is declared' in result.stderr


def test_a_conflict_that_rests_on_a_declared_shape_is_no_error(inferred):
    result = inferred("""g (float[B] x, int64[1,3] z) => (int64[] y) <int64[1,7] a> {
        a = NonZero(x)  y = Add(a, z) }""")
    assert result.dims("y") == [1, 3]
    assert "stale" in result.stderr
    result.assert_holds(dict(B=3), dict(B=1))


def test_the_least_size_of_an_input_changes_no_name_and_no_declared_shape(inferred):
    result = inferred(
        """g (float[B,1,L] x, float[1,1,200] w, float["L + 1"] z) => (float["L + 1"] y) <float["min(L,200)"] head,
            int64[1] zero = {0}, int64[1] end = {200}> {
            c = Conv(x, w)  found = NonZero(c)  y = Relu(z)  head = Slice(z, zero, end) }"""
    )
    assert result.dims("y") == ["L + 1"]
    result.assert_holds({"B": 1, "L": 200, "L + 1": 201})
    assert result.stderr == ""


def test_a_refuted_shape_gives_no_input_a_least_size(inferred):
    result = inferred("""g (float[L] x, int64[1,3] z) => (int64[] y)
        <int64[1,"L-50"] a, int64[1,7] b, int64[1] zero = {0}, int64[1] end = {20}> {
        head = Slice(x, zero, end)  a = NonZero(x)  b = NonZero(head)  y = Add(b, z) }""")
    assert result.dims("head") == ["min(20,L)"]
    assert "stale" in result.stderr
