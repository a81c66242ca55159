"""The user's replacements for operators, which are functions written in PyTorch."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opdock import _private
from opdock._operators import default_of, schema_of
from opdock._state import patched

# By overload. A function returns NotImplemented for a call that is to stay as it is.
Decompositions = Mapping[Any, Callable[..., Any]]


def by_overload(given: Mapping[Any, Callable[..., Any]]) -> Decompositions:
    """Takes overloads, whole operators, and what `torch.library.custom_op` returns."""
    table: dict[Any, Callable[..., Any]] = {}
    for op, function in sorted(given.items(), key=lambda item: isinstance(item[0], _private.Overload)):
        if isinstance(op, _private.Operator):
            overloads = [getattr(op, name) for name in op.overloads()]
        elif isinstance(op, _private.CustomOperator):
            overloads = [_private.get(op, "overload")]
        else:
            overloads = [op]
        if not isinstance(overloads[0], _private.Overload) or not callable(function):
            raise TypeError(f"decompositions maps an operator of torch.ops to a function, and is given {op!r}")
        replacement = _not_recursive(function)
        table |= {each: _with_defaults(each, replacement) for each in overloads}
    return table


def _with_defaults(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch leaves out an argument that equals the operator's default, which need not be the function's."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # One of PyTorch's own functions, which has the operator's defaults.
        return function
    positional = [x.name for x in parameters.values() if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]

    def completed(*args: Any, **kwargs: Any) -> Any:
        for at, x in enumerate(schema_of(op).arguments):
            if at < len(args) or x.name in kwargs or not x.has_default_value():
                continue
            if x.name in parameters and x.name not in positional[: len(args)] and x.kwarg_only:
                kwargs[x.name] = default_of(x)
            elif at == len(args) < len(positional) and positional[at] not in kwargs and not x.kwarg_only:
                args += (default_of(x),)
        return function(*args, **kwargs)

    return completed


def _not_recursive(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function may call the operator that it replaces."""
    running = False

    @functools.wraps(function)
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
