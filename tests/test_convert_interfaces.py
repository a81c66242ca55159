"""`opdock convert` through the command, the daemon and Python, and the files that it writes."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from bench.timing import peak_memory
from oracle import binary
from oracle.conversion import convert, random_inputs
from oracle.daemon import Daemon
from oracle.foreign import foreign_model
from oracle.inference import parse
from oracle.large import large_model
from oracle.models.comparison import MODEL_TOLERANCE
from oracle.published import published_model
from oracle.runtime import Session

SMALL = """g (float[N,4] x) => (float[N,4] y) <float[4] w = {1, 2, 3, 4}> {
    s = Shape(x) r = Reshape(x, s) v = Neg(w) y = Mul(r, v) }"""


def weighted(side=64):
    model = parse(f"g (float[N,{side}] x) => (float[N,{side}] y) {{ t = Transpose(w) y = MatMul(x, t) }}")
    weight = np.random.default_rng(0).integers(-4, 5, (side, side)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model, weight


def test_the_command_says_what_changed(saved, tmp_path):
    source, output = saved(SMALL), tmp_path / "out.onnx"
    said = " ".join(binary.run("convert", source, "-o", output).stdout.split())
    assert " from 4," in said and "Reshape 1 -> 0" in said and "same_dims 1" in said
    assert binary.run("convert", output, "-o", output).stdout.endswith("nothing changed\n")
    reply = json.loads(binary.run("convert", source, "-o", output, "--json").stdout)
    assert (reply["nodes_before"], reply["nodes"], reply["opset"], reply["bytes"]) == (4, 1, 18, output.stat().st_size)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--dim=M=1"], 'no input of the model has a dim named "M"'), (["--opset=8"], "cannot convert to opset 8")],
)
def test_a_refusal_leaves_the_output_alone(saved, flags, message):
    source = saved(SMALL)
    before = source.read_bytes()
    assert message in binary.run("convert", source, "-o", source, *flags, status=1).stderr
    assert source.read_bytes() == before


def test_every_interface_writes_the_same_bytes(client, tmp_path):
    folder = tmp_path / "modèles à 100%"
    folder.mkdir()
    model, _ = weighted()
    source, outputs = folder / "mon réseau.onnx", [folder / f"réseau {i}.onnx" for i in range(5)]
    onnx.save(model, source)
    binary.run("convert", source.name, "-o", outputs[0].name, "--dim=N=2", cwd=folder)
    with Daemon() as daemon:
        binary.run("convert", source.name, "-o", outputs[1].name, "--dim=N=2", "--socket", daemon.socket, cwd=folder)
        client.convert(source, outputs[2], dims={"N": 2}, socket=daemon.socket)
    client.convert(str(source), str(outputs[3]), dims={"N": 2}, verify=True)
    result = client.convert(model, outputs[4], dims={"N": 2}, verify=True)
    assert len({path.read_bytes() for path in outputs}) == 1
    assert result == (outputs[4], [], 18, 2, 1, {"Transpose": (1, 0)}, {"constant": 1}, {})
    assert model == weighted()[0] and sorted(folder.iterdir()) == sorted([source, *outputs])


def test_external_data_through_conversions_in_place(client, tmp_path):
    # A weight this large is written in other pieces when it is transposed than when it is copied.
    (model, weight), path = weighted(1024), tmp_path / "é 1.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    with pytest.raises(client.OpdockError, match="is not loaded"):
        client.convert(model, tmp_path / "out.onnx")
    (data,) = client.convert(path, path, verify=True).data_files
    assert client.convert(path, path).data_files == [data]
    assert {file.name for file in tmp_path.iterdir()} == {path.name, data.name, "weights.bin"}
    x = np.ones((2, 1024), np.float32)
    assert np.array_equal(Session(path).run([x])[0], x @ weight.T)


def test_a_proto_past_the_limit_of_a_file(client, tmp_path, monkeypatch):
    monkeypatch.setattr("opdock._convert._LARGEST_INLINE", 1000)
    model, _ = weighted(256)
    assert client.convert(model, tmp_path / "out.onnx", verify=True).data_files
    assert model == weighted(256)[0]


def test_verify_needs_no_pytorch(client, tmp_path):
    script = "import sys; sys.modules['torch'] = None; import opdock; opdock.convert(*sys.argv[1:], verify=True)"
    environment = os.environ | {"PYTHONPATH": str(binary.ROOT / "sdk" / "python")}
    command = [sys.executable, "-c", script, foreign_model("bert-traced"), tmp_path / "out.onnx"]
    subprocess.run(command, env=environment, check=True)


@pytest.mark.parametrize("name", ["magika", "ocr-cls", "silero-sequence"])
def test_verify_finds_sizes_that_published_models_take(client, name, tmp_path):
    result = client.convert(published_model(name)[0], tmp_path / "out.onnx", verify=True)
    assert result.nodes <= result.nodes_before


@pytest.fixture
def miswritten(client, monkeypatch):
    """Has the host's output replaced by another graph, as a wrong rule would."""

    def replace(text):
        run = client._host.Host.run

        def wrong(self, job, request):
            reply = run(self, job, request)
            onnx.save(parse(text), request["output"])
            return reply

        monkeypatch.setattr(client._host.Host, "run", wrong)

    return replace


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Mul(x, w)", "8 of 8 elements differ"),
        ("v = Neg(w) r = Squeeze(x) y = Mul(r, v)", r"x is \[1, 4\]\n.*float32\[4\] where the original has"),
        ("v = Neg(w) s = Constant<value_ints = [2, 4]>() r = Reshape(x, s) y = Mul(r, v)", "cannot run it"),
    ],
)
def test_verify_finds_a_wrong_model_and_keeps_the_original(client, miswritten, saved, body, message):
    source = saved(SMALL)
    before = source.read_bytes()
    miswritten(f"g (float[N,4] x) => (float[] y) <float[4] w = {{1, 2, 3, 4}}> {{ {body} }}")
    with pytest.raises(client.VerificationError, match=message):
        client.convert(source, source, verify=True)
    assert source.read_bytes() == before


