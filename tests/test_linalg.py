"""Factorisations and solvers. The operator samples cover their arguments at fixed sizes."""

import pytest
import torch
from torch import linalg, randn
from torch.export import Dim

from oracle.assertions import assert_exports, assert_refused
from oracle.marks import slow

BATCH = {0: Dim("batch")}


def shuffled(batch, size, dtype=torch.float32):
    """Returns well-conditioned matrices whose diagonal is mostly zeros, so that they need pivoting."""
    matrices = torch.eye(size) * 4 + randn(batch, size, size, dtype=dtype) / size**0.5
    rows = torch.rand(batch, size, 1).argsort(1)
    return matrices.take_along_dim(rows, 1) * ~(torch.eye(size, dtype=torch.bool) & (rows.mT != torch.arange(size)))


@pytest.mark.parametrize("decompose", [False, slow(True)])
def test_solvers_with_a_dynamic_batch(decompose):
    def function(a, b):
        lower = linalg.cholesky(a @ a.mT)
        solved = linalg.solve(a, b), linalg.solve(a, b[..., 0]), linalg.solve(a[0], b.mT, left=False)
        return linalg.inv(a), *solved, lower, linalg.solve_triangular(lower, b, upper=False), *linalg.lu_factor(a)

    first, *others = ([shuffled(n, 3), randn(n, 3, 2)] for n in (4, 1, 3, 9))
    opsets = (18,) if decompose else (9, 18)
    assert_exports(
        function, first, dynamic_shapes=(BATCH, BATCH), other_inputs=others, opsets=opsets, decompose=decompose
    )


def test_ties_and_singular_matrices_pivot_as_pytorch_does():
    def function(a):
        return *linalg.lu_factor_ex(a), linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, linalg.det(a.double())

    tied, singular = [[1, 2, 0], [-2, 0, 4], [2, 4, 1]], [[1, 2, 3], [2, 4, 6], [4, 8, 1]]
    assert_exports(function, [torch.tensor([tied, singular, [[0] * 3] * 3], dtype=torch.float32)], opsets=(11,))


@pytest.mark.conformance
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
def test_the_largest_size(dtype):
    def function(a):
        return linalg.inv(a), linalg.cholesky(a @ a.mH, upper=True), *linalg.slogdet(a), *linalg.qr(a)

    assert_exports(function, [shuffled(2, 64, dtype)], opsets=(11,))


def test_larger_and_dynamic_sizes_are_refused():
    assert_refused(lambda a: linalg.inv(a), [torch.eye(65)], match="65 by 65.*at most 64")
    square = ({0: Dim("n"), 1: Dim("n")},)
    assert_refused(lambda a: linalg.inv(a), [torch.eye(3)], dynamic_shapes=square, match="a_0 by a_0.*fixed size")
