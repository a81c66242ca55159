"""Neural-network layers, at the opsets and dynamic sizes that PyTorch's operator samples do not reach."""

import itertools
import math

import torch
import torch.nn.functional as F
import torchvision
from torch import nn, rand, randn
from torch.export import Dim

from oracle.assertions import UNCHECKED, assert_exports, assert_exports_images, assert_refused, op_types

aten = torch.ops.aten
BATCH = {0: Dim.DYNAMIC}
IMAGES = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)


def test_linear_on_a_matrix_is_one_gemm():
    models = assert_exports(nn.Linear(3, 4), [randn(2, 3)], dynamic_shapes=(BATCH,), opsets=[9, 18])
    assert all(op_types(model) == ["Gemm"] for model in models.values())


def test_matrix_products():
    def products(x, w, nans):
        whole = (3 * x).long()
        return (
            F.linear(x, w),
            F.linear(x, w[0]),
            torch.addmm(nans, x, w.t(), beta=0, alpha=2),
            torch.addmm(w[:, 0], x, w.t(), beta=0.5, alpha=-2),
            torch.addmm(whole[0, 0], whole, whole.t(), beta=2, alpha=3),
            x[:, :0] @ w[:, :0].t(),
        )

    assert_exports(products, [randn(2, 3), randn(4, 3), torch.full((4,), math.nan)], opsets=[9, 18])


def test_convolutions():
    def convolutions(x, w):
        return (
            F.conv_transpose1d(x, w, w[0, :, 0], stride=2, padding=1, output_padding=3, dilation=4),
            F.conv1d(x[0], w, padding="same", dilation=3),
            torch.conv_tbc(x.transpose(1, 2).contiguous(), w, w[0, 0], 1),
        )

    assert_exports(convolutions, [randn(2, 3, 5), randn(3, 3, 2)], opsets=[9, 18])


def test_pool_windows_at_any_size():
    def pools(x):
        return (
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 2, 3, 1, ceil_mode=True, count_include_pad=False),
            F.max_pool2d(x, 1, 2, ceil_mode=True),
            *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            *F.max_pool2d(x.round(), 2, 3, 0, dilation=3, ceil_mode=True, return_indices=True),
            *F.max_pool2d(x, 2, 1, 1, dilation=3, return_indices=True),
            F.adaptive_avg_pool2d(x, (3, 9)),
            *F.adaptive_max_pool2d(x.round(), (4, 3), return_indices=True),
        )

    assert_exports_images(pools, [9, 11, 22], flags=UNCHECKED)


def test_an_infinity_stays_in_its_own_windows():
    x = randn(1, 4, 8)
    x[0, 0, 3] = math.inf
    assert_exports(lambda x: (F.adaptive_avg_pool1d(x, 3), F.fold(x, (3, 5), 2)), [x], opsets=[9, 18])


def test_resizes_at_any_size():
    def resizes(x):
        modes = [{"mode": "nearest"}, {"mode": "bicubic"}, {"mode": "bilinear", "align_corners": True}]
        targets = [{"size": (1, 13)}, {"scale_factor": (2, 3)}, {"scale_factor": (0.5, 1.7)}]
        return [F.interpolate(x, **mode, **target) for mode, target in itertools.product(modes, targets)]

    assert_exports_images(resizes, [9, 10, 11, 18])


def test_nearest_rounds_as_pytorch_does():
    pairs = [(2, 82), (14, 46), (26, 22), (6, 74), (10, 4)]

    def resizes(x):
        modes = ["nearest", "nearest-exact"]
        return [F.interpolate(x[..., :n], size, mode=mode) for (n, size), mode in itertools.product(pairs, modes)]

    assert_exports(resizes, [randn(1, 1, 26)], opsets=[9, 18])


def test_scales_that_round_to_a_whole_multiple():
    def resizes(x):
        modes = ["nearest", "nearest-exact", "bilinear", "bicubic", "inter-area"]
        scales = [1.1, (1.1, 2.1), (40, 1.1), (0.6, 0.75)]
        return [F.interpolate(x, scale_factor=scale, mode=mode) for mode, scale in itertools.product(modes, scales)]

    assert_exports(resizes, [randn(1, 1, 4, 8)], opsets=[18])


def test_common_resizes_are_one_node():
    for layer in [nn.Upsample(scale_factor=2), nn.Upsample((16, 20), mode="bilinear")]:
        models = assert_exports(layer, [randn(2, 2, 8, 10)], dynamic_shapes=(BATCH,))
        assert all(op_types(model) == ["Resize"] for model in models.values())


def test_norms():
    def norms(x):
        weight, bias = x[0, :, 0, 0], x[0, :, 1, 1]
        return (
            F.batch_norm(x, bias, weight.exp()),
            F.batch_norm(x, None, None, weight, bias, training=True),
            F.instance_norm(x, weight=weight),
            F.group_norm(x, 1, weight, bias),
            F.group_norm(x, 2, None, bias),
            F.layer_norm(x, x.shape[2:]),
            F.rms_norm(x.movedim(1, -1), [2], weight),
        )

    others = [[randn(1, 2, 3, 4)]]
    x = randn(2, 2, 8, 10)
    assert_exports(norms, [x], dynamic_shapes=(IMAGES,), other_inputs=others, opsets=[11, 23])


def test_batch_norm_in_training_is_refused():
    assert_refused(nn.BatchNorm1d(3, affine=False), [randn(4, 3)], match=r"eval\(\)")