def test_tolerance(client, miswritten, saved, tmp_path):
    miswritten("g (float[N,4] x) => (float[] y) <float[4] w = {-1.01, -2, -3, -4}> { y = Mul(x, w) }")
    client.convert(saved(SMALL), tmp_path / "out.onnx", verify=True, tolerance=0.02)
    with pytest.raises(client.VerificationError):
        client.convert(saved(SMALL), tmp_path / "out.onnx", verify=True)


def test_verify_says_when_it_cannot_judge(client, saved, tmp_path):
    output = tmp_path / "out.onnx"
    picky = saved("g (float[N] x) => (float[7,11] y) <int64[2] to = {7, 11}> { y = Reshape(x, to) }")
    with pytest.raises(client.OpdockError, match=r"cannot verify(.|\n)*inputs="):
        client.convert(picky, output, verify=True)
    client.convert(picky, output, verify=True, inputs={"x": np.ones(77, np.float32)})
    client.convert(picky, output, verify=True, dims={"N": 77})
    with pytest.raises(client.OpdockError, match="cannot load the original"):
        client.convert(saved("g (float[N] x) => (float[N] y) { y = x.Mystery(x) }"), output, verify=True)
    with pytest.warns(client.OpdockWarning, match="no shape rule for x::Mystery"):
        client.convert(tmp_path / "in.onnx", output)


def test_verify_takes_sums_of_dims_sequences_and_strings(client, saved, tmp_path):
    text = """g (float[B,past] a, float[B,new] b, float[B,"past + new"] m, string[B] s)
        => (seq(float[?]) y, string[B] t) {
        c = Concat<axis = 1>(a, b) p = Mul(c, m) y = SplitToSequence<keepdims = 0>(p) t = Identity(s) }"""
    for dims in (None, {"past": 0}, {"past": 3, "new": 2}):
        assert client.convert(saved(text), tmp_path / "out.onnx", verify=True, dims=dims).nodes


@pytest.mark.conformance
def test_five_gigabytes_in_little_memory(tmp_path):
    source, output = large_model(tmp_path / "large.onnx"), tmp_path / "out.onnx"
    try:
        assert peak_memory("convert", source, "-o", output) < 300e6
        converted = convert(source, output)
        assert set(converted.ops()) == {"Gemm"}
        # Gemm adds the bias first, so 19 layers of long sums round differently, as in any whole model.
        converted.assert_same([random_inputs(converted.original, {"batch": n}) for n in (1, 2, 3)], MODEL_TOLERANCE)
    finally:
        for path in tmp_path.iterdir():
            path.unlink()
