"""What PyTorch declares of an operator, and the tensors in its arguments and results."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch

from opdock import _private
from opdock._diagnostics import Diagnostic, OpdockError

# Schemas and TorchScript give types by these numbers.
C10_TYPES = dict(
    enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float, torch.double])
) | {9: torch.cfloat, 10: torch.cdouble}
C10_TYPES |= {11: torch.bool, 12: torch.qint8, 13: torch.quint8, 14: torch.qint32, 15: torch.bfloat16}


def overload(name: str) -> Any:
    """Returns the operator with a name such as "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    packet, _, which = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), which or "default")


def schema_of(function: Any) -> Any:
    """Returns the schema of an overload, or of an operator's default one. Any other function gives None."""
    op = getattr(function, "default", function)
    return _private.get(op, "schema") if isinstance(op, _private.Overload) else None


def default_of(argument: Any) -> Any:
    """Returns the default of an argument in a schema, as Python code would pass it."""
    value = argument.default_value
    return C10_TYPES.get(value) if "ScalarType" in str(argument.real_type) else value


def may_vary(op: Any) -> bool:
    """Reports whether an operator may give other results for equal arguments."""
    return op.namespace not in ("aten", "prim") or torch.Tag.nondeterministic_seeded in op.tags


def written_by(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = MappingProxyType({})) -> list[Any]:
    """Returns the arguments that a call writes to. One may be a list, or None."""
    return [args[at] if at < len(args) else kwargs.get(name) for at, name in _written_parameters(op)]


@functools.cache
def _written_parameters(op: Any) -> list[tuple[int, str]]:
    return [(at, x.name) for at, x in enumerate(schema_of(op).arguments) if x.alias_info and x.alias_info.is_write]


def mapped(function: Callable[[Any], Any], x: Any) -> Any:
    """Applies a function to each tensor in an argument or a result."""
    if isinstance(x, list | tuple):
        items = [mapped(function, item) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return function(x) if isinstance(x, torch.Tensor) else x


def tensors_in(x: Any) -> list[Any]:
    """Lists the tensors in an argument or a result."""
    found: list[Any] = []
    mapped(found.append, x)
    return found


def require_dense(x: Any, role: str) -> None:
    """Refuses a sparse tensor in an argument or a result, before PyTorch fails to give its strides or its storage."""
    for tensor in tensors_in(x):
        if tensor.layout != torch.strided:
            summary = f"cannot export a tensor with the {str(tensor.layout).removeprefix('torch.')} layout"
            raise OpdockError(Diagnostic(summary, [f"it is {role}"], "a dense tensor: to_dense()"))
