"""Traced graphs: the second input format."""

import json

import onnx
import pytest
import torch
from torch import nn, randn
from torch.export import Dim
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load
from torch.jit._trace import trace

from oracle import binary
from oracle.compare import compare
from oracle.runtime import Session, validate

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def assert_matches(path, model, *runs):
    session = Session(path)
    for inputs in runs:
        got = session.run([x.numpy().copy() for x in inputs])
        with torch.no_grad():
            want = torch.utils._pytree.tree_leaves(model(*inputs))
        compare(got, [x.numpy() for x in want])


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = kind(4, 6, num_layers=2, **options)
        self.head = nn.Linear(6 * (1 + options.get("bidirectional", 0)), 3)

    def forward(self, x):
        y, state = self.rnn(x)
        return self.head(y), y[:, -1], state


@pytest.mark.parametrize(
    ("kind", "options", "opset"),
    [(nn.LSTM, {"batch_first": True}, 9), (nn.LSTM, {"bidirectional": True}, 18), (nn.GRU, {"batch_first": True}, 13)],
)
def test_rnns_run_at_other_lengths(client, tmp_path, kind, options, opset):
    model, path = Recurrent(kind, **options).eval(), tmp_path / "m.onnx"
    result = client.export(
        model, (randn(2, 5, 4),), path, opset=opset, dynamic_shapes={"x": {0: Dim("a"), 1: Dim("b")}}
    )
    assert (result.inputs, result.outputs["output_0"]) == ({"x": "f32[a,b,4]"}, "f32[a,b,3]")
    assert "/head/MatMul" in {node.name for node in validate(path, opset).graph.node}
    assert_matches(path, model, *((randn(*dims, 4),) for dims in ((2, 5), (1, 1), (3, 11), (9, 2))))


