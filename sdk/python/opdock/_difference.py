"""Says how one result differs from another."""

import torch

from opdock._runtime import allowed_error


def pairs(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a tensor as a model's interface has it, where a complex one has a last axis for its two parts."""
    return torch.view_as_real(tensor.resolve_conj().resolve_neg()) if tensor.is_complex() else tensor


def allowed(want: torch.Tensor, tolerance: float | None = None) -> float:
    """Returns how far an element may be from a tensor's."""
    want = pairs(want)
    if not want.is_floating_point():
        return 0
    largest = float(want.double().nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0
    return allowed_error(str(want.dtype).removeprefix("torch."), largest, tolerance)


def difference(got: torch.Tensor, want: torch.Tensor, limit: float) -> str | None:
    """Describes the elements that are further apart than `limit`, if there are any."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"it is {got.dtype}{list(got.shape)} where PyTorch has {want.dtype}{list(want.shape)}"
    got, want = pairs(got), pairs(want)
    off = got != want
    if off.any() and (limit or want.is_floating_point()):
        off = ~torch.isclose(got.double(), want.double(), rtol=0, atol=limit, equal_nan=True)
    if not off.any():
        return None
    worst = float((got[off].double() - want[off].double()).abs().max())
    return f"{int(off.sum())} of {off.numel()} elements differ, by up to {worst:.3g} where {limit:.3g} is allowed"
