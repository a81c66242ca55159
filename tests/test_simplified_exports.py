"""The exported graph is the one that a vendor's parser expects, and still computes what PyTorch does."""

import random

import pytest
import torch
from torch import nn, randn
from torch.export import Dim

from oracle.assertions import UNCHECKED, assert_exports, op_types

BATCH = ({0: Dim.DYNAMIC},)
BOTH = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)


class Weighted(nn.Module):
    """Calls function(x, weights...) with parameters of the given shapes, named w0, w1 and so on."""

    def __init__(self, function, *shapes):
        super().__init__()
        self.function = function
        for i, shape in enumerate(shapes):
            self.register_parameter(f"w{i}", nn.Parameter(randn(shape)))

    def forward(self, x):
        return self.function(x, *self.parameters())


def disturbed(module):
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            nn.init.uniform_(tensor, 0.5, 1.5)
    return module.eval()


@pytest.mark.parametrize(
    ("convolution", "norm", "shape"),
    [
        (nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6), (2, 4, 7)),
        (nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6, affine=False), (2, 4, 7, 5)),
        (nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last), nn.BatchNorm2d(6, eps=0.5), (2, 4, 7, 5)),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), nn.BatchNorm2d(6), (2, 4, 3, 5)),
    ],
)
def test_batch_norm_folds_into_the_convolution(convolution, norm, shape):
    for model in assert_exports(disturbed(nn.Sequential(convolution, norm)), [randn(shape)]).values():
        assert op_types(model) == [type(convolution).__name__[:-2]]
        assert [tensor.name for tensor in model.graph.initializer] == ["0.weight", "0.bias"]


def test_batch_norm_stays_where_the_convolution_has_another_reader():
    class Residual(nn.Sequential):
        def forward(self, x):
            y = self[0](x)
            return self[1](y) + y

    models = assert_exports(disturbed(Residual(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3))), [randn(1, 2, 4, 4)])
    assert op_types(models[18]) == ["Conv", "BatchNormalization", "Add"]


def test_tied_weights_are_stored_once_for_each_layout():
    def tied(x, table):
        hidden = nn.functional.embedding(x, table) + nn.functional.embedding(x + 1, table)
        return nn.functional.linear(hidden, table), nn.functional.linear(hidden.relu(), table)

    for model in assert_exports(Weighted(tied, (50, 16)), [torch.randint(49, (2, 5))], dynamic_shapes=BOTH).values():
        assert "Transpose" not in op_types(model)
        assert [t.name for t in model.graph.initializer if len(t.dims) == 2] == ["w0", "w0_transposed"]


@pytest.mark.parametrize("dim", [0, 2, None])
def test_weight_norm_folds(dim):
    module = disturbed(nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 16, 5), dim=dim))
    for model in assert_exports(module, [randn(2, 8, 9)]).values():
        assert op_types(model) == ["Conv"]


WEIGHT_STEPS = [
    lambda w: w.transpose(0, 2),
    lambda w: w.permute(1, 2, 0),
    lambda w: w.reshape(w.shape[2], w.shape[0], -1),
    lambda w: w[1:, :, ::2],
    lambda w: w[:, -5:],
    lambda w: w.flip(1),
    lambda w: torch.cat(w.split([1, w.shape[2] - 1], 2)[::-1], 2),
    lambda w: w[:, torch.tensor([-1, 0, 1])],
    lambda w: w - w.mean(1, keepdim=True),
    lambda w: w * w[:1].sigmoid() / 3,
    lambda w: torch.where(w > 0, w, -w.exp()),
    lambda w: w.half().float(),
]


@pytest.mark.parametrize("seed", range(6))
def test_random_arithmetic_on_a_weight_folds(seed):
    steps = random.Random(seed).sample(WEIGHT_STEPS, 5)

    def function(x, w):
        for step in steps:
            w = step(w)
        return x + w

    for model in assert_exports(Weighted(function, (12, 10, 14)), [randn(1)]).values():
        assert op_types(model) == ["Add"]


