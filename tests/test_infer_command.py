"""The flags of `opdock infer`, and what it prints."""

import json

import onnx
import pytest

from oracle.inference import dims_in, infer, parse, run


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


def test_auto_merge_gives_merged_input_dims_one_name(saved, tmp_path):
    source = saved("""g (float[A,K] x, float[B,K] z, float[C,L] v, float[M,3] w) => (float[B,L] y, float[] p) {
        s = Add(x, z)  y = Add(v, s)  p = MatMul(x, w) }""")
    done = run(source, "-o", tmp_path / "out.onnx", "--auto_merge")
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert [dims_in(graph, name) for name in "xzvwy"] == [["C", "L"], ["C", "L"], ["C", "L"], ["L", 3], ["C", "L"]]
    assert done.stderr == ""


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
