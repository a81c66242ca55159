"""`opdock infer` on whole models that other tools wrote, against real runs."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from oracle.binary import export
from oracle.dims import check_dims
from oracle.foreign import NAMES, feeds_of, foreign_model, strip_shapes
from oracle.inference import infer
from oracle.marks import slow, slow_except
from oracle.models.captures import captured
from oracle.runtime import Session

QUICK = {"bert-traced", "bert-dynamo", "bert-optimized", "bert-int8", "bert-int4", "gpt2-traced"}


@pytest.mark.parametrize("name", slow_except(QUICK, NAMES))
def test_every_tensor_is_exact(name, tmp_path):
    source = foreign_model(name)
    inferred = infer(source, tmp_path / "out.onnx", "--strict")
    report = check_dims(inferred.path, feeds_of(source))
    assert report.wrong == []
    assert report.inexact == []
    assert report.exact
    # ONNX Runtime plans its memory by the written dims, so they must also hold up when it sees them.
    for inputs in feeds_of(source):
        Session(inferred.path).run(inputs)


@pytest.mark.conformance
@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("-traced")])
def test_with_unnamed_input_dims_and_open_image_sides(name, tmp_path):
    source = foreign_model(name)
    model = onnx.load(source)
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param or axis >= 2:
                dim.dim_value = -1
    onnx.save(model, tmp_path / "open.onnx")
    report = check_dims(infer(tmp_path / "open.onnx", tmp_path / "out.onnx").path, feeds_of(source))
    assert (report.wrong, report.inexact) == ([], [])


@pytest.mark.parametrize("opset", [9, 11, 18])
@pytest.mark.parametrize("name", ["gpt2", slow("t5"), slow("whisper")])
def test_what_opdock_exports_is_exact_without_its_shapes(name, opset, tmp_path):
    program, path = captured(name), tmp_path / "model.onnx"
    export(program, path, opset)
    model = onnx.load(path)
    strip_shapes(model.graph)
    onnx.save(model, path)
    report = check_dims(infer(path, tmp_path / "out.onnx").path, feeds_of(program))
    assert (report.wrong, report.inexact) == ([], [])


@pytest.mark.conformance
@pytest.mark.parametrize(("name", "inexact"), [("piper", 918), ("kokoro", 850)])
def test_no_dim_is_wrong_where_lengths_depend_on_data(name, inexact, tmp_path):
    from huggingface_hub import hf_hub_download

    rng = np.random.default_rng(0)
    if name == "piper":
        source = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
        sizes = ((1, 19), (2, 3), (1, 1))
        feeds = [[rng.integers(1, 100, (b, n)), np.full(b, n), np.float32([0.667, 1, 0.8])] for b, n in sizes]
    else:
        source = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
        style = 0.1 * rng.standard_normal((1, 256), np.float32)
        feeds = [[rng.integers(1, 100, (1, n)), style, np.float32([2])] for n in (2, 5, 9)]
    report = check_dims(infer(Path(source), tmp_path / "out.onnx", "--strict").path, feeds)
    assert report.wrong == []
    assert len(report.inexact) == inexact


def test_onnx_runtime_quantizes_the_output(tmp_path):
    from onnxruntime.quantization import quant_pre_process, quantize_dynamic

    source = foreign_model("bert-traced")
    onnx.save(onnx.load(source), tmp_path / "inline.onnx")
    inferred = infer(tmp_path / "inline.onnx", tmp_path / "out.onnx")
    quant_pre_process(inferred.path, tmp_path / "prepared.onnx", skip_symbolic_shape=True)
    for model in (inferred.path, tmp_path / "prepared.onnx"):
        quantize_dynamic(model, tmp_path / "int8.onnx")
        assert any(node.op_type == "MatMulInteger" for node in onnx.load(tmp_path / "int8.onnx").graph.node)
        for inputs in feeds_of(source):
            got, want = Session(tmp_path / "int8.onnx").run(inputs), Session(source).run(inputs)
            assert [x.shape for x in got] == [x.shape for x in want]
