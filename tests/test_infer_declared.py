"""What `opdock infer` makes of the names and the shapes that a model declares."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from oracle.dims import check_dims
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


@pytest.mark.parametrize(
    ("nodes", "y", "z"),
    [
        ("y = NonZero(x)  z = NonZero(w)", "unk__0", "unk__1"),
        ("y = Identity(x)  z = Concat <axis=1> (x, x)", "B", "2*B"),
        ("y = NonZero(x)  z = Identity(w)", "unk__0", "B"),
        ("y = Concat <axis=1> (x, x)  z = Concat <axis=1> (w, x)", "dim", "dim"),
        ("y = NonZero(x)  z = Identity(y)", "dim", "dim"),
    ],
)
def test_one_name_stays_on_two_outputs_only_if_they_are_equal(nodes, y, z, inferred):
    result = inferred(f"g (int64[2,B] x, int64[2,B] w) => (int64[2,dim] y, int64[2,dim] z) {{ {nodes} }}")
    assert (result.dims("y"), result.dims("z")) == ([2, y], [2, z])


def test_one_name_does_not_make_two_counts_equal(inferred):
    result = inferred("""g (float[B] x, float[B] w) => (int64[] y) <int64[1,n] a, int64[1,n] b> {
        a = NonZero(x)  b = NonZero(w)  y = Concat <axis=1> (a, b) }""")
    assert result.dims("y") == [1, "unk__0+unk__1"]


def test_an_output_dim_that_is_wrong_only_at_size_one_is_replaced(inferred):
    result = inferred("""g (float[1,1,L] x) => (float[1,1,"L//2"] y) {
        y = MaxPool <kernel_shape=[2], strides=[2]> (x) }""")
    assert (result.dims("y"), result.stderr) == ([1, 1, "max(1,L//2)"], "")
    result.assert_holds(dict(L=1), dict(L=5))


def test_declared_shapes_bridge_an_operator_without_a_rule(inferred):
    result = inferred("""g (float[B,4] x) => (float[] y) <float[B,T,6] t> {
        t = x.Custom(x)  u = Concat <axis=1> (t, t)  y = Transpose(u) }""")
    assert result.dims("y") == [6, "2*T", "B"]


def test_a_declared_shape_may_come_some_nodes_after_an_operator_without_a_rule(inferred):
    result = inferred("""g (float[B,4] x) => (float[] y) <float[2,7] a> {
        r = x.Custom(x)  a = Relu(r)  b = Concat <axis=1> (a, a)  y = Transpose(b) }""")
    assert result.dims("y") == [14, 2]


def test_a_declared_dim_stays_where_a_missing_rule_leaves_it_open(inferred):
    result = inferred("g (float[B,4] x) => (float[B,5] y) <float[?,?] t> { t = x.Custom(x)  y = Relu(t) }")
    assert result.dims("y") == ["B", 5]


@pytest.mark.parametrize(
    ("k", "node", "given"),
    [
        ("int64[2] k", "t = Reshape(x, k)", [3, 4]),
        ("int64[N] k", "t = Reshape(x, k)", [3, 4]),
        ("int64[1] k", "t, i = TopK(x, k)", [5]),
        ("int64[4] k", "t = Pad(x, k)", [1, 0, 1, 0]),
        ("bool[N] k", "t = Compress <axis=1> (x, k)", [True, False]),
    ],
)
def test_a_declared_number_on_a_dim_that_depends_on_data_is_dropped(k, node, given, inferred):
    result = inferred(f"g (float[2,6] x, {k}) => (float[2,3] y) <float[2,3] t> {{ {node}  r = Relu(t)  y = Neg(r) }}")
    assert check_dims(result.path, [[np.ones((2, 6), np.float32), np.array(given)]]).wrong == []
    assert ": 0 of" in result.stdout


@pytest.mark.parametrize("x", ["x", "c"])
@pytest.mark.parametrize(
    "node", ["t, i = TopK({}, k)", "t = Expand({}, k)", "t = Slice({}, k, k)", "t = Unique <axis=0> ({})"]
)
def test_a_missing_rank_does_not_hide_that_a_dim_depends_on_data(x, node, inferred):
    nodes = f"c = x.Custom(x)  {node.format(x)}  r = Relu(t)  y = Size(r)"
    result = inferred(f"g (float[] x, int64[1] k) => (int64 y) <float[2,5] t, float[2,5] r> {{ {nodes} }}")
    assert (result.dims("t"), result.dims("r")) == (None, None)


def test_a_declared_shape_follows_a_missing_rank_and_a_constant(inferred):
    result = inferred("""g (float[] x) => (float[] y) <float[2,5] t, int64[1] k = {5}> {
        t, i = TopK(x, k)  y = Relu(t) }""")
    assert result.dims("y") == [2, 5]


def test_a_declared_rank_that_depends_on_a_size_is_dropped(inferred):
    result = inferred("g (float[B,4] x) => (int64 y) <float[4] t> { t = Squeeze(x)  r = Relu(t)  y = Size(r) }")
    assert (result.dims("t"), result.dims("r")) == (None, None)


@pytest.mark.parametrize("stale", ["float[1,S]", "float[S,B]", "float[B]", "int64[B,S]"])
def test_inference_wins_over_a_stale_shape(stale, inferred):
    result = inferred(f"g (float[B,S] x) => ({stale} y) <{stale} t> {{ t = Relu(x)  y = Relu(t) }}")
    assert result.dims("t") == result.dims("y") == ["B", "S"]
    assert result.model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    assert "2 stale" in result.stderr and '"t" is declared' in result.stderr


def test_a_conflict_that_rests_on_a_declared_shape_is_no_error(inferred):
    result = inferred("""g (float[B] x, float[1,3] z) => (float[] y) <float[1,7] a> {
        a = x.Custom(x)  y = Add(a, z) }""")
    assert (result.dims("a"), result.dims("y")) == (None, None)
    assert "stale" in result.stderr


def test_the_least_size_of_an_input_changes_no_name_and_no_declared_shape(inferred):
    result = inferred(
        """g (float[B,1,L] x, float[1,1,200] w, float["L + 1"] z) => (float["L + 1"] y) <float["min(L,200)"] head,
            int64[1] zero = {0}, int64[1] end = {200}> {
            c = Conv(x, w)  found = NonZero(c)  y = Relu(z)  head = Slice(z, zero, end) }"""
    )
    assert result.dims("y") == ["L + 1"]
    result.assert_holds({"B": 1, "L": 200, "L + 1": 201})
    assert result.stderr == ""


@pytest.mark.parametrize("op", ["NonZero", "x.Custom"])
def test_a_declared_shape_gives_no_input_a_least_size(op, inferred):
    result = inferred(f"""g (float[L] x) => (int64[] y)
        <int64[1,"L-50"] a, int64[1] zero = {{0}}, int64[1] end = {{20}}> {{
        head = Slice(x, zero, end)  a = {op}(x)  y = Neg(a) }}""")
    assert result.dims("head") == ["min(20,L)"]
