"""Exports use the spellings that other tools recognise."""

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from oracle import binary
from oracle.capture import Function
from oracle.chips import models
from oracle.compare import compare
from oracle.runtime import Session, validate


@pytest.fixture
def export(client, tmp_path):
    def run(function, *inputs, **options):
        client.export(function, inputs, tmp_path / "model.onnx", verify=True, **options)
        return validate(tmp_path / "model.onnx", 18)

    return run


def test_a_norm_divides_and_counts_its_axis_from_the_end(export):
    graph = export(lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), torch.randn(2, 3, 8)).graph
    assert [node.op_type for node in graph.node][-4:] == ["ReduceMean", "Add", "Sqrt", "Div"]
    axes = next(t for t in graph.initializer if t.name == graph.node[-4].input[1])
    assert onnx.numpy_helper.to_array(axes).tolist() == [-1]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("length", "factor"), [(10, 0.7), (320, 0.9), (9, 1 / 3), (10, 1 / 3), (11, 0.7), (5, 1.4)])
def test_a_resize_means_the_same_to_the_reference_evaluator(length, factor, mode, export):
    def resize(x):
        return torch.nn.functional.interpolate(x, scale_factor=factor, mode=mode)

    x = torch.arange(float(length)).reshape(1, 1, -1)
    model = export(resize, x)
    compare(ReferenceEvaluator(model).run(None, {model.graph.input[0].name: x.numpy()}), [resize(x).numpy()])


def test_work_on_constants_is_folded(export):
    conv = torch.nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(2, 1), dilation=(1, 2), groups=2)
    start, mask = torch.randn(2, 4, 5, 3), torch.ones(40, 1, dtype=torch.bool)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = conv

        def forward(self, x, scores):
            hidden = torch.where(mask.expand(40, 40), 0.0, -torch.inf)
            return x + self.conv(start), (scores + hidden).softmax(-1)[torch.arange(40)]

    graph = export(Model(), torch.randn(2, 6, 4, 3), torch.randn(40, 40)).graph
    assert sorted(node.op_type for node in graph.node) == ["Add", "Softmax"]


def test_a_module_path_is_taken_from_the_weight_where_pytorch_cuts_it(tmp_path):
    binary.run("export", models.program("yolo"), "-o", tmp_path / "model.onnx")
    convolutions = [node for node in onnx.load(tmp_path / "model.onnx").graph.node if node.op_type == "Conv"]
    assert all(node.name.startswith("/detector/model.") for node in convolutions)


@pytest.mark.parametrize(
    ("function", "flags", "mentioned"),
    [
        (lambda x: x.argmax(1), [], True),
        (lambda x: x.log10(), [], True),
        (lambda x: x.argmax(1), ["--plain"], False),
        (lambda x: x.relu() + torch.arange(4.0).amax(), [], False),
    ],
)
def test_plain_is_mentioned_where_it_would_help(function, flags, mentioned, tmp_path):
    torch.export.save(torch.export.export(Function(function), (torch.rand(2, 4),)), tmp_path / "m.pt2")
    assert ("--plain" in binary.run("export", "m.pt2", "-o", "m.onnx", *flags, cwd=tmp_path).stderr) == mentioned


def test_a_cast_to_float_survives_float16_weights(saved, tmp_path):
    source = saved(
        """g (int64[2,256] x) => (float[2,256] y) { a = Cast<to = 1>(x) y = MatMul(a, w) }""",
    )
    model, weight = onnx.load(source), np.random.default_rng(0).integers(-4, 4, (256, 256)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    binary.run("convert", saved(model), "-o", tmp_path / "out.onnx", "--weights", "float16")
    assert [t.data_type for t in onnx.load(tmp_path / "out.onnx").graph.initializer] == [onnx.TensorProto.FLOAT16]
    x = np.ones((2, 256), np.int64)
    compare(Session(tmp_path / "out.onnx").run([x]), [x.astype(np.float32) @ weight])