class Sizes(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 6, 3, padding=1), nn.BatchNorm1d(6)

    def forward(self, x, mask):
        y = self.norm(self.conv(x)).relu_()
        y[:, 0] = 1
        y.reshape(-1)[:2] += 3
        y.transpose(1, 2).reshape(-1).zero_()  # a copy
        first, second = y.chunk(2, 1)
        z = (first + second * 0.1).masked_fill(mask[:, None], float("-inf"))
        pairs = z.view(x.size(0) * x.size(2) * 6 // 2, -1) / x.size(2) ** 0.5
        return {
            "pairs": pairs,
            "steps": torch.arange(x.size(2)).double()[None].contiguous(),
            "half": y[..., : x.size(2) // 2],
        }


def sizes_inputs(batch, length):
    return randn(batch, 4, length), randn(batch, length) > 0


def test_squeeze_without_an_axis_drops_what_the_trace_dropped(client):
    def pooled(x):
        return torch.nn.functional.max_pool2d(x, 4).squeeze().softmax(-1), (x == x.max()).flatten().nonzero().squeeze()

    result = client.export(pooled, (torch.randn(2, 3, 4, 4),), dynamo=False, dynamic_axes={"x": [0, 2, 3]})
    assert list(result.outputs.values()) == ["f32[x_0,3]", "i64[]"]


def test_sizes_stay_symbolic_and_writes_are_followed(client, tmp_path):
    model, path = Sizes().eval(), tmp_path / "m.onnx"
    axes = {"x": {0: "batch", 2: "time steps"}, "mask": {0: "batch", 1: "time steps"}}
    result = client.export(model, sizes_inputs(2, 5), path, dynamic_axes=axes, dynamo=False, opset=11, verify=True)
    assert result.outputs == {
        "pairs": "f32[3*batch*time_steps,1]",
        "steps": "f64[1,time_steps]",
        "half": "f32[batch,6,time_steps//2]",
    }
    assert_matches(path, model, sizes_inputs(1, 2), sizes_inputs(3, 8))


class ManyParts(nn.Module):
    def forward(self, x):
        y = x.clone()
        parts = y.split(2, 1)
        for i in range(1, len(parts)):
            parts[i].add_(parts[i - 1])
        return y, parts[-1]


def test_the_parts_of_a_long_split_keep_their_dims(client, tmp_path):
    model, path = ManyParts().eval(), tmp_path / "m.onnx"
    for opset in (11, 18):
        result = client.export(model, (randn(3, 300),), path, dynamic_axes={"x": {0: "n"}}, dynamo=False, opset=opset)
        assert list(result.outputs.values()) == ["f32[n,300]", "f32[n,2]"]
        assert "Shape" not in {node.op_type for node in validate(path, opset).graph.node}
        assert_matches(path, model, (randn(2, 300),))


def test_a_number_that_is_both_subtracted_and_stored(client, tmp_path):
    class Last(nn.Module):
        def forward(self, lengths):
            mask = torch.zeros(2, 5, dtype=torch.int64)
            mask[torch.arange(2), lengths - 1] = 1
            return mask

    client.export(Last(), (torch.tensor([2, 4]),), tmp_path / "m.onnx", dynamo=False, verify=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1) * torch.tensor(1).to(x),
        lambda x: torch.maximum(x * 0.5, torch.tensor(0.5, dtype=torch.float64)),
        lambda x: (x + 2) * torch.stack([torch.tensor(2), torch.tensor(3)]).sum(),
    ],
)
def test_a_number_and_an_equal_tensor(client, tmp_path, function):
    client.export(function, (randn(3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False, verify=True)


def test_a_function_that_calls_a_module(client, tmp_path):
    layer = nn.Linear(3, 2)
    client.export(lambda x: layer(x), randn(4, 3), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert_matches(tmp_path / "m.onnx", layer, (randn(7, 3),))
    assert layer.weight.requires_grad


def test_torchscript_modules(client, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 2)).eval()
    x, path = randn(2, 3, 4, 4), tmp_path / "m.onnx"
    trace(model, x).save(tmp_path / "saved.pt")
    for module in (load(tmp_path / "saved.pt"), script(model), freeze(script(model))):
        client.export(module, (x,), path, input_names=["image"], dynamic_axes={"image": [0]}, verify=True)
        assert_matches(path, model, (randn(5, 3, 4, 4),))


def test_the_file_is_read_without_python(client, tmp_path):
    model = nn.Sequential(nn.Linear(40, 30), nn.Tanh())
    traced, path = tmp_path / "träced graph.onnx", tmp_path / "m.onnx"
    client.trace(model, (randn(2, 40),), traced, dynamic_shapes=({0: Dim("rows")},))
    binary.export(traced, path, 11, ["--dim", "rows=7", "--input-names", "x"])
    assert_matches(path, model, (randn(7, 40),))
    assert b"test_tracing" not in path.read_bytes() and b"linear.py" not in path.read_bytes()
    with pytest.raises(binary.Refused, match="is an ONNX model, not an exported program"):
        binary.export(path, tmp_path / "again.onnx", 11)

    def refusal(change):
        damaged = onnx.load(traced, load_external_data=False)
        change(damaged)
        (tmp_path / "damaged.onnx").write_bytes(damaged.SerializeToString())
        with pytest.raises(binary.Refused) as refused:
            binary.export(tmp_path / "damaged.onnx", tmp_path / "out.onnx", 11)
        return str(refused.value)

    past_the_inputs = json.dumps({"arguments": [{"name": "self", "kind": "ARGUMENT_KIND_TENSOR", "int": 5}]}).encode()
    assert "version 2" in refusal(lambda m: setattr(m, "model_version", 2))
    assert "do not match its inputs" in refusal(lambda m: setattr(m.graph.node[1].attribute[0], "s", past_the_inputs))
    assert "not a call" in refusal(lambda m: m.graph.node[0].ClearField("attribute"))
    assert "no type and rank" in refusal(lambda m: m.graph.ClearField("value_info"))
    assert "with a type and a rank" in refusal(lambda m: m.graph.input[0].ClearField("type"))
