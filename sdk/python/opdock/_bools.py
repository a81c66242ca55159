"""Replaces each bool that a call takes as a value, as in `mask == False`. PyTorch's tracer fails on those."""

import re
from collections.abc import Sequence
from typing import Any

import torch

# In these functions no positional bool is a flag. The first kind may take the type of its result from the bool.
_TYPED = re.compile(r"_*[ri]?((bitwise_)?(and|x?or)|where|full)_*")
_UNTYPED = re.compile(r"_*([lg][te]|eq|ne|(masked_|index_)?fill|scatter|new_full|full_like|constant_pad_nd)_*")
_VALUES = ("other", "value", "fill_value")


def without_bools(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Returns arguments with the same effect, with a tensor or an int for each such bool."""
    typed = _TYPED.fullmatch(name)
    if not typed and not _UNTYPED.fullmatch(name):
        return args, kwargs

    def replaced(x: Any) -> Any:
        return (torch.tensor(x) if typed else int(x)) if isinstance(x, bool) else x

    return [*map(replaced, args)], {key: replaced(x) if key in _VALUES else x for key, x in kwargs.items()}