def test_attention_masks():
    def attend(q, k, v, mask):
        added = torch.where(mask, q[:, :1, :, :1], -math.inf)
        options = [{}, {"is_causal": True, "scale": 0.3}, {"attn_mask": mask}, {"attn_mask": added}]
        options += [{"attn_mask": mask[:, :, :1]}, {"attn_mask": mask[0, 0, :, :1]}]
        return [F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **each) for each in options]

    def inputs(batch, queries, keys):
        mask = rand(batch, 1, queries, keys) < 0.6
        mask[0, 0, 0] = False
        return [randn(batch, 4, queries, 8), randn(batch, 2, keys, 8), randn(batch, 2, keys, 6), mask]

    shapes = (*[dict.fromkeys((0, 2), Dim.DYNAMIC)] * 3, IMAGES)
    others = [inputs(1, 1, 4), inputs(3, 6, 2)]
    assert_exports(attend, inputs(2, 3, 5), dynamic_shapes=shapes, other_inputs=others, opsets=[9, 18, 23, 24, 25])


def test_transformer_fast_paths():
    def fast(x, padding, qkv, bias):
        projections = (qkv, bias, qkv[:8], bias[:8])
        rest = (bias[:8], bias[8:16], bias[16:], bias[:8], qkv[:8], bias[:8], qkv[8:16], bias[8:16])
        return (
            *aten._native_multi_head_attention(x, x, x, 8, 2, *projections, padding, True, True, 1),
            aten._transformer_encoder_layer_fwd(x, 8, 2, *projections, True, True, 1e-5, *rest, padding, 1),
            aten._transformer_encoder_layer_fwd(x, 8, 2, *projections, False, False, 1e-5, *rest),
        )

    padding = torch.tensor([[False, False, True], [False, False, False]])
    assert_exports(fast, [randn(2, 3, 8), padding, randn(24, 8) / 3, randn(24)])


def test_recurrent_layers():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True)
            self.projected = nn.LSTM(3, 4, 1, bidirectional=True, proj_size=3, batch_first=True)
            self.gru = nn.GRU(3, 4, 2, bias=False, batch_first=True)
            self.rnn = nn.RNN(3, 4, nonlinearity="relu", bidirectional=True, batch_first=True)
            self.cells = nn.ModuleList([nn.LSTMCell(3, 3), nn.GRUCell(3, 3), nn.RNNCell(3, 3)])

        def forward(self, x):
            first, second = x[:, 0], x[:, 1]
            states = (x[:, :2].transpose(0, 1), x[:, :4, :2].permute(2, 0, 1))
            cells = [self.cells[0](first, (second, first)), self.cells[1](first, second), self.cells[2](first, second)]
            return self.lstm(x), self.projected(x, states), self.gru(x), self.rnn(x), cells

    others = [[randn(1, 5, 3)], [randn(4, 5, 3)]]
    assert_exports(Layers().eval(), [randn(3, 5, 3)], dynamic_shapes=(BATCH,), other_inputs=others, opsets=[9, 14, 22])


def test_embedding_bags_with_dynamic_offsets():
    def bags(weight, indices, offsets):
        options = [{"mode": "sum", "per_sample_weights": indices / 3}, {"mode": "mean", "padding_idx": -1}]
        options += [{"mode": "max"}, {"mode": "mean", "include_last_offset": True}]
        return [F.embedding_bag(indices, weight, offsets, **each) for each in options]

    def inputs(*offsets):
        return [randn(4, 3), torch.randint(4, (offsets[-1],)), torch.tensor(offsets)]

    others = [inputs(0, 1, 9), inputs(0, 0)]
    assert_exports(
        bags,
        inputs(0, 2, 2, 6),
        dynamic_shapes=(None, BATCH, BATCH),
        other_inputs=others,
        opsets=[9, 18],
        flags=UNCHECKED,
    )


def test_grid_sampling_at_any_size():
    def samples(x):
        grid = F.affine_grid(x[:, :, 0, :3], [x.shape[0], 2, 3, 5], align_corners=False)
        options = itertools.product(["nearest", "bilinear", "bicubic"], ["zeros", "border", "reflection"], [0, 1])
        return [F.grid_sample(x, grid, mode, padding, bool(corners)) for mode, padding, corners in options]

    assert_exports_images(samples, [11, 16, 20], sizes=[(3, 1, 7), (1, 6, 4)])


def test_half_precision_grids_round_their_positions():
    def samples(x, grid):
        return [F.grid_sample(x, grid, "bilinear", padding, False) for padding in ["zeros", "reflection"]]

    assert_exports(samples, [randn(1, 1, 5, 30).half(), randn(1, 6, 6, 2).half()], opsets=[18])


def test_patches_at_any_size():
    def patches(x):
        options = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (3, 2)}
        columns = F.unfold(x, **options)
        return columns, F.fold(columns, x.shape[2:], **options)

    assert_exports_images(patches, [9, 18])


def test_torchvision_operators_without_their_onnx_operators():
    def vision(x, rois, offset, weight):
        options = itertools.product([-1, 2], [False, True])
        aligned = [torchvision.ops.roi_align(x, rois, (2, 3), 0.5, *each) for each in options]
        return *aligned, torchvision.ops.deform_conv2d(x, offset, weight, None, (2, 1), (1, 0), (1, 2), offset[:, :12])

    rois = torch.tensor([[0, 1, 2, 9, 11], [1, -6, -5, 30, 8], [1, 3, 3, 3.5, 3.2], [0, 2, 2, 2, 2]])
    inputs = [randn(2, 4, 6, 7), rois, 2 * randn(2, 24, 3, 5), randn(6, 2, 3, 2)]
    assert_exports(vision, inputs, opsets=[9, 11, 19, 22])
