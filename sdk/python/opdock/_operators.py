"""What PyTorch declares of an operator."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch


def overload(name: str) -> Any:
    """Returns the operator with a name such as "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    packet, _, which = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), which or "default")


def may_vary(op: Any) -> bool:
    """Reports whether an operator may give other results for equal arguments."""
    return op.namespace not in ("aten", "prim") or torch.Tag.nondeterministic_seeded in op.tags


def written_by(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = MappingProxyType({})) -> list[Any]:
    """Returns the arguments that a call writes to. One may be a list, or None."""
    return [args[at] if at < len(args) else kwargs.get(name) for at, name in _written_parameters(op)]


@functools.cache
def _written_parameters(op: Any) -> list[tuple[int, str]]:
    return [(at, x.name) for at, x in enumerate(op._schema.arguments) if x.alias_info and x.alias_info.is_write]