def test_what_grows_is_not_folded():
    module = Weighted(lambda x, w: x @ (w[:, None] * w).expand(2, -1, -1), (256,))
    for model in assert_exports(module, [randn(3, 256)]).values():
        assert model.ByteSize() < 8000


def test_no_op_and_duplicate_nodes_go():
    def function(x):
        y = x.transpose(0, 1).transpose(0, 1)[:, :].double().float() * 1
        return y.reshape(-1, 2, 3).reshape(-1, 6).sin() + x.sin()

    for model in assert_exports(function, [randn(4, 6)], dynamic_shapes=BATCH, other_inputs=[[randn(1, 6)]]).values():
        assert op_types(model) == ["Sin", "Add"]


VIEW_STEPS = [
    lambda x: x.unsqueeze(1),
    lambda x: x.unsqueeze(-1),
    lambda x: x.transpose(0, 1),
    lambda x: x.transpose(1, -1),
    lambda x: x.flatten(0, 1).unsqueeze(0),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x.reshape(x.shape[0], 1, *x.shape[1:]),
]


@pytest.mark.parametrize("seed", range(6))
def test_random_views_keep_their_elements(seed):
    steps = random.Random(seed).choices(VIEW_STEPS, k=6)

    def function(x):
        for step in steps:
            x = step(x)
        return x

    others = [[randn(1, 7, 4)], [randn(2, 1, 4)], [randn(2, 0, 4)]]
    assert_exports(
        function, [randn(3, 5, 4)], dynamic_shapes=BOTH, other_inputs=others, opsets=[11, 14, 18], flags=UNCHECKED
    )


def test_sizes_are_computed_at_every_opset():
    def function(x):
        rows, columns = x.shape
        return x.new_ones(rows * columns + 1, (-columns) % 4 + 1, torch.sym_max(rows, columns), (20 - rows) // 3 + 9)

    others = [[randn(1, 1)], [randn(25, 2)], [randn(4, 8)]]
    assert_exports(function, [randn(3, 5)], dynamic_shapes=BOTH, other_inputs=others, opsets=[9, 10, 12, 15, 18])


def test_a_size_is_solved_from_a_derived_dim():
    shapes = ({0: 2 * Dim("half", min=2, max=50) + 1},)
    assert_exports(lambda x: x.new_ones(x.shape[0] // 2), [randn(7)], dynamic_shapes=shapes, other_inputs=[[randn(11)]])


def test_a_size_that_depends_on_data_keeps_its_source():
    others = [[-torch.ones(6)], [torch.ones(6)]]
    models = assert_exports(lambda x: x.new_ones(x.nonzero().shape[0], 2), [randn(6).relu()], other_inputs=others)
    assert models[18].graph.output[0].type.tensor_type.shape.dim[0].dim_param == "unk0"


def test_names_show_the_module_and_no_source_path():
    module = nn.Sequential()
    module.add_module("encoder", nn.Sequential(nn.Linear(4, 4), nn.ReLU()))
    model = assert_exports(module, [randn(2, 3, 4)], opsets=[18])[18]
    assert [node.name for node in model.graph.node] == ["/encoder.0/MatMul", "/encoder.0/Add", "/encoder.1/Relu"]
    described = {value.name for value in [*model.graph.value_info, *model.graph.output]}
    assert described == {name for node in model.graph.node for name in node.output}
    assert b".py" not in model.SerializeToString()


@pytest.mark.parametrize(
    ("weight", "variance", "scale", "folded"), [(300, 0, 1e-3, 0), (1e-4, 6e4, 3e4, 0), (2, 1, 1, 1)]
)
def test_a_norm_is_folded_into_float16_weights_only_where_they_keep_their_range(weight, variance, scale, folded):
    pair = torch.nn.Sequential(torch.nn.Conv2d(32, 2, 1, bias=False), torch.nn.BatchNorm2d(2)).half().eval()
    torch.nn.init.constant_(pair[0].weight, weight)
    torch.nn.init.constant_(pair[1].running_var, variance)
    models = assert_exports(pair, [(scale * torch.rand(1, 32, 2, 2)).half()])
    assert op_types(models[18]).count("BatchNormalization") == 1 - folded
