"""Whole models whose weights are not float32."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from oracle.assertions import assert_exports, assert_refused


def tagger(dtype):
    layers = nn.Embedding(10, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 10)
    layers[2].weight = layers[0].weight
    return nn.Sequential(*layers, nn.Softmax(-1)).to(dtype).eval()


@pytest.mark.parametrize(
    ("dtype", "opsets"), [(torch.float16, (9, 18)), (torch.bfloat16, (13, 28)), (torch.float64, (9, 28))], ids=str
)
def test_a_transformer_keeps_its_type(dtype, opsets):
    assert_exports(
        tagger(dtype),
        [torch.arange(10).view(2, 5)],
        dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),
        other_inputs=[[torch.tensor([[3]])]],
        opsets=opsets,
    )


def test_bfloat16_below_opset_13_names_the_opset():
    layer, x = nn.Linear(2, 2).bfloat16(), torch.ones(1, 2).bfloat16()
    assert_refused(layer, [x], match=r"(?s)bf16 first appears in opset 13.*--opset 13", opsets=(9, 12))


def test_a_small_bfloat16_constant_needs_no_later_opset():
    scale, shifts = torch.tensor(11.3).bfloat16(), torch.tensor([0.1, -3.0]).bfloat16()
    assert_exports(lambda x: x * scale.to(x.dtype) + shifts, [torch.randn(3, 2)], opsets=(9, 11))


def test_a_float64_convolution_names_the_fix():
    layer, x = nn.Conv1d(1, 1, 2).double(), torch.ones(1, 1, 4).double()
    assert_refused(layer, [x], match="cannot run Conv on f64.*float32")
