"""What `opdock infer` writes: known traps, names, declared shapes, control flow, functions and flags."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from oracle.dims import check_dims
from oracle.inference import dims_in, infer, run
from oracle.runtime import Session


def parse(text, opset=18, ir=10):
    return onnx.parser.parse_model(
        f'<ir_version: {ir}, opset_import: ["": {opset}, "com.microsoft": 1, "x": 1]> {text}'
    )


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        onnx.save(parse(model, **options) if isinstance(model, str) else model, tmp_path / "in.onnx")
        return tmp_path / "in.onnx"

    return save


@pytest.fixture
def inferred(saved, tmp_path):
    return lambda model, *flags, **options: infer(saved(model, **options), tmp_path / "out.onnx", *flags)


def assert_holds(result, *sizes):
    """Runs the model on ones, with the given sizes for the named dims."""

    def ones(value, named):
        dims = [named.get(d, d) for d in result.dims(value.name)]
        return np.ones(dims, helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))

    feeds = [[ones(value, named) for value in result.model.graph.input] for named in sizes]
    assert check_dims(result.path, feeds).wrong == []
    for inputs in feeds:
        Session(result.path).run(inputs)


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
    result = inferred("g " + text, "--strict", opset=17 if name == "ceil_mode" else 18)
    assert result.dims("y") == want
    assert result.stderr == ""
    assert_holds(result, dict(B=2, S=3, H=4, W=5), dict(B=1, S=7, H=3, W=2))


def test_a_rolled_axis_keeps_its_length(inferred):
    result = inferred("""g (float[S] x) => (float[] y) <int64[1] start = {0}, int64[1] cut = {-3}> {
        end = Shape(x)  a = Slice(x, cut, end)  b = Slice(x, start, cut)  y = Concat <axis=0> (a, b) }""")
    assert result.dims("y") == ["S"]
    assert_holds(result, dict(S=2), dict(S=7))


def test_reshape_to_the_limit_of_a_range(inferred):
    result = inferred("""g (float[S] x) => (int64[] y) <int64 zero = {0}, int64 one = {1}, int64[1] lead = {1}> {
        s = Shape(x)  n = Sub(s, lead)  limit = Squeeze(n)  r = Range(zero, limit, one)
        square = Einsum <equation="i,j->ij"> (r, r)  to = Concat <axis=0> (lead, n, n)  y = Reshape(square, to) }""")
    assert result.dims("y") == [1, "max(0,S-1)", "max(0,S-1)"]
    assert_holds(result, dict(S=2), dict(S=7))


def test_a_dim_that_broadcasts_stays_open(inferred):
    result = inferred("g (float[B,3] x, float[4,3] z) => (float[] y, float[] r) { y = Add(x, z)  r = Relu(x) }")
    assert [result.dims(name) for name in "xyr"] == [["B", 3], [4, 3], ["B", 3]]
    assert_holds(result, dict(B=1), dict(B=4))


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
    assert_holds(result, dict(B=3), dict(B=1))


def test_a_conflict_names_the_node_and_both_shapes(saved, tmp_path):
    source = saved("g (float[B,3] x, float[B,4] z) => (float[] y) { r = Relu(x)  [join] y = Add(r, z) }")
    stderr = run(source, "-o", tmp_path / "out.onnx", status=1).stderr
    assert all(part in stderr for part in ('"join" (Add)', "f32[B,3]", "f32[B,4]"))
    assert not (tmp_path / "out.onnx").exists()


UNRULED = """g (float[B,4] x) => (float[] y, float[] z) {
    a = x.Custom(x)  b = Relu(a)  y = Relu(b)  z = Transpose(x) }"""


def test_an_operator_without_a_rule_is_named_and_the_rest_is_inferred(inferred):
    result = inferred(UNRULED)
    assert (result.dims("y"), result.dims("z")) == (None, [4, "B"])
    assert "x::Custom (1 node), which left 3 values unknown" in result.stderr


def test_strict_fails_without_a_rule(saved):
    assert "x::Custom" in run(saved(UNRULED), "--strict", status=1).stderr


def test_table_and_json(saved):
    source = saved(UNRULED)
    table = run(source).stdout
    assert all(
        part in table for part in ("Inputs", "f32[B,4]", "Outputs", "f32[4,B]", "Unknown", "1 of 4 values exact")
    )
    reply = json.loads(run(source, "--json").stdout)
    assert [value["shape"] for value in reply["outputs"]] == [None, [4, "B"]]
    assert [value["name"] for value in reply["unknown"]] == ["a", "b", "y"]
    assert reply["missing_rules"] == [{"op": "x::Custom", "nodes": 1, "values": 3}]


def test_names_cannot_drive_the_terminal(saved):
    model = parse(UNRULED)
    model.graph.node[0].op_type = model.graph.node[3].output[0] = model.graph.output[1].name = "\x1b[2J"
    done = run(saved(model))
    assert "\x1b" not in done.stdout + done.stderr


def test_an_initializer_that_is_an_input_can_be_overridden(inferred):
    text = "g (float[B,6] x, int64[2] to) => (float[] y) <int64[2] to = {-1, 3}> { y = Reshape(x, to) }"
    assert inferred(text, ir=3, opset=8).dims("y") == ["2*B", 3]
    assert all(isinstance(d, str) and "unk__" in d for d in inferred(text, ir=4, opset=9).dims("y"))


def test_unsorted_graph_with_outer_scope(inferred):
    result = inferred("""g (float[B,3] x, bool c) => (float[] y) {
        y = Relu(i)
        i = If(c) <then_branch = a () => (p) { p = Relu(t) }, else_branch = b () => (q) { q = Neg(t) }>
        t = Transpose(x) }""")
    assert result.dims("y") == [3, "B"]
    assert [node.op_type for node in result.model.graph.node] == ["Relu", "If", "Transpose"]
    assert dims_in(result.model.graph.node[1].attribute[0].g, "p") == [3, "B"]


def test_branches_that_differ(inferred):
    result = inferred("""g (float[B,3] x, bool c) => (float[] y) { y = If(c) <
        then_branch = a () => (p) { p = Relu(x) }, else_branch = b () => (q) { q = Concat <axis=1> (x, x) }> }""")
    assert result.dims("y") == ["B", "unk__0"]


def test_a_conflict_in_a_branch_does_not_fail_the_model(inferred):
    result = inferred("""g (float[B,3] x, float[B,4] z, bool c) => (float[] y) { y = If(c) <
        then_branch = a () => (float[] p) { p = Relu(x) }, else_branch = b () => (float[] q) { q = Add(x, z) }> }""")
    assert "fails if it runs" in result.stderr


def test_a_branch_that_is_never_taken_is_silent(inferred):
    result = inferred("""g (float[B,3] x) => (float[] y) <int64[1] one = {1}> {
        s = Shape <start=1> (x)  c = Equal(s, one)
        y = If(c) <then_branch = a () => (p) { p = Squeeze(x, one) }, else_branch = b () => (q) { q = Relu(x) }> }""")
    assert (result.dims("y"), result.stderr) == (["B", 3], "")


def test_a_growing_loop_value_overrules_the_traced_body(inferred):
    result = inferred("""g (float[B,3] x) => (float[] y, float[] all) <int64 n = {3}> {
        y, all = Loop(n, , x) <body = b (int64 i, bool c, float[B,3] v) => (bool d, float[B,6] w, float[] each) {
            d = Identity(c)  w = Concat <axis=1> (v, x)  each = Relu(x) }> }""")
    body = result.model.graph.node[0].attribute[0].g
    assert isinstance(dims_in(body, "v")[1], str) and isinstance(dims_in(body, "w")[1], str)
    assert result.dims("y")[0] == "B"
    assert_holds(result, dict(B=2), dict(B=5))


def test_a_dim_made_in_a_body_is_not_shared_by_a_sequence(inferred):
    result = inferred("""g (seq(float[?]) xs) => (ys) {
        ys = SequenceMap(xs) <body = b (v) => (w) { w = NonZero(v) }> }""")
    dims = result.model.graph.output[0].type.sequence_type.elem_type.tensor_type.shape.dim
    assert [d.WhichOneof("value") for d in dims] == ["dim_value", None]


def test_scan(inferred):
    result = inferred("""g (float[B,3] h, float[S,B,3] xs) => (float[] last, float[] all) {
        last, all = Scan(h, xs) <num_scan_inputs=1, body = b (s, x) => (t, o) { t = Add(s, x)  o = Transpose(t) }> }""")
    assert (result.dims("last"), result.dims("all")) == (["B", 3], ["S", 3, "B"])


def test_sequences_and_optionals(inferred):
    result = inferred("""g (float[B,3] x, optional(float[B,5]) o) => (float[] y, float[] z) {
        s = SequenceConstruct(x, x)  y = ConcatFromSequence <axis=0> (s)  z = OptionalGetElement(o) }""")
    assert (result.dims("y"), result.dims("z")) == (["2*B", 3], ["B", 5])


def nested_loops(depth, innermost):
    body = f"w{depth} = {innermost.format(v=f'v{depth}')}"
    for k in range(depth, 0, -1):
        body = f"""w{k - 1} = Loop(n, , v{k - 1}) <body = b{k} (int64 i{k}, bool c{k}, v{k}) => (d{k}, w{k}) {{
            d{k} = Identity(c{k})  {body} }}>"""
    return f"g (float[B,3] v0, int64 n) => (float[] w0) {{ {body} }}"


def test_nested_loops_stay_exact(inferred):
    assert inferred(nested_loops(20, "Relu({v})")).dims("w0") == ["B", 3]


def test_nested_loops_that_grow_end(inferred):
    dims = inferred(nested_loops(14, "Concat <axis=1> ({v}, {v})")).dims("w0")
    assert dims is None or dims[1] != 3


FUNCTIONS = """
    <domain: "x", opset_import: ["": 11]>
    Join <axis: int = 0> (a, b) => (c) { j = Concat <axis: int = @axis> (a, b)  c = Unsqueeze <axes=[0]> (j) }
    <domain: "x", opset_import: ["": 18, "x": 1]>
    Twice <along> (a) => (c) { c = x.Join <axis: int = @along> (a, a) }
    <domain: "x", opset_import: ["": 18]>
    Find (a, low) => (c) { k = Clip(a, low)  c = NonZero(k) }
