"""Models whose weights torchao has quantized keep their integers."""

import pytest
import torch
from onnx import TensorProto
from torch import nn, randn
from torch.export import Dim
from torchao import quantization
from torchao.quantization.granularity import PerAxis, PerGroup

from oracle.assertions import assert_exports, op_types
from oracle.marks import slow

CONFIGS = {
    "int8": lambda: quantization.Int8WeightOnlyConfig(),
    "int8 in groups": lambda: quantization.Int8WeightOnlyConfig(granularity=PerGroup(32)),
    "int4": lambda: quantization.IntxWeightOnlyConfig(torch.int4, PerGroup(32), quantization.MappingType.ASYMMETRIC),
    "int4 by channel": lambda: quantization.IntxWeightOnlyConfig(torch.int4, PerAxis(0)),
}
WEIGHTS = 64 * 96 + 96 * 32


def quantized(name):
    model = nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 32, bias=False)).eval()
    quantization.quantize_(model, CONFIGS[name]())
    return model


def stored(model, *types):
    """Counts the bytes of the initializers of these types."""
    return sum(len(t.raw_data) for t in model.graph.initializer if t.data_type in types)


@pytest.mark.parametrize("decompose", [False, slow(True)])
@pytest.mark.parametrize("name", ["int8", "int4", slow("int8 in groups"), slow("int4 by channel")])
def test_a_saved_program(name, decompose):
    options = {"dynamic_shapes": ({0: Dim.DYNAMIC},), "other_inputs": [[randn(1, 3, 64)]], "decompose": decompose}
    models = assert_exports(quantized(name), [randn(2, 3, 64)], opsets=(11, 21), **options)
    assert stored(models[11], TensorProto.INT8) >= WEIGHTS
    assert all(stored(model, TensorProto.FLOAT) < WEIGHTS for model in models.values())
    if name == "int4":
        assert WEIGHTS / 2 <= stored(models[21], TensorProto.INT4) < WEIGHTS * 0.6


@pytest.mark.parametrize(("name", "bits"), [("int4", 4), slow("int8 in groups", 8)])
def test_onnx_runtime_gets_its_own_operator(name, bits):
    (model,) = assert_exports(quantized(name), [randn(2, 64)], opsets=(18,), flags=["--contrib"]).values()
    assert op_types(model).count("MatMulNBits") == 2
    assert stored(model, TensorProto.UINT8) == pytest.approx(WEIGHTS * bits / 8, rel=0.05)


@pytest.mark.parametrize("name", [slow("int8"), "int4"])
def test_a_live_module(client, name):
    model = client.export(quantized(name), (randn(2, 64),), opset=21, verify=True).model_proto
    assert stored(model, TensorProto.INT8, TensorProto.INT4) >= WEIGHTS / 2
    assert stored(model, TensorProto.FLOAT) < WEIGHTS
