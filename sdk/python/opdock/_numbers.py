"""Makes the sizes of a trace, which are tensors, compute as Python's numbers do."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from opdock._operators import mapped, tensors_in

_ARITHMETIC = re.compile(r"_*[ri]?(add|sub|mul|div|truediv|floordiv|floor_divide|mod|remainder|pow|neg|abs)_*")
_COMPARISON = re.compile(r"_*(lt|le|gt|ge|eq|ne)_*")


class Numbers:
    """Knows the tensors that stand for Python's numbers: sizes, and what is computed from those alone."""

    def __init__(self) -> None:
        # By id. The tensor is kept, so that its id is not used again.
        self._known: dict[int, torch.Tensor] = {}

    def note(self, name: str, result: Any) -> None:
        """Takes note of a call's result, if that is a size."""
        if name in ("size", "numel") or isinstance(result, torch.Size):
            self._known |= {id(x): x for x in tensors_in(result)}

    def computed(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Returns the result of arithmetic on numbers, which is in float64 and never in place, or NotImplemented."""
        if not args or not (_ARITHMETIC.fullmatch(name) or _COMPARISON.fullmatch(name)):
            return NotImplemented
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        if not all(isinstance(x, int | float) or id(x) in self._known for x in args):
            if in_place and id(args[0]) in self._known:
                return func(args[0].clone(), *args[1:], **kwargs)
            return NotImplemented
        divides = name.strip("_").endswith(("div", "truediv")) and "floor" not in name and not kwargs
        if divides or any(isinstance(x, float) for x in args):
            args = mapped(torch.Tensor.double, args)
        result = func(args[0].clone(), *args[1:], **kwargs) if in_place else func(*args, **kwargs)
        self._known[id(result)] = result
        return result

    def rounded(self, args: Sequence[Any]) -> Any:
        """Returns arguments with each float among the numbers in float32, unless it meets a tensor of float64."""
        doubles = [x for x in tensors_in(args) if x.dtype == torch.float64]
        if not doubles or any(id(x) not in self._known for x in doubles):
            return args
        return mapped(lambda x: x.float() if x.dtype == torch.float64 else x, args)
