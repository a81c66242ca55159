"""Quantization: eager-mode models through tracing, and the operators that torch.export captures."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torch.ao.nn.intrinsic.quantized as nniq
import torch.ao.nn.quantized as nnq
import torch.ao.quantization.fx._decomposed  # registers quantized_decomposed
from torch import nn, randn
from torch.ao import quantization
from torch.export import Dim
from torch.nn import functional as F

from oracle import binary
from oracle.assertions import assert_exports, assert_refused, op_types
from oracle.capture import Function
from oracle.runtime import Session, validate

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

Q, DECOMPOSED = torch.ops.quantized, torch.ops.quantized_decomposed
STEP, ZERO = 0.03, 110


def packed(layer, per_channel):
    """Gives a layer weights of 7 bits, with which no CPU's kernels saturate."""
    weight = randn(layer.weight().shape).clamp(-3, 3) / 4
    channels = len(weight)
    if per_channel:
        scales, zeros = torch.linspace(0.012, 0.03, channels), torch.zeros(channels, dtype=torch.int64)
        weight = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
    else:
        weight = torch.quantize_per_tensor(weight, 0.012, 0, torch.qint8)
    layer.set_weight_bias(weight, randn(layer.bias().shape))
    layer.scale, layer.zero_point = 2 * STEP, ZERO
    return layer


class Layers(nn.Module):
    """Applies each operator to the quantized input, so that none inherits another's rounding."""

    def __init__(self, per_channel):
        super().__init__()
        layers = {"linear": nnq.Linear(6, 5), "linear_relu": nniq.LinearReLU(6, 5)}
        for n in (1, 2, 3):
            layers[f"conv{n}d"] = getattr(nnq, f"Conv{n}d")(4, 6, 3, stride=2, padding=1, groups=2)
            layers[f"conv{n}d_relu"] = getattr(nniq, f"ConvReLU{n}d")(4, 3, 2, dilation=2)
            layers[f"conv_transpose{n}d"] = getattr(nnq, f"ConvTranspose{n}d")(4, 3, 3, 2, 1, 1)
        self.layers = nn.ModuleDict({k: packed(v, per_channel and "transpose" not in k) for k, v in layers.items()})
        self.weight, self.bias = nn.Parameter(randn(4)), nn.Parameter(randn(4))
        self.row = nn.Parameter(randn(6))

    def forward(self, volume):
        q = torch.quantize_per_tensor(volume, 0.04, 120, torch.quint8)
        by_rank = {"1d": q[:, :, 0, 0], "2d": q[:, :, 0], "3d": q}
        results = {}
        for name, layer in self.layers.items():
            results[name] = layer(next((x for rank, x in by_rank.items() if rank in name), by_rank["1d"]))
        x, y = by_rank["2d"], torch.quantize_per_tensor(volume[:, :, 1], 0.05, 100, torch.quint8)
        return results | {
            "add": Q.add(x, y, STEP, ZERO),
            "add_relu": Q.add_relu(x, y, STEP, ZERO),
            "mul": Q.mul(x, y, STEP, ZERO),
            "cat": Q.cat([x, y], 1, STEP, ZERO),
            "hardswish": Q.hardswish(x, STEP, ZERO),
            "sigmoid": Q.sigmoid(x, 0.005, 3),
            "leaky_relu": Q.leaky_relu(x, 0.2, False, STEP, ZERO),
            "layer_norm": Q.layer_norm(x, [6], self.row, self.row, 1e-5, STEP, ZERO),
            "group_norm": Q.group_norm(x, 2, self.weight, self.bias, 1e-5, STEP, ZERO),
            "instance_norm": Q.instance_norm(x, self.weight, self.bias, 1e-5, STEP, ZERO),
            "batch_norm2d": Q.batch_norm2d(x, self.weight, self.bias, self.bias, self.weight.abs(), 0.1, STEP, ZERO),
            "add_scalar": Q.add_scalar(x, 0.7),
            "mul_scalar": Q.mul_scalar(x, -0.3),
            "elu": Q.elu(x, STEP, ZERO, 0.5),
            "softmax": Q.softmax(x, 1, 1 / 256, 0),
            "relu6": Q.relu6(x.clone(), True),
            "relu": x.relu(),
            "hardtanh": F.hardtanh(x),
            "max_pool": F.max_pool2d(x, 2),
            "avg_pool": F.avg_pool2d(x, 2),
            "adaptive_avg_pool": F.adaptive_avg_pool2d(x, 1),
            "mean": x.mean((2, 3)),
            "upsample": F.interpolate(x, scale_factor=2.0),
            "view": x.transpose(1, 2).reshape(x.size(0), -1),
            "signed": torch.quantize_per_tensor(volume, 0.02, -5, torch.qint8).relu(),
        }


