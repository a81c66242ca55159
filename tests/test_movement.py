"""Views, indexing and scatters, where PyTorch's own samples do not reach: dynamic and empty dims, and opset 9."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from oracle.assertions import UNCHECKED, assert_exports, assert_refused

BOTH = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)


def test_an_empty_dim_is_not_read_as_copy():
    def regroup(x):
        batch, length, width = x.shape
        return x.transpose(0, 1).reshape(batch, length, width), x.reshape(batch * width, length), x.reshape(-1, width)

    others = [(torch.rand(3, 0, 4),), (torch.rand(1, 1, 4),)]
    assert_exports(
        regroup,
        (torch.rand(2, 5, 4),),
        dynamic_shapes=BOTH,
        other_inputs=others,
        opsets=(9, 11, 13, 18),
        flags=UNCHECKED,
    )


def test_our_dims_hold_where_the_recorded_ones_do_not():
    def head(x):
        return x[:2], x[:2].flatten(), x[:1].squeeze(0), x[:2].mean(0)

    assert_exports(head, (torch.rand(5, 3),), dynamic_shapes=({0: Dim.AUTO},), other_inputs=[(torch.rand(1, 3),)])


def test_dynamic_movement():
    def move(x):
        y = x.clone()
        y[1::2, 1:] = -1
        rows = x.shape[0]
        return (
            y,
            x.roll((rows - 1, -9), (0, 1)),
            x.diagonal(1),
            x[1::3, 1 - rows : -1].flip(0, 1),
            x.tril(-1),
            torch.diag_embed(x, -1),
            F.pad(x[None], (1, 2, 2, 0), mode="circular"),
            F.pad(x, (rows, -1), value=3.0),
            x.repeat_interleave(rows, 1),
            x.unfold(1, 2, 3),
            torch.arange(0.5, rows, 0.75),
            torch.full((rows // 2,), rows / 4),
            x.t().contiguous().as_strided((2, 2), (rows, 1)),
        )

    others = [(torch.rand(9, 12),), (torch.rand(6, 7),)]
    shapes = ({0: Dim.AUTO, 1: Dim.AUTO},)
    assert_exports(move, (torch.rand(6, 8),), dynamic_shapes=shapes, other_inputs=others, opsets=(9, 11, 18))


@pytest.mark.parametrize("decompose", [False, True])
def test_advanced_indexing_and_assignment(decompose):
    def index(x, i, j):
        rows, summed, masked = x.clone(), x.clone(), x.clone()
        rows[:, torch.tensor([-1, 0]), torch.tensor([1, 2])] = x[:, :2, 0]
        summed.index_put_((i % x.shape[0], j), x[0, 0], accumulate=True)
        masked[x[:, :, 0] > 0.5] = x[0, 0]
        return x[:, i, j], x[i % 1, :, j], x[x[:, :, 0] > 0.5], x[:, x[0, :, 0] > 0.5], rows, summed, masked

    i, j = torch.tensor([[0, -1], [0, 2]]), torch.tensor([1, 1])
    others = [(torch.rand(1, 4, 5), i, j), (torch.rand(6, 4, 5), j[None].repeat(2, 1), -j)]
    shapes = ({0: Dim.AUTO}, None, None)
    inputs = (torch.rand(3, 4, 5), i, j)
    assert_exports(index, inputs, dynamic_shapes=shapes, other_inputs=others, opsets=(9, 11, 18), decompose=decompose)


def test_scatter_reductions_keep_duplicates_and_nan():
    def reduce(x, index, src):
        kinds = ("sum", "prod", "mean", "amax", "amin")
        return tuple(x.scatter_reduce(0, index, src, kind, include_self=own) for kind in kinds for own in (True, False))

    src = torch.tensor([1.0, float("nan"), 3.0, float("inf"), -2.0, 5.0])
    assert_exports(reduce, (torch.rand(5), torch.tensor([0, 0, 2, 3, 2, 2]), src), opsets=(9, 11, 16, 18))


def test_binary_search_over_many_boundaries():
    def search(edges, x):
        return torch.bucketize(x, edges[0]), torch.searchsorted(edges, x, right=True)

    edges = torch.randint(0, 60, (2, 100)).sort().values.float()
    x = torch.cat([torch.arange(-1.0, 62).expand(2, -1), torch.full((2, 1), float("nan"))], 1)
    assert_exports(search, (edges, x), opsets=(9, 18))


def test_short_time_fourier_transform():
    def spectrum(x, window):
        return torch.stft(x, 16, 5, 12, window, normalized=True, return_complex=False)

    inputs, others = (torch.rand(2, 60), torch.hann_window(12)), [(torch.rand(1, 91), torch.rand(12))]
    assert_exports(spectrum, inputs, dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO}, None), other_inputs=others)


def test_reading_memory_that_a_view_skips_is_refused():
    assert_refused(lambda x: x[:, ::2].as_strided((3,), (1,)), (torch.rand(3, 4),), match="gaps or repeats")


def test_positions_keep_their_dim_without_range():
    model = assert_exports(
        lambda x: x + torch.arange(x.shape[0]),
        [torch.randn(5)],
        dynamic_shapes=({0: Dim.DYNAMIC},),
        other_inputs=[[torch.randn(1)]],
        opsets=(9,),
    )[9]
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "x_0"
