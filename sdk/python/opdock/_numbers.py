"""Makes the sizes of a trace, which are tensors, compute as Python's numbers do."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from opdock._operators import mapped, tensors_in

_OPERATIONS = re.compile(
    r"_*[ri]?(add|sub|mul|div|truediv|floordiv|floor_divide|mod|remainder|pow|neg|abs|[lr]shift|and|x?or|[lg][te]|eq|ne)_*"
)
_IN_PLACE = re.compile(r"([a-z]\w*)_|__i(\w+)__")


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
        if not args or not (operation := _OPERATIONS.fullmatch(name)):
            return NotImplemented
        in_place = id(args[0]) in self._known and _IN_PLACE.fullmatch(name)
        if in_place:
            func = getattr(torch.Tensor, in_place[1] or f"__{in_place[2]}__")
        if not all(isinstance(x, int | float) or id(x) in self._known for x in args):
            return func(*self.rounded(args), **kwargs) if in_place else NotImplemented
        divides = name.strip("_").endswith("div") and "floor" not in name and not kwargs
        if divides or any(isinstance(x, float) for x in args):
            args = mapped(torch.Tensor.double, args)
        elif operation[1] in ("add", "sub", "neg", "abs"):
            args = mapped(lambda x: x.long() if x.dtype == torch.bool else x, args)
        result = func(*args, **kwargs)
        self._known[id(result)] = result
        return result

    def rounded(self, args: Sequence[Any]) -> Any:
        """Returns arguments with each float among the numbers in float32, unless it meets a tensor of float64."""
        doubles = [x for x in tensors_in(args) if x.dtype == torch.float64]
        if not doubles or any(id(x) not in self._known for x in doubles):
            return args
        return mapped(lambda x: x.float() if x.dtype == torch.float64 else x, args)
