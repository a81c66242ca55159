"""Checks the results of operators that leave the order of equal elements open."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oracle.compare import EXACT, Wrong, compare_layout, compare_values
from oracle.store import Run


class Ties(NamedTuple):
    """The last output indexes the first input along `dim`; an output before it holds the elements picked."""

    dim: int
    ordered: bool


def compare_with_ties(got: Sequence[np.ndarray], run: Run, ties: Ties) -> None:
    """Raises Wrong unless the indices are distinct, in range, and pick the elements that PyTorch's pick."""
    compare_layout(got, run.outputs)
    source = np.atleast_1d(run.inputs[0])
    dim = ties.dim % source.ndim

    def aligned(result: np.ndarray | float) -> np.ndarray:
        result = np.atleast_1d(result)
        return result if result.ndim == source.ndim else np.expand_dims(result, dim)

    indices = aligned(got[-1])
    if ((indices < 0) | (indices >= source.shape[dim])).any():
        raise Wrong(f"indices are out of range for {source.shape[dim]} elements")
    if (np.diff(np.sort(indices, dim), axis=dim) == 0).any():
        raise Wrong("an index is repeated")
    picked = np.take_along_axis(source, indices, dim)
    expected = np.take_along_axis(source, aligned(run.outputs[-1]), dim)
    for values in got[:-1]:
        compare_values("the values, against the elements that the indices pick", aligned(values), picked, EXACT)
    if not ties.ordered:
        picked, expected = np.sort(picked, dim), np.sort(expected, dim)
    compare_values("the elements that the indices pick", picked, expected, EXACT)
