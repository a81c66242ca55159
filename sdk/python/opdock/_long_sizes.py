"""Notices the models that `torch.export` would take many minutes over, because their sizes have long formulas."""

import functools
from typing import Any

import torch

from opdock import _private
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._operators import tensors_in

# How often the formula of a size may name one dim. A sum over the levels of a feature pyramid stays within it.
_MOST_MENTIONS = 6


class LongSizeError(OpdockError):
    """`torch.export` should be left for the case that tracing fails."""


class ShortSizes(torch.overrides.TorchFunctionMode):
    """Stops a capture at a size with a long formula.

    Padding to a multiple of the stride triples the formula in each layer, and with it the time that PyTorch takes.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        sizes = (size for x in tensors_in(result) for size in x.shape if isinstance(size, torch.SymInt))
        if any(_mentions(_private.get(size.node, "expression")) > _MOST_MENTIONS for size in sizes):
            raise LongSizeError(Diagnostic("the formula of a size is too long to be captured quickly"))
        return result


@functools.lru_cache(maxsize=256)
def _mentions(formula: Any) -> int:
    return max(map(formula.count, formula.free_symbols), default=0)