@pytest.mark.parametrize(("per_channel", "opsets"), [(False, (10, 18, 28)), (True, (13,))])
def test_operators_are_within_one_step(client, tmp_path, per_channel, opsets):
    model, traced = Layers(per_channel).eval(), tmp_path / "traced.onnx"
    client.trace(model, (randn(2, 4, 5, 5, 6),), traced, dynamic_axes={"volume": {0: "batch"}})
    in_file = {node.op_type for node in onnx.load(traced).graph.node if node.domain == "quantized"}
    assert in_file >= set(list(model(randn(1, 4, 5, 5, 6)))[:21])
    for opset in opsets:
        path = tmp_path / f"{opset}.onnx"
        binary.export(traced, path, opset, ["--check"])
        graph = validate(path, opset).graph
        assert opset == 28 or {"QuantizeLinear", "DequantizeLinear"} <= {node.op_type for node in graph.node}
        for batch in (2, 1, 3):
            x = randn(batch, 4, 5, 5, 6) * 1.5
            with torch.no_grad():
                want = model(x)
            assert [output.name for output in graph.output] == list(want)
            for (name, q), got in zip(want.items(), Session(path).run([x.numpy()]), strict=True):
                integers = q.int_repr().numpy()
                assert (got.dtype, got.shape) == (integers.dtype, integers.shape), name
                assert np.abs(got.astype(int) - integers).max() <= 1, f"{name} at opset {opset}"
    if per_channel:
        with pytest.raises(client.OpdockError) as refusal:
            client.export(traced, (), tmp_path / "old.onnx", opset=12)
        assert {d.lowest_opset for d in refusal.value.diagnostics} == {13}


def test_dynamic_linear_follows_each_input(client, tmp_path):
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(16, 8)).eval())
    client.export(model, (randn(2, 3, 16),), tmp_path / "m.onnx", opset=13, dynamic_shapes=({0: Dim("n")},))
    session = Session(tmp_path / "m.onnx")
    for x in (randn(5, 3, 16), 100 * randn(1, 3, 16).abs(), torch.zeros(2, 3, 16)):
        want = model(x).numpy()
        np.testing.assert_allclose(session.run([x.numpy()])[0], want, atol=1e-4 * np.abs(want).max())


def test_quantized_inputs_and_writes_through_views(client, tmp_path):
    def function(q):
        y = q.clone()
        before = y.dequantize()
        y[0].relu_()
        return before, Q.relu6(y[1], True), y.dequantize(), y.int_repr()

    q = torch.quantize_per_tensor(randn(3, 8) * 5, 0.125, 100, torch.quint8)
    result = client.export(Function(function), (q,), tmp_path / "m.onnx", verify=True, tolerance=0)
    assert result.inputs == {"q": "u8[3,8]"}


def test_a_write_that_no_schema_shows_is_kept(client, tmp_path):
    def function(x):
        q = torch.quantize_per_tensor(x, 0.125, 100, torch.quint8)
        nnq.ReLU6(inplace=True)(q[0])
        return q.dequantize()

    client.export(function, (randn(3, 8) * 9,), tmp_path / "m.onnx", dynamo=False, verify=True, tolerance=0)


def test_a_function_that_quantizes_is_traced(client, tmp_path):
    model = Function(lambda x: torch.quantize_per_tensor(x, 0.25, 9, torch.quint8).dequantize())
    client.export(model, (randn(9),), tmp_path / "m.onnx", verify=True, tolerance=0)


def test_a_scale_that_depends_on_data_is_not_frozen(client, tmp_path):
    model = Function(lambda x: torch.quantize_per_tensor_dynamic(x, torch.quint8, False).relu().dequantize())
    with pytest.raises(client.OpdockError, match="depends on data"):
        client.export(model, (randn(9),), tmp_path / "m.onnx", dynamo=False)


