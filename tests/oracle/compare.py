"""Decides whether a model's outputs are those of eager PyTorch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oracle.store import Output


class Tolerance(NamedTuple):
    """An element may be off by `rtol * |want| + atol * max(1, median |want|)`.

    Sums that cancel carry the rounding error of their terms, so `atol` follows the size of the
    tensor's typical element. The median keeps one huge element from excusing the rest.
    """

    rtol: float
    atol: float


EXACT = Tolerance(0, 0)

# Every other element type must be equal.
TOLERANCES = {
    "float64": Tolerance(1e-7, 1e-7),
    "float32": Tolerance(1e-4, 1e-5),
    "float16": Tolerance(5e-3, 4e-3),
    "bfloat16": Tolerance(3e-2, 2e-2),
}


class Wrong(AssertionError):
    """The model ran, and its interface or its results are not PyTorch's."""


def compare(got: Sequence[np.ndarray], want: Sequence[Output], tolerance: Tolerance | None = None) -> None:
    """Raises Wrong unless the outputs agree in number, element type, shape and value."""
    compare_layout(got, want)
    for index, (g, w) in enumerate(zip(got, want, strict=True)):
        compare_values(f"output {index}", g, np.asarray(w, g.dtype), tolerance)


def compare_layout(got: Sequence[np.ndarray], want: Sequence[Output]) -> None:
    """Raises Wrong unless the outputs agree in number, element type and shape."""
    if len(got) != len(want):
        raise Wrong(f"the model has {len(got)} outputs, want {len(want)}")
    for index, (g, w) in enumerate(zip(got, want, strict=True)):
        types = ("float32", "float64") if isinstance(w, float) else (w.dtype.name,)
        if g.dtype.name not in types or g.shape != np.shape(w):
            raise Wrong(f"output {index} is {g.dtype.name}{list(g.shape)}, want {types[-1]}{list(np.shape(w))}")


def compare_values(name: str, got: np.ndarray, want: np.ndarray, tolerance: Tolerance | None = None) -> None:
    """Raises Wrong unless two tensors of one type and shape agree. NaNs and infinities must coincide."""
    if want.dtype.name in TOLERANCES:
        rtol, atol = tolerance or TOLERANCES[want.dtype.name]
        got, want = got.astype(np.float64), want.astype(np.float64)
        sizes = np.abs(want[np.isfinite(want)])
        scale = max(1.0, float(np.median(sizes))) if sizes.size else 1.0
        off = ~np.isclose(got, want, rtol, atol * scale, equal_nan=True)
    else:
        off = (got != want) & ((got == got) | (want == want))
    if not off.any():
        return
    with np.errstate(invalid="ignore"):
        error = np.where(off, np.abs(got.astype(np.float64) - want.astype(np.float64)), -1)
    worst = tuple(int(i) for i in np.unravel_index(np.argmax(error), off.shape))
    raise Wrong(
        f"{name}: {off.sum()} of {off.size} elements differ; at {list(worst)} got {got[worst]}, want {want[worst]}"
    )


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """Returns the norm of the difference over that of `want`, for tensors of one type and shape."""
    assert got.shape == want.shape and got.dtype == want.dtype
    return float(np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float)))
