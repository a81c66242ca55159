"""Makes the sizes of a trace, which are tensors, compute as Python's numbers do."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch

from opdock._bools import without_bools
from opdock._operators import mapped, tensors_in

# The methods that Python's operators call.
_OPERATORS = re.compile(
    r"_*[ri]?(add|sub|mul|div|truediv|floordiv|floor_divide|mod|remainder|pow|neg|positive|abs"
    r"|[lr]shift|and|x?or|[lg][te]|eq|ne)_*"
)
_IN_PLACE = re.compile(r"([a-z]\w*)_|__i(\w+)__")
# The functions whose result has the same type for a float32 as for a float64.
_TAKE_ANY_FLOAT = re.compile(
    r"_*(arange|(lin|log)space|(new_)?full(_like)?|new_tensor|(masked_|index_)?fill|setitem)_*"
)


class Numbers:
    """Knows the tensors that stand for Python's numbers: sizes, and what operators compute from those alone."""

    def __init__(self) -> None:
        # By id. The tensor is kept, so that its id is not used again.
        self._known: dict[int, torch.Tensor] = {}

    def computed(self, func: Any, name: str, args: Sequence[Any]) -> Any:
        """Returns the result of an operator on a number, which is in float64 and never in place, or NotImplemented."""
        operator = _OPERATORS.fullmatch(name)
        if not operator or func is getattr(torch, name, None) or id(args[0]) not in self._known:
            return NotImplemented
        if in_place := _IN_PLACE.fullmatch(name):
            func = getattr(torch.Tensor, in_place[1] or f"__{in_place[2]}__")
        if not all(isinstance(x, Integral | float) or id(x) in self._known for x in args):
            return func(*self.rounded(args)) if in_place else NotImplemented
        if operator[1] in ("div", "truediv") or any(isinstance(x, float) for x in args):
            args = mapped(torch.Tensor.double, args)
        elif operator[1] in ("add", "sub", "neg", "positive", "abs"):
            args = mapped(lambda x: x.long() if x.dtype == torch.bool else x, args)
        result = func(*without_bools(name, args, {})[0])
        self._known[id(result)] = result
        return result

    def passed(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Returns the arguments with which a function gives the type that it would give for Python's numbers."""
        if kwargs.get("dtype") or _TAKE_ANY_FLOAT.fullmatch(name):
            return args, kwargs
        args, values = self.rounded([args, [*kwargs.values()]])
        return args, dict(zip(kwargs, values, strict=True))

    def returned(self, name: str, result: Any) -> Any:
        """Notes a function's result if it is a size. A tensor that `as_tensor` makes of a number is no number."""
        if name in ("size", "numel") or isinstance(result, torch.Size):
            self._known |= {id(x): x for x in tensors_in(result)}
        elif id(result) in self._known:
            return result.clone()
        return result

    def rounded(self, values: Any) -> Any:
        """Returns values with each float among the numbers in float32, unless it meets a tensor of float64."""
        doubles = [x for x in tensors_in(values) if x.dtype == torch.float64]
        if not doubles or any(id(x) not in self._known for x in doubles):
            return values
        return mapped(lambda x: x.float() if x.dtype == torch.float64 else x, values)