def test_verify_finds_a_quantized_node_that_is_off_by_more_than_a_step(client, tmp_path):
    model = Function(
        lambda x: torch.quantize_per_tensor(x + torch.rand_like(x), 0.03, 99, torch.quint8).relu().dequantize()
    )
    with pytest.raises(client.VerificationError, match="aten::rand_like"):
        client.export(model, (randn(99),), tmp_path / "m.onnx", verify=True, dynamo=False)


def test_models_prepared_with_fake_quantization(client, tmp_path):
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU(), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig("x86", version=0)
    quantization.prepare_qat(model, inplace=True)(randn(4, 3, 8, 8))
    model.eval().apply(quantization.disable_observer)
    client.export(model, (randn(2, 3, 8, 8),), tmp_path / "m.onnx", opset=13, verify=True)
    assert op_types(validate(tmp_path / "m.onnx", 13)).count("QuantizeLinear") == 3


def test_per_tensor_operators_of_programs():
    def function(x, scale, zero):
        q = DECOMPOSED.quantize_per_tensor(x, 0.03125, -3, -127, 127, torch.int8)
        chosen = DECOMPOSED.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)
        wide = DECOMPOSED.quantize_per_tensor.tensor(x, scale, zero.long(), -(2**15), 2**15 - 1, torch.int16)
        return (
            *(torch.fake_quantize_per_tensor_affine(x, 0.0625, 4, *r) for r in ((0, 255), (0, 15), (-500, 500))),
            torch.fake_quantize_per_tensor_affine(x, scale, zero, -128, 127),
            q,
            DECOMPOSED.dequantize_per_tensor(q, 0.03125, -3, -127, 127, torch.int8),
            DECOMPOSED.dequantize_per_tensor(wide.int(), 0.5, 0, -(2**31), 2**31 - 1, torch.int32),
            chosen[0].float(),
            chosen[1],
        )

    def inputs(n):
        return randn(n, 7) * 4, torch.tensor([0.125]), torch.tensor([5], dtype=torch.int32)

    assert_exports(function, inputs(3), other_inputs=[inputs(3)], opsets=(10, 18, 21, 28))


def test_per_channel_operators_of_programs():
    scales, zeros = torch.tensor([0.5, 0.125, 0.03125]), torch.tensor([0, 3, 9], dtype=torch.int32)

    def function(x):
        q = DECOMPOSED.quantize_per_channel(x, scales, zeros.long(), 1, -127, 127, torch.int8)
        return (
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, 0, 255),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, 0, 127),
            q,
            DECOMPOSED.dequantize_per_channel(q, scales, zeros.long(), 1, -127, 127, torch.int8),
            DECOMPOSED.dequantize_per_channel(q, scales, None, 1, -127, 127, torch.int8),
        )

    assert_exports(function, (randn(2, 3, 5) * 4,), opsets=(13, 28))
    assert_refused(function, (randn(2, 3, 5),), opsets=(12,), match="opset 13")


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_torchvision_models(client, tmp_path, name):
    from torchvision.models import quantization as models

    model = getattr(models, name)(weights=None, num_classes=100)
    for module in model.modules():  # With fitting statistics the signal does not fade, as it would at initialisation.
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    images = randn(8, 3, 96, 96)
    with torch.no_grad():
        model.train()(images)
        model.eval().fuse_model()
        model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
        quantization.prepare(model, inplace=True)(images)
        x = randn(4, 3, 96, 96)
        unquantized = copy.deepcopy(model)(x).numpy()
    quantization.convert(model, inplace=True)

    # verify holds each node to one step. At the end, the steps that they add must stay below quantization's own error.
    path = tmp_path / "m.onnx"
    client.export(model, (images,), path, opset=13, dynamic_axes={"x": {0: "batch"}}, verify=True)
    validate(path, 13)
    got, want = Session(path).run([x.numpy()])[0], model(x).numpy()
    step = [module.scale for module in model.modules() if isinstance(module, nnq.Linear)][-1]
    ours, inherent = (np.abs(other - want).mean() / step for other in (got, unquantized))
    print(f"{name}: {ours:.2f} steps from PyTorch on average, which is {inherent:.2f} from the float model")
    assert ours < inherent