"""


def test_functions_with_attributes_defaults_and_opsets_of_their_own(inferred):
    graph = """g (float[B,3] x) => (float[] y, float[] z) {
        y = x.Twice <along=1> (x)  z = x.Twice(x)  p = x.Find(x)  q = x.Find(x) }"""
    result = inferred(graph + FUNCTIONS, "--strict")
    assert (result.dims("y"), result.dims("z")) == ([1, "B", 6], [1, "2*B", 3])
    assert (result.dims("p"), result.dims("q")) == ([2, "unk__0"], [2, "unk__1"])


def test_function_overloads(inferred):
    model = parse("""g (float[B,3] x) => (float[] y, float[] z) { y = x.F(x)  z = x.F(x) }
        <domain: "x", opset_import: ["": 18]> F (a) => (c) { c = Relu(a) }
        <domain: "x", opset_import: ["": 18]> F (a) => (c) { c = Transpose(a) }""")
    model.functions[1].overload = model.graph.node[1].overload = "t"
    result = inferred(model)
    assert (result.dims("y"), result.dims("z")) == (["B", 3], [3, "B"])


def test_a_conflict_in_a_function_names_the_call(saved):
    source = saved("g (float[2,3] x, float[2,4] z) => (float[] y) { [call] y = x.Join(x, z) }" + FUNCTIONS)
    assert '"call" (x::Join)' in run(source, status=1).stderr


def nested_calls(depth, body):
    head = '<domain: "x", opset_import: ["": 18, "x": 1]>'
    chain = "".join(f"{head} F{k} (a) => (c) {{ {body.format(f=f'x.F{k + 1}')} }}" for k in range(depth))
    return f"g (float[B] x) => (float[] y) {{ y = x.F0(x) }} {chain} {head} F{depth} (a) => (c) {{ c = Relu(a) }}"


def test_calls_up_to_the_limits(inferred, saved):
    doubling = "b = {f}(a)  c = {f}(b)"
    assert inferred(nested_calls(19, doubling)).dims("y") == ["B"]
    assert "limit of 2000000 nodes" in run(saved(nested_calls(40, doubling)), status=1).stderr
    assert inferred(nested_calls(63, "c = {f}(a)")).dims("y") == ["B"]
    assert "more than 64 deep" in run(saved(nested_calls(64, "c = {f}(a)")), status=1).stderr


def test_dim_fixes_a_size_everywhere(inferred):
    text = "g (float[B,S] x) => (float[B,wide] y) <float[B,S] r> { r = Relu(x)  y = Concat <axis=1> (r, r) }"
    result = inferred(text, "--dim", "B=1")
    assert [result.dims(name) for name in "xry"] + [result.stderr] == [[1, "S"], [1, "S"], [1, "wide"], ""]
    assert inferred(text, "--dim", "B=1", "--dim", "S=4").dims("y") == [1, 8]


def test_dim_mistakes(saved):
    source = saved(UNRULED)
    assert "named: B" in run(source, "--dim", "batch=1", status=1).stderr
    for wrong in ("B", "B=-1", "B=x"):
        run(source, "--dim", wrong, status=2)


@pytest.mark.parametrize(
    ("text", "flag", "guess"),
    [
        ("(float[A] x, float[B] z) => (float[] y) { y = Add(x, z) }", "--auto_merge", ["A"]),
        ("(float[A,2] x) => (y) { y = x.Custom(x) }", "--guess_output_rank", ["unk__0", "unk__1"]),
        (
            "(float[A] x) => (float[] y) <int64[1] s = {0}, int64[1] e = {1000000}> { y = Slice(x, s, e) }",
            "--int_max=1000000",
            ["A"],
        ),
    ],
)
def test_guesses_only_when_asked(text, flag, guess, saved, tmp_path):
    source, output = saved("g " + text), tmp_path / "out.onnx"
    assert infer(source, output).dims("y") != guess
    run("--input", source, "--output", output, "--verbose", "3", flag)
    assert dims_in(onnx.load(output).graph, "y") == guess


def test_a_computed_size_may_be_minus_one(inferred):
    result = inferred(
        """g (float[S] x) => (float[] y)
            <int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1}, float v = {1}> {
            s = Shape(x)  d = Sub(s, two)  e = Equal(d, minus)  t = Where(e, one, d)  y = Expand(v, t) }"""
    )
    assert_holds(result, {"S": 1}, {"S": 3}, {"S": 7})


def test_a_loop_keeps_a_data_dependent_dim_of_the_outer_scope(inferred):
    result = inferred(
        """g (float[B,3] x, int64 n) => (int64[] y) { found = NonZero(x)
            y = Loop(n, "") <body = b (int64 i, bool c) => (k, w) { k = Identity(c)  w = Identity(found) }> }"""
    )
    assert result.dims("y")[1:] == result.dims("found")


def test_the_least_size_of_an_input_changes_no_name_and_no_declared_shape(inferred):
    result = inferred(
        """g (float[B,1,L] x, float[1,1,200] w, float["L + 1"] z) => (float["L + 1"] y) <float["min(L,200)"] head,
            int64[1] zero = {0}, int64[1] end = {200}> {
            c = Conv(x, w)  found = NonZero(c)  y = Relu(z)  head = Slice(z, zero, end) }"""
    )
    assert result.dims("y") == ["L + 1"]
    assert_holds(result, {"B": 1, "L": 200, "L + 1": 201})
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("node", "opset", "want"),
    [
        ("Add <broadcast=1, axis=1> (x, b)", 6, ["N", 3, "W"]),
        ("PRelu(x, b)", 6, ["N", 3, "W"]),
        ("Reshape <shape=[0,-1]> (x)", 4, ["N", "3*W"]),
    ],
)
def test_forms_from_before_opset_7(node, opset, want, inferred):
    assert inferred(f"g (float[N,3,W] x, float[3] b) => (y) {{ y = {node} }}", opset=opset, ir=3).dims("y") == want


def test_an_empty_cache(inferred):
    result = inferred(
        """g (float[B,2,S,4] x, float[B,2,P,4] past) => (float[] y) <int64[1] two = {2}, int64[2] rest = {-1, 4}> {
            batch = Shape <end=1> (x)  heads = Mul(batch, two)  t = Concat <axis=0> (heads, rest)
            old = Reshape(past, t)  new = Reshape(x, t)  y = Concat <axis=1> (old, new) }"""
    )
    assert result.dims("y") == ["2*B", "P+S", 4]
    assert_holds(result, {"B": 2, "S": 3, "P": 0}, {"B": 2, "S": 1, "P": 3})
