"""Finds inputs of other sizes for a sample that was captured with dynamic dims."""

from collections.abc import Iterator, Sequence

import torch
from torch.export import ExportedProgram

Inputs = tuple[torch.Tensor, ...]


def resized(program: ExportedProgram, inputs: Inputs, grow: bool) -> Iterator[Inputs]:
    """Yields larger or smaller inputs that keep the program's equal dims equal. Its guards may still reject them.

    Dims of integer tensors never grow, as new indices could repeat or be out of order.
    """
    facts = [n.meta["val"] for n in program.graph.nodes if n.name in program.graph_signature.user_inputs]
    dims = [[d.node.expr if isinstance(d, torch.SymInt) else d for d in fact.shape] for fact in facts]
    example, fixed = {}, set()
    for tensor, exprs in zip(inputs, dims, strict=True):
        for size, expr in zip(tensor.shape, exprs, strict=True):
            if getattr(expr, "is_Symbol", False):
                example[expr] = size
            if grow and not tensor.is_floating_point() and tensor.dtype != torch.bool:
                fixed |= getattr(expr, "free_symbols", set())
    free = [symbol for symbol in example if symbol not in fixed]
    for step in (3, 2, 4) if grow else (-1, -2):
        # PyTorch assumes that a dynamic dim is at least 2.
        movable = [symbol for symbol in free if example[symbol] + step >= 2]
        for moved in [movable, *([symbol] for symbol in movable)] if len(movable) > 1 else [movable]:
            sizes = example | {symbol: example[symbol] + step for symbol in moved}
            shapes = [[d if isinstance(d, int) else int(d.subs(sizes)) for d in exprs] for exprs in dims]
            if moved:
                yield tuple(_with_shape(tensor, shape) for tensor, shape in zip(inputs, shapes, strict=True))


def _with_shape(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Crops a tensor, or extends it with new elements from the range of the old."""
    result = torch.zeros(shape, dtype=tensor.dtype)
    finite = tensor[tensor.isfinite()]
    if tensor.dtype == torch.bool:
        result.bernoulli_()
    elif tensor.is_floating_point() and finite.numel():
        result.uniform_(finite.min().item(), finite.max().item())
    kept = tuple(slice(min(old, new)) for old, new in zip(tensor.shape, shape, strict=True))
    result[kept] = tensor[kept]
    return result
