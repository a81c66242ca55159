"""The user's replacements for operators, which are functions written in PyTorch."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opdock import _private
from opdock._state import patched

# By overload. A function returns NotImplemented for a call that is to stay as it is.
Decompositions = Mapping[Any, Callable[..., Any]]


def by_overload(given: Mapping[Any, Callable[..., Any]]) -> Decompositions:
    """Takes overloads, whole operators, and what `torch.library.custom_op` returns."""
    table: dict[Any, Callable[..., Any]] = {}
    for op, function in sorted(given.items(), key=lambda item: isinstance(item[0], _private.Overload)):
        if isinstance(op, _private.Operator):
            overloads = [getattr(op, name) for name in op.overloads()]
        else:
            overloads = [getattr(op, "_opoverload", op)]
        if not isinstance(overloads[0], _private.Overload) or not callable(function):
            raise TypeError(f"decompositions maps an operator of torch.ops to a function, and is given {op!r}")
        table |= dict.fromkeys(overloads, _not_recursive(function))
    return table


def _not_recursive(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function may call the operator that it replaces."""
    running = False

    def replacement(*args: Any, **kwargs: Any) -> Any:
        nonlocal running
        if running:
            return NotImplemented
        running = True
        try:
            return function(*args, **kwargs)
        finally:
            running = False

    return replacement


@contextlib.contextmanager
def decomposing(table: Decompositions) -> Iterator[None]:
    """Replaces the operators while a model runs eagerly."""

    class Decomposing(_private.DispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            with self:
                result = table[op](*args, **kwargs or {}) if op in table else NotImplemented
            return op(*args, **kwargs or {}) if result is NotImplemented else result

    with contextlib.ExitStack() as undo:
        if table:
            undo.enter_context(_private.below_autograd())
            undo.enter_context(Decomposing())
        yield


def decomposing_export(table: Decompositions) -> contextlib.AbstractContextManager[None]:
    """Replaces the operators while `torch.export` captures.

    Its `run_decompositions` would capture again and remove every write, which loses those that depend on a size.
    """
    if not table:
        return contextlib.nullcontext()
    make_fx = functools.partial(_private.make_fx_of_export, decomposition_table=table)
    return patched(_private.export_tracing, "make_fx", make_fx)
