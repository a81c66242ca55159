"""Reductions, scans and sorting with NaN, ties, 64-bit integers, and axes whose length changes or is 0."""

import math

import pytest
import torch
from torch.export import Dim

from oracle.assertions import UNCHECKED, assert_exports, assert_refused

OPSETS = (9, 11, 18, 28)
NAN, INF = math.nan, math.inf


def noise(*sizes):
    return torch.randn(sizes, generator=torch.Generator().manual_seed(sum(sizes)))


def extremes(x):
    whole = [x.max(), x.argmin(), x.argmax(keepdim=True), x.median(), x.nanmedian()]
    along = [x.amax(1), x.aminmax(dim=0), x.max(1), x.min(0, keepdim=True), x.median(1), x.nanmedian(1).values]
    sorts = [x.sort(stable=True), x.sort(dim=0, descending=True, stable=True), x.topk(1, largest=False).values]
    return whole + along + sorts + [x.kthvalue(1).values, x.cummax(1), x.cummin(1)]


def totals(x):
    sums = [x.sum(1), x.prod(1), x.prod(), x.nansum(1), x.count_nonzero(1), x.any(1), x.all(1), x.all(), x.any(())]
    return sums + [x.cumsum(1), x.cumprod(1), x.diff(), x.logsumexp(1)]


def averages(x):
    norms = [torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3)]
    return norms + [x.mean(1), x.nanmean(1), x.var(1), x.std(1, correction=0), x.logcumsumexp(1)]


def quantiles(x):
    levels = torch.tensor([0.0, 0.3, 1.0])
    return [x.quantile(levels, 1, keepdim=True), x.nanquantile(0.5, 1, interpolation="lower"), x.nanquantile(levels)]


def test_nan_and_infinities():
    rows = [[NAN, 1, 2, INF], [INF, NAN, 2, NAN], [2, 1, 1, -INF], [-INF, -INF, -INF, -INF], [3, 3, 0, NAN]]
    assert_exports(lambda x: extremes(x) + totals(x) + averages(x) + quantiles(x), [torch.tensor(rows)], opsets=OPSETS)


def test_integers_are_exact():
    big = 2**60
    rows = torch.tensor([[big + 1, big, -big, big + 1], [3, 2**32, 2**32 - 1, -5], [7, 7, -7, 9]])
    assert_exports(
        lambda x: [extremes(x), x.prod(1), x.cumsum(1), x.cumprod(1), x.mode().values], [rows], opsets=OPSETS
    )


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_lengths_that_change_or_are_zero(dtype):
    first, *others = ([(noise(*sizes) * 2).to(dtype)] for sizes in [(3, 5), (2, 0), (0, 2), (1, 1), (2, 9)])
    assert_exports(
        lambda x: totals(x) + (averages(x) + [x.median()] if dtype.is_floating_point else []) + [x.cummax(1)],
        first,
        dynamic_shapes=[{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}],
        other_inputs=others,
        opsets=OPSETS[1:],
        flags=UNCHECKED,  # PyTorch guards against a diff of one column
    )


def test_order_along_a_dynamic_axis():
    assert_exports(
        lambda x: extremes(x) + quantiles(x) + [x.round().mode(1).values],
        [noise(3, 5)],
        dynamic_shapes=[{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}],
        other_inputs=[[noise(1, 1)], [noise(2, 8)]],
        opsets=(10, 11, 28),
    )


def test_scans_along_a_dynamic_axis_at_opset_9():
    assert_exports(
        lambda x: [x.cumsum(1), x.cumprod(1), x.cummin(1), x.diff(), x.mean(1)],
        [noise(3, 5)],
        dynamic_shapes=[{1: Dim.DYNAMIC}],
        other_inputs=[[noise(3, 0)], [noise(3, 1)], [noise(3, 16)], [noise(3, 17)]],
        opsets=(9,),
    )


def test_norms_of_singular_values_are_refused():
    assert_refused(lambda x: torch.linalg.matrix_norm(x, 2), [noise(3, 3)], match="singular values")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_unique_keeps_each_nan_and_the_numbers_beside_it(dtype):
    x = torch.tensor([1, NAN, INF, 2, NAN, 1, -INF, INF], dtype=dtype)
    assert_exports(
        lambda x: torch.unique(x, return_inverse=True, return_counts=True),
        [x],
        dynamic_shapes=({0: Dim.DYNAMIC},),
        other_inputs=[[x[1:]], [x[1:2]], [x[:0]]],
    )


def test_unique_keeps_each_slice_with_a_nan():
    x = torch.tensor([[3, 1, 0, 3, 2], [2, NAN, 5, 2, NAN]])
    assert_exports(lambda x: torch.unique(x, dim=1, return_inverse=True, return_counts=True), [x])


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.bool])
def test_einsum_of_one_operand_sums_integers_in_int64(dtype):
    x = torch.tensor([[2**31 - 1, 5], [255, 7]]).to(dtype)
    assert_exports(lambda x: [torch.einsum(each, x) for each in ("ij->", "ij->j", "ii", "ii->i")], [x], opsets=OPSETS)
