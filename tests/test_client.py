"""The Python package: exporting what torch.export captures, inferring, and reaching the program or a daemon."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn, randn
from torch._export.serde import serialize
from torch.export import Dim

from oracle.binary import DEMO, ROOT
from oracle.daemon import Daemon
from oracle.inference import dims_in, parse
from oracle.runtime import Session, validate


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(30, 40)

    def forward(self, x, extra, scale=1, bias=None):
        return self.layer(x) * scale + bias, extra["y"].sum(1)


def test_dims_keep_their_names(client, tmp_path):
    batch, width = Dim("batch"), Dim("width")
    args, kwargs = (randn(3, 30), {"y": randn(3, 5), "z": randn(10)}), {"bias": randn(40), "scale": 2}
    shapes = {"x": {0: batch}, "extra": {"y": (batch, width), "z": {0: 2 * width}}, "scale": None, "bias": None}
    result = client.export(
        Pair(), args, tmp_path / "m.onnx", kwargs=kwargs, opset=13, dynamic_shapes=shapes, verify=True
    )
    assert result.inputs == {
        "x": "f32[batch,30]",
        "extra_y": "f32[batch,width]",
        "extra_z": "f32[2*width]",
        "bias": "f32[40]",
    }
    validate(result.path, 13)
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_the_older_arguments_of_torch_onnx_export(client, tmp_path):
    x = randn(1, 30)
    result = client.export(
        Pair(),
        (x, {"y": x}),
        f=tmp_path / "m.onnx",
        kwargs={"bias": randn(40)},
        opset_version=11,
        input_names=["a", "b,c"],
        output_names=["out"],
        dynamic_axes={"a": {0: "n"}, "b,c": {0: "n", -1: "m"}, "out": {0: "n"}},
        external_data=True,
    )
    assert result.inputs == {"a": "f32[n,30]", "b,c": "f32[n,m]", "bias": "f32[40]"}
    assert result.outputs["out"] == "f32[n,40]" and result.data_files[0].is_file()
    feeds = [np.zeros((4, 30), "f"), np.ones((4, 2), "f"), np.zeros(40, "f")]
    assert Session(result.path).run(feeds)[1].tolist() == [2, 2, 2, 2]


def test_a_program_keeps_its_dim_names_and_is_left_as_it_was(client, tmp_path):
    program = torch.export.export(nn.Linear(3, 2), (randn(4, 3),), dynamic_shapes=({0: Dim("rows")},))
    result = client.export(program, f=tmp_path / "m.onnx", verify=True)
    assert result.inputs == {"input": "f32[rows,3]"} and program.example_inputs is not None
    assert serialize.canonicalize.__module__ == serialize.__name__


def test_collected_arguments(client, tmp_path):
    def function(*xs, **named):
        return xs[0].add_(1) + xs[1] + named["z"]

    axes = {name: {0: "n"} for name in ("xs_0", "xs_1", "z")}
    args, kwargs = (randn(3), randn(3)), {"z": randn(3)}
    result = client.export(function, args, tmp_path / "m.onnx", kwargs=kwargs, dynamic_axes=axes, verify=True)
    assert list(result.inputs.values()) == ["f32[n]"] * 3 and list(result.outputs) == ["output", "xs_0_updated"]


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        whole = randn(400, 200)
        self.first, self.tied = nn.Linear(200, 200), nn.Linear(200, 200)
        self.tied.weight = self.first.weight
        self.rows, self.few = nn.Parameter(whole[200:].t()), nn.Parameter(whole[3])
        self.register_buffer("wide", whole[0].expand(200, 200))

    def forward(self, x):
        return self.tied(self.first(x)) @ self.rows @ self.wide + self.few


def test_large_weights_keep_their_layout_and_ties(client, tmp_path):
    folder = tmp_path / "modèles 2"
    folder.mkdir()
    client.export(Shared(), (randn(2, 200),), folder / "m.onnx", verify=True)
    assert sum(list(tensor.dims) == [200, 200] for tensor in onnx.load(folder / "m.onnx").graph.initializer) == 3


def test_symbolic_nodes_that_pytorch_cannot_save(client, tmp_path):
    def function(x):
        shapes = [(x.shape[0], 7), (2,)]
        return torch.onnx.ops.symbolic_multi_out(
            "acme::Pair", (x,), dtypes=(x.dtype, x.dtype), shapes=shapes, version=1
        )

    result = client.export(function, (randn(4, 3),), tmp_path / "m.onnx", dynamic_shapes=({0: "n"},))
    assert list(result.outputs.values()) == ["f32[n,7]", "f32[2]"]


def test_failures_carry_the_diagnostics(client, tmp_path):
    class Rounded(nn.Module):
        def forward(self, x):
            return torch.fake_quantize_per_tensor_affine(x, 0.5, 0, 0, 255)

    with pytest.raises(client.OpdockError, match=r"test_client.py:\d+") as refusal:
        client.export(Rounded(), (randn(4),), tmp_path / "m.onnx", opset=9)
    (diagnostic,) = refusal.value.diagnostics
    assert diagnostic.operator.startswith("aten::fake_quantize")
    assert (diagnostic.nodes, diagnostic.lowest_opset) == (1, 10)
    with pytest.raises(client.OpdockError, match="cannot write"):
        client.export(nn.ReLU(), (randn(2),), tmp_path / "absent" / "m.onnx")
    with pytest.raises(client.OpdockError, match="no answer from a daemon"):
        client.export(DEMO, (), tmp_path / "m.onnx", socket=tmp_path / "none")
    assert list(tmp_path.iterdir()) == []


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


class Diverging(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.noisy = nn.Linear(8, 8), Noisy()

    def forward(self, x):
        y = self.first(x)
        y[0] += 1
        with torch.no_grad():
            return self.noisy(y.relu_()).tanh()


@pytest.mark.parametrize("dynamo", [True, False])
def test_verify_names_the_first_node_that_diverges(client, tmp_path, dynamo):
    with pytest.raises(client.VerificationError) as failure:
        client.export(Diverging(), (randn(4, 8),), tmp_path / "m.onnx", verify=True, dynamo=dynamo)
    source = f"test_client.py:{Noisy.forward.__code__.co_firstlineno + 1}"
    assert (failure.value.operator, failure.value.module, failure.value.source) == ("aten::rand_like", "noisy", source)
    assert f"in noisy, at {source}" in str(failure.value)
    assert b"test_client" not in (tmp_path / "m.onnx").read_bytes()


def shapes_of(model):
    return {v.name: dims_in(model.graph, v.name) for v in (*model.graph.value_info, *model.graph.output)}


def flattened_product():
    model = parse("g (float[n,50] x) => (float[] z) { y = MatMul(x, w)  z = Reshape(y, flat) }")
    weights = {"w": np.ones((50, 60), "f"), "flat": np.array([-1])}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def test_infer_shapes(client, tmp_path):
    model = flattened_product()
    before = model.SerializeToString()
    onnx.save(model, tmp_path / "m.onnx")

    inferred = client.infer_shapes(model, auto_merge=True)
    assert shapes_of(inferred) == {"y": ["n", 60], "z": ["60*n"]}
    assert inferred == client.infer_shapes(tmp_path / "m.onnx") and model.SerializeToString() == before

    onnx.save(model, tmp_path / "apart.onnx", save_as_external_data=True)
    for source in (tmp_path / "apart.onnx", onnx.load(tmp_path / "apart.onnx", load_external_data=False)):
        assert shapes_of(client.infer_shapes(source, dims={"n": 2})) == {"y": [2, 60], "z": [120]}

    model = onnx.load_from_string(before)
    model.graph.node[0].domain = "x"
    with pytest.warns(client.OpdockWarning, match="x::MatMul"):
        client.infer_shapes(model)
    with pytest.raises(client.OpdockError, match="x::MatMul"):
        client.infer_shapes(model, strict=True)


def test_infer_shapes_keeps_weights_where_they_are(client, tmp_path):
    onnx.save(flattened_product(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    loaded = client.infer_shapes(tmp_path / "m.onnx")
    assert shapes_of(loaded)["z"] == ["60*n"] and numpy_helper.to_array(loaded.graph.initializer[0]).sum() == 3000

    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    unloaded = client.infer_shapes(model)
    assert shapes_of(unloaded) == shapes_of(loaded)
    assert (unloaded.graph.initializer, unloaded.graph.input) == (model.graph.initializer, model.graph.input)


def test_the_daemon_writes_the_same_bytes(client, tmp_path, monkeypatch):
    client.export(DEMO, (), tmp_path / "alone.onnx", opset=11)
    with Daemon() as daemon:
        monkeypatch.setenv("OPDOCK_BIN", str(tmp_path / "absent"))
        monkeypatch.chdir(tmp_path)
        client.export(DEMO, (), "served.onnx", opset=11, socket=daemon.socket)
        monkeypatch.setenv("OPDOCK_SOCKET", daemon.socket)
        assert client.infer_shapes("served.onnx").graph.value_info
        with pytest.raises(client.OpdockError, match="cannot open"):
            client.export("absent.pt2", (), "m.onnx")
    assert (tmp_path / "served.onnx").read_bytes() == (tmp_path / "alone.onnx").read_bytes()


def test_files_need_no_pytorch(client, tmp_path):
    code = "import sys, opdock; opdock.export(sys.argv[1], f='m.onnx'); opdock.infer_shapes('m.onnx'); "
    environment = os.environ | {"PYTHONPATH": str(ROOT / "sdk" / "python")}
    command = [sys.executable, "-c", code + "assert 'torch' not in sys.modules", DEMO]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
