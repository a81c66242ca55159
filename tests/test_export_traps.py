"""Programs that exporters are known to get wrong. Each stands for a kind of fault."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn, randn
from torch.export import Dim

from oracle.assertions import assert_exports, assert_exports_images, op_types

BATCH = ({0: Dim.DYNAMIC},)
SIDES = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)


def test_nearest_upsampling_keeps_the_opset():
    assert_exports_images(nn.Upsample(scale_factor=2), [11, 17], channels=3)


def test_pad_then_max_pool_keeps_the_opset():
    assert_exports_images(lambda x: F.max_pool2d(F.pad(x - 2, (1, 1, 1, 1)), 3, 2), [11, 16], channels=3)


def test_conv_silu_chunk_cat_keeps_the_opset():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 8, 3)

        def forward(self, x):
            left, right = F.silu(self.conv(x)).chunk(2, 1)
            return torch.cat([right, left, left + right], 1)

    assert_exports_images(Block(), [12], channels=3)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_convolution_attributes_are_spelled_out(kind, rank):
    module = getattr(nn, f"{kind}{rank}d")(2, 4, 3)
    for model in assert_exports(module, [randn(1, 2, *[5] * rank)], opsets=[9, 11, 18]).values():
        (node,) = [node for node in model.graph.node if node.op_type == kind]
        attributes = {attribute.name: list(attribute.ints) or attribute.i for attribute in node.attribute}
        ones = [1] * rank
        want = {"kernel_shape": [3] * rank, "strides": ones, "dilations": ones, "pads": [0, 0] * rank, "group": 1}
        assert {name: attributes.get(name) for name in want} == want


@pytest.mark.parametrize("tied", [False, True])
def test_folded_weights_do_not_collide(tied):
    first, second = (nn.Conv2d(4, 4, 3, padding=1, bias=False) for _ in range(2))
    if tied:
        second.weight = first.weight
    norms = [nn.BatchNorm2d(4) for _ in range(2)]
    for norm in norms:
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(tensor, 0.5, 2)
    models = assert_exports_images(nn.Sequential(first, norms[0], second, norms[1]).eval(), [11, 18], channels=4)
    if not tied:
        assert all(op_types(model) == ["Conv", "Conv"] for model in models.values())


@pytest.mark.parametrize("count_include_pad", [True, False])
def test_average_pool_edge_windows(count_include_pad):
    pool = nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=count_include_pad)
    assert_exports(pool, [randn(1, 2, 6, 8)], opsets=[10, 11, 18, 19, 22])
    others = [[randn(1, 2, 7, 9)], [randn(1, 2, 5, 4)]]
    assert_exports(pool, [randn(1, 2, 6, 8)], dynamic_shapes=SIDES, other_inputs=others, opsets=[11, 18, 22])


@pytest.mark.parametrize("options", [{}, {"padding": 1}, {"padding": 1, "ceil_mode": True, "count_include_pad": False}])
def test_average_pool_divisor_override(options):
    assert_exports_images(nn.AvgPool2d(3, 2, divisor_override=4, **options), [11, 18])


@pytest.mark.parametrize(("shift", "dim"), [(2, -1), (-7, 1), (-7, 0), (5, 1)])
def test_roll(shift, dim):
    others = [[randn(4, 5)], [randn(1, 5)]]
    assert_exports(lambda x: x.roll(shift, dim), [randn(3, 5)], dynamic_shapes=BATCH, other_inputs=others)


def test_adaptive_average_pool_of_sizes_that_do_not_divide():
    pool = nn.AdaptiveAvgPool2d(3)
    assert_exports(pool, [randn(1, 2, 7, 8)])
    others = [[randn(1, 2, 10, 5)], [randn(1, 2, 9, 6)], [randn(1, 2, 2, 4)]]
    assert_exports(pool, [randn(1, 2, 7, 8)], dynamic_shapes=SIDES, other_inputs=others)


@pytest.mark.parametrize("mode", ["bicubic", "bilinear"])
def test_antialiased_resize(mode):
    def resize(x):
        return F.interpolate(x, (4, 5), mode=mode, antialias=True)

    assert_exports(resize, [randn(2, 2, 9, 12)], dynamic_shapes=BATCH, other_inputs=[[randn(1, 2, 9, 12)]])
    assert_exports(resize, [randn(1, 2, 9, 12)], dynamic_shapes=SIDES, other_inputs=[[randn(1, 2, 14, 7)]], opsets=[18])


def test_deformable_convolution():
    def inputs(batch):
        return [randn(batch, 4, 6, 7), randn(batch, 18, 6, 7), torch.rand(batch, 9, 6, 7)]

    module = torchvision.ops.DeformConv2d(4, 6, 3, padding=1, groups=2)
    assert_exports(module, inputs(2), dynamic_shapes=BATCH * 3, other_inputs=[inputs(3), inputs(1)], opsets=[19])


def boxes(count):
    corners = 6 * torch.rand(count, 2)
    return torch.cat([corners, corners + 2 + 4 * torch.rand(count, 2)], 1)


def test_non_maximum_suppression():
    def inputs(count):
        return [boxes(count), randn(count)]

    assert_exports(
        lambda corners, scores: torchvision.ops.nms(corners, scores, 0.3),
        inputs(12),
        dynamic_shapes=BATCH * 2,
        other_inputs=[inputs(30), inputs(1)],
    )


@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize(("aligned", "opsets"), [(False, [11, 18]), (True, [18])])
def test_roi_align(aligned, opsets, sampling_ratio):
    def inputs(count):
        return [randn(2, 3, 8, 8), torch.cat([torch.randint(2, (count, 1)), boxes(count)], 1)]

    module = torchvision.ops.RoIAlign((2, 3), 0.5, sampling_ratio, aligned)
    assert_exports(module, inputs(4), dynamic_shapes=(None, *BATCH), other_inputs=[inputs(7)], opsets=opsets)


def test_gru_with_a_dynamic_batch():
    # torch.export freezes the time axis, so only a trace can leave that one dynamic.
    gru = nn.GRU(4, 6, batch_first=True).eval()
    assert_exports(gru, [randn(2, 5, 4)], dynamic_shapes=BATCH, other_inputs=[[randn(3, 5, 4)], [randn(1, 5, 4)]])
