"""How `opdock infer` treats files: what survives, external data, and bad input."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from oracle.inference import infer, parse, run
from oracle.runtime import Session

X = [np.ones((2, 64), np.float32)]
# Field 1000, a string that no ONNX version defines.
UNKNOWN_FIELD = b"\xc2\x3e\x03new"


def weighted(seed=0):
    """A model with weights in raw_data, float_data, int64_data, a Constant and a subgraph, and a small shape."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[B,64] x) => (float[] y) <bool yes = {1}> {
            a = MatMul(x, raw)  b = MatMul(a, typed)  c = Gather <axis=1> (b, picks)
            k = Constant <value = float[1] {0}> ()  d = MatMul(c, k)
            e = If(yes) <then_branch = t () => (float[] p) { p = MatMul(d, inner) },
                         else_branch = f () => (float[] q) { q = Identity(d) }>
            y = Reshape(e, to) }""")
    random = np.random.default_rng(seed)

    def weight(*dims):
        return random.standard_normal(dims, np.float32)

    model.graph.initializer.extend(
        [
            numpy_helper.from_array(weight(64, 64), "raw"),
            helper.make_tensor("typed", TensorProto.FLOAT, [64, 64], weight(64, 64)),
            helper.make_tensor("picks", TensorProto.INT64, [600], random.integers(-64, 0, 600)),
            numpy_helper.from_array(np.array([-1, 8]), "to"),
        ]
    )
    model.graph.node[3].attribute[0].t.CopyFrom(numpy_helper.from_array(weight(600, 64)))
    model.graph.node[5].attribute[0].g.initializer.append(numpy_helper.from_array(weight(64, 64), "inner"))
    return model


def save_inline(path, seed=0):
    path.parent.mkdir(exist_ok=True)
    onnx.save(weighted(seed), path)
    return path


def save_external(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = dict(location="w.bin", size_threshold=0, convert_attribute=True) | options
    onnx.save(weighted(), path, save_as_external_data=True, **options)
    return path


def outputs(path):
    """Runs a model after onnx has loaded its weights, which checks their locations."""
    whole = path.with_name(".whole")
    whole.write_bytes(onnx.load(path).SerializeToString())
    result = Session(whole).run(X)[0]
    whole.unlink()
    return result


@pytest.fixture
def want(tmp_path):
    return outputs(save_inline(tmp_path / "reference" / "m.onnx"))


def test_all_but_the_shapes_survives(tmp_path):
    model = weighted()
    model.doc_string, model.graph.node[0].doc_string, model.graph.initializer[1].doc_string = "model", "node", "tensor"
    helper.set_model_props(model, {"author": "ü"})
    declared = helper.make_tensor_value_info("a", TensorProto.FLOAT, ["B", 64], "doc", ["DATA_BATCH", "DATA_FEATURE"])
    declared.type.denotation = "TENSOR"
    graph = model.graph
    for message in (
        model,
        graph,
        graph.node[0],
        graph.initializer[0],
        declared,
        declared.type.tensor_type.shape.dim[0],
    ):
        message.MergeFromString(UNKNOWN_FIELD)
    graph.value_info.append(declared)
    onnx.save(model, tmp_path / "m.onnx")

    result = infer(tmp_path / "m.onnx", tmp_path / "out.onnx")
    assert result.dims("y") == ["8*B", 8]
    written = result.model.graph
    del written.value_info[1:]
    for each in (written, *(branch.g for branch in written.node[5].attribute)):
        each.output[0].type.tensor_type.ClearField("shape")
    assert result.model.SerializeToString() == model.SerializeToString()


@pytest.mark.parametrize("save", [save_inline, save_external])
def test_output_onto_the_input(save, want, tmp_path):
    path = save(tmp_path / "my módel" / "m 1.onnx")
    before = sorted(os.listdir(path.parent))
    run("--input", path, "--output", path)
    np.testing.assert_array_equal(outputs(path), want)
    assert sorted(os.listdir(path.parent)) == before


@pytest.mark.parametrize("one_file", [True, False])
@pytest.mark.parametrize("folder", ["in", "in/below", "."])
def test_external_data(one_file, folder, want, tmp_path):
    source = save_external(tmp_path / "in" / "m.onnx", all_tensors_to_one_file=one_file)
    (tmp_path / folder).mkdir(exist_ok=True)
    result = infer(source, tmp_path / folder / "out.onnx")
    assert result.dims("y") == ["8*B", 8]
    np.testing.assert_array_equal(outputs(result.path), want)
    np.testing.assert_array_equal(outputs(source), want)


def test_a_hugging_face_cache(want, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    save_external(blobs / "m.onnx")
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "1a2b"), ("w.bin", "3c4d")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    for output in (tmp_path / "out.onnx", snapshot / "out.onnx"):
        np.testing.assert_array_equal(outputs(infer(snapshot / "m.onnx", output).path), want)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_data_outside_the_folder_is_refused(way, tmp_path):
    source = save_external(tmp_path / "in" / "m.onnx")
    (source.parent / "w.bin").rename(tmp_path / "w.bin")
    (source.parent / "w.bin").symlink_to("../w.bin")
    model = onnx.load(source, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = {"parent": "../w.bin", "absolute": str(tmp_path / "w.bin"), "link": "w.bin"}[way]
    source.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in run(source, "-o", tmp_path / "out.onnx", status=1).stderr


def test_an_output_shorter_than_its_input_keeps_none_of_it(tmp_path):
    written = []
    for name in ("n", "n" * 5000):
        source, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
        onnx.save(parse(f"g (float[{name}] x) => (float[] y) {{ y = Relu(x) }}"), source)
        run(source, "-o", output, "--dim", f"{name}=3")
        written.append(output.read_bytes())
    assert written[0] == written[1]


def test_the_output_cannot_replace_the_weights(tmp_path):
    source = save_external(tmp_path / "m.onnx")
    assert "weights" in run(source, "-o", tmp_path / "w.bin", status=1).stderr


def test_save_as_external_data(want, tmp_path):
    source = save_inline(tmp_path / "m.onnx")
    flags = ("--save_as_external_data", "--external_data_size_threshold", "5000")
    result = infer(source, tmp_path / "out.onnx", *flags)
    assert [t.name for t in result.model.graph.initializer if t.external_data] == ["raw", "typed"]
    np.testing.assert_array_equal(Session(result.path).run(X)[0], want)
    run(result.path, "-o", result.path, *flags)
    assert result.path.read_bytes() == result.model.SerializeToString()


NAMED = ("--save_as_external_data", "--all_tensors_to_one_file", "--external_data_location", "w.bin")


def test_a_named_data_file_is_replaced_with_its_model(want, tmp_path):
    output = tmp_path / "out" / "m.onnx"
    output.parent.mkdir()
    for source in (save_inline(tmp_path / "a.onnx", seed=1), save_inline(tmp_path / "b.onnx"), output):
        assert run(source, "-o", output, *NAMED).stderr == ""
        assert sorted(os.listdir(output.parent)) == ["m.onnx", "w.bin"]
    np.testing.assert_array_equal(outputs(output), want)


@pytest.mark.parametrize("folder", ["", "below/"])
def test_a_named_data_file_that_another_model_needs_stays(folder, want, tmp_path):
    source = save_external(tmp_path / folder / "m.onnx")
    assert "in use by m.onnx" in run(source, "-o", tmp_path / "out.onnx", *NAMED[:-1], folder + "w.bin").stderr
    for model in (source, tmp_path / "out.onnx"):
        np.testing.assert_array_equal(outputs(model), want)


@pytest.mark.parametrize("location", ["../w.bin", "out.onnx", "m.onnx"])
def test_a_data_location_that_would_do_harm(location, tmp_path):
    run(save_inline(tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *NAMED[:-1], location, status=1)


@pytest.mark.parametrize("name", ["keep.pt2", "below/notes.txt", "raw"])
def test_a_file_that_merely_has_the_name_asked_for_the_data_stays(name, tmp_path):
    source, kept = save_inline(tmp_path / "m.onnx"), tmp_path / name
    run(source, "-o", tmp_path / "out.onnx")
    kept.parent.mkdir(exist_ok=True)
    kept.write_text("precious")
    assert "a file of that name exists" in run(source, "-o", tmp_path / "out.onnx", *NAMED[:-1], name, status=1).stderr
    assert kept.read_text() == "precious"


def test_read_only_data_is_not_replaced(want, tmp_path):
    output = save_external(tmp_path / "out.onnx")
    (tmp_path / "w.bin").chmod(0o444)
    assert "read-only" in run(save_inline(tmp_path / "m.onnx", seed=1), "-o", output, *NAMED, status=1).stderr
    np.testing.assert_array_equal(outputs(output), want)


def text_model(text, opset=18):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["x": 1, "": {opset}]> g {text}')

    def save(path):
        onnx.save(model, path)
        return path

    return save


def cut(path, length):
    """Takes bytes off the end of a file. An import of the default opset is the last 6 of a model."""
    os.truncate(path, path.stat().st_size - length)


RELU = "(float[B] x) => (float[] y) { y = Relu(x) }"
BAD = {
    "missing": (lambda path: None, "no such file"),
    "folder": (lambda path: path.mkdir(), "not a regular file"),
    "pipe": (os.mkfifo, "not a regular file"),
    "empty": (lambda path: path.touch(), "empty"),
    "cut": (lambda path: cut(save_inline(path), 20000), "cut short"),
    "cut_after_the_graph": (lambda path: cut(save_inline(path), 6), "no opset"),
    "lfs": (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"), "LFS"),
    "no_data": (lambda path: save_external(path).with_name("w.bin").unlink(), "w.bin: no such file"),
    "short_data": (lambda path: cut(save_external(path).with_name("w.bin"), 1), "w.bin is cut short"),
    "new_opset": (text_model(RELU, opset=999), "opset 999"),
    "no_opset": (lambda path: cut(text_model(RELU)(path), 6), "no ONNX opset"),
    "cycle": (text_model("(float[B] x) => (float[] y) { a = Add(x, y)  y = Relu(a) }"), "cycle"),
    "undefined": (text_model("(float[B] x) => (float[] y) { y = Relu(z) }"), 'reads "z"'),
    "defined_twice": (text_model("(float[B] x) => (float[] y) { y = Relu(x)  y = Neg(x) }"), "twice"),
    "rank": (text_model(RELU.replace("B", "1," * 64 + "1")), "limit of 64"),
    "recursion": (
        text_model(RELU.replace("Relu", "x.F") + '<domain: "x", opset_import: ["x": 1]> F (a) => (c) { c = x.F(a) }'),
        "calls itself",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_names_the_cause_and_loses_nothing(name, tmp_path):
    make, cause = BAD[name]
    make(tmp_path / "m.onnx")
    (tmp_path / "out.onnx").write_text("earlier")
    before = sorted(os.listdir(tmp_path))
    assert cause in run(tmp_path / "m.onnx", "-o", tmp_path / "out.onnx", status=1).stderr
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    assert sorted(os.listdir(tmp_path)) == before


def test_wrong_usage():
    run(status=2)
    run("a.onnx", "--input", "b.onnx", status=2)
