"""Makes inputs of other sizes from an example's."""

from collections.abc import Mapping

import torch

from opdock import _private


def resized(tensor: torch.Tensor, sizes: Mapping[int, int], varied: bool) -> torch.Tensor:
    """Returns a tensor with these sizes at these axes, and with its axes in the same order in memory.

    Its elements are the tensor's own, so token ids stay in range and a mask stays a mask. If `varied`, real numbers
    are disturbed, as equal rows and an example of zeros would hide a difference.
    """
    if tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine:
        stored = resized(tensor.int_repr(), sizes, varied)
        made: torch.Tensor = _private.quantized_from_integers(stored, tensor.q_scale(), tensor.q_zero_point())
        return made
    if tensor.is_quantized or tensor.layout != torch.strided or tensor.is_meta:
        return tensor
    shape = [sizes.get(axis, size) for axis, size in enumerate(tensor.shape)]
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
    usual_order = tensor.is_contiguous() or 0 in tensor.stride()
    result = torch.empty_permuted(
        shape, sorted(order) if usual_order else order, dtype=tensor.dtype, device=tensor.device
    )
    values = tensor if tensor.numel() else result.zero_()
    for axis, size in sizes.items():
        if size != values.shape[axis] and values.numel():
            values = values.index_select(axis, _slices(values, axis, size))
    if not result.numel():
        return result
    if varied and tensor.is_floating_point():
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu").to(tensor.device)
        if not tensor.numel() or (tensor == tensor.flatten()[0]).all():
            values = 0.25 + noise
        elif not torch.equal(tensor, tensor.round()):
            values = values * (1 - noise / 4)
    return result.copy_(values)


def _slices(tensor: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Repeats the slices in turn. Of a mask it keeps the most usual ones, so that not only padding is left."""
    if size > tensor.shape[axis] or tensor.is_floating_point() or tensor.is_complex():
        return torch.arange(size, device=tensor.device) % tensor.shape[axis]
    nonzero = tensor.movedim(axis, 0).reshape(tensor.shape[axis], -1) != 0
    usual = (nonzero == (nonzero.float().mean() >= 0.5)).sum(1)
    return usual.argsort(descending=True, stable=True)[:size].sort().values
