"""The built-in targets, each held to its real compiler or runtime."""

import shutil

import numpy as np
import pytest
import torch

from oracle.chips import models
from oracle.chips.runtimes import KINDS, Runtime
from oracle.models.comparison import same_model_outputs
from oracle.runtime import Session
from oracle.store import load_runs

QUICK = ("unet", "llama", "gru")
# docs/conformance.md gives the causes.
LEFT_TO_RKNN_CPU = {
    "raft": {"GridSample", "Reshape"},
    "mobilevit": {"Reshape", "Transpose"},
    "yolo": {"ArgMax", "Reshape"},
    "wav2vec2": {"Floor", "Reshape"},
}
# Their resizes move from the CPU, whose time the estimate leaves out, to the NPU.
MORE_RKNN_CYCLES = {"lraspp", "raft"}
# Rockchip's compiler fails on the default exporter's file, or never finishes.
NO_RKNN_BASELINE = {"yolo", "swin", "t5", "wav2vec2", "lstm", "gru"}


@pytest.fixture(scope="module", params=KINDS)
def runtime(request):
    with Runtime(request.param) as running:
        yield running


def left_to_cpu(report, run):
    """Returns the operators of the layers that rknn leaves to the CPU, but for those that it must."""
    layers = [tuple(layer.split(":")) for layer in report.on_cpu]
    if any(x.dtype == np.int64 for x in run.inputs):  # token ids and masks
        layers = [(op, kind) for op, kind in layers if "FLOAT" in kind and op not in ("Gather", "Cast")]
    for output in run.outputs:  # it unpacks a vector whose length is no multiple of 8
        if output.ndim == 2 and output.shape[1] % 8 and ("Reshape", "FLOAT16") in layers:
            layers.remove(("Reshape", "FLOAT16"))
    return {op for op, _ in layers}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.conformance) for n in models.NAMES]
)
def test_a_model_by_export_and_by_convert(runtime, name, daemon, tmp_path):
    run, output, cycles = load_runs(models.program(name))[0], tmp_path / "model.onnx", np.inf
    if runtime.name == "rknn" and name not in NO_RKNN_BASELINE | MORE_RKNN_CYCLES:
        shutil.copy(models.default_export(name, opset=18), output)  # it takes no later one
        cycles = runtime.run(tmp_path, run.inputs).cycles
    for job, source in (("export", models.program(name)), ("convert", models.default_export(name))):
        assert not daemon.post(job, source, output, target=runtime.kind.target)
        same_model_outputs(Session(output).run(run.inputs), run)
        report = runtime.run(tmp_path, run.inputs)
        runtime.compare(report.outputs, run.outputs)
        if runtime.name == "rknn":
            assert left_to_cpu(report, run) <= LEFT_TO_RKNN_CPU.get(name, set())
            assert 0 < report.cycles <= cycles
        else:
            assert not report.on_cpu


class Awkward(torch.nn.Module):
    """What other runtimes once refused or got wrong, when no target was named."""

    def __init__(self):
        super().__init__()
        self.squeeze, self.pool = torch.nn.Conv2d(4, 4, 1), torch.nn.AvgPool2d(3, 1, 1)

    def forward(self, x):
        x = self.pool(x * torch.nn.functional.hardsigmoid(self.squeeze(x.mean((2, 3), keepdim=True))))
        return x, x.argmax(1), *x.max(2), x.sign(), x.abs().log1p()


@pytest.mark.parametrize("name", ["opencv4", "opencv5", "mnn"])
def test_default_spellings(name, client, tmp_path):
    module, x = Awkward().eval(), torch.randn(1, 4, 6, 5)
    client.export(module, (x,), tmp_path / "model.onnx", opset_version=17)
    with Runtime(name) as runtime, torch.no_grad():
        runtime.compare(runtime.run(tmp_path, [x.numpy()]).outputs, [y.numpy() for y in module(x)])


def test_tract_can_fix_a_dynamic_input(client, tmp_path):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 2, 1), torch.nn.ReLU(), torch.nn.Upsample(scale_factor=2))
    dims = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    client.export(module, (torch.randn(2, 3, 8, 12),), tmp_path / "model.onnx", dynamic_shapes=(dims,), target="tract")
    x = torch.randn(1, 3, 10, 6)
    with Runtime("tract") as runtime, torch.no_grad():
        runtime.compare(runtime.run(tmp_path, [x.numpy()]).outputs, [module(x).numpy()])
