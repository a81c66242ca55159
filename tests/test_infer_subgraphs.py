"""`opdock infer` through branches, loops, sequences and model-local functions."""

import re

import pytest

from oracle.inference import dims_in, parse, run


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
    result.assert_holds(dict(B=2), dict(B=5))


@pytest.mark.parametrize(
    ("limit", "advance", "goes_on", "want"),
    [
        ("", "Add(k, one)", "Less(f, g)", "T"),
        ("", "Add(k, two)", "Less(f, g)", "(T+1)//2"),
        ("", "Add(k, one)", "LessOrEqual(f, g)", "T+min(1,T)"),
        ("three", "Add(k, one)", "Less(f, g)", "min(3,T)"),
        ("", "Add(k, k)", "Less(i, three)", "4*min(1,T)"),
        ("three", "Add(k, one)", "Greater(f, g)", "unk__0"),
        ("", "Add(twice, one)", "Less(f, g)", "unk__0"),
    ],
)
def test_a_loop_that_counts_up_to_a_dim(limit, advance, goes_on, want, inferred):
    result = inferred(f"""g (float[T] x) => (float[] y)
        <int32 zero = {{0}}, int32 one = {{1}}, int32 two = {{2}}, int64 three = {{3}}> {{
        n = Size(x)  t = Cast <to=6> (n)  start = Less(zero, t)
        last, same, y = Loop({limit or '""'}, start, zero, t) <body = b (int64 i, bool c, int32 k, int32 end)
            => (bool d, int32 next, int32 kept, float f) {{
            twice = Add(k, k)  next = {advance}  kept = Identity(end)
            f = Cast <to=1> (next)  g = Cast <to=1> (end)  d = {goes_on} }}> }}""")
    result.assert_holds(*(dict(T=size) for size in range(6)))
    assert [re.sub(r"unk__\d+", "unk__0", dim) for dim in result.dims("y")] == [want]


def test_a_loop_keeps_a_data_dependent_dim_of_the_outer_scope(inferred):
    result = inferred(
        """g (float[B,3] x, int64 n) => (int64[] y) { found = NonZero(x)
            y = Loop(n, "") <body = b (int64 i, bool c) => (k, w) { k = Identity(c)  w = Identity(found) }> }"""
    )
    assert result.dims("y")[1:] == result.dims("found")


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
