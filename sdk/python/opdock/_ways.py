"""Tries each way of capturing a model until one gives an export, and otherwise says why none did."""

import functools
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from opdock._capture import Captured, Settings, exported, given, recorded, traced
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._example import Example
from opdock._long_sizes import LongSizeError
from opdock._survey import ExampleError, FrozenError
from opdock._symbolic import FunctionInTraceError

Way = Callable[[Example, Settings], Captured]

_RECORD, _EXPORT, _STRICT, _TRACE = "recording", "torch.export", "torch.export with strict=True", "tracing"


def export_somehow(
    example: Example, settings: Settings, dynamo: bool | None, export: Callable[[Captured], dict[str, Any]]
) -> tuple[Captured, dict[str, Any]]:
    """Returns the first capture that `export` takes, and the reply."""
    failures: dict[str, Exception] = {}
    for name, way in _ways(example, dynamo, failures):
        captured = None
        try:
            captured = way(example, settings)
            return captured, export(captured)
        except Exception as error:  # PyTorch and the model may fail in any way.
            if name == _RECORD:  # It is only a shortcut, and the other ways know better what is wrong.
                continue
            if isinstance(error, OpdockError):
                error.diagnostics = error.args = tuple(map(_in_pythons_words, error.diagnostics))
            if captured and not _is_about_the_graph(error) and not (name == _TRACE and _gave_way(failures)):
                raise
            failures[name] = error
    raise _merged(failures)


def _ways(example: Example, dynamo: bool | None, failures: Mapping[str, Exception]) -> Iterator[tuple[str, Way]]:
    """Yields the ways to try. `failures` grows meanwhile."""
    if isinstance(example.model, torch.export.ExportedProgram):
        yield _EXPORT, given
        return
    modules = list(example.model.modules()) if isinstance(example.model, torch.nn.Module) else []
    only_traces = _only_traces(example, modules)
    lazy = any(isinstance(module, torch.nn.modules.lazy.LazyModuleMixin) for module in modules)
    if not (dynamo or only_traces or lazy) and example.is_fixed():
        yield _RECORD, functools.partial(recorded, as_trace=dynamo is False)
    if dynamo is False or (dynamo is None and only_traces):
        yield _TRACE, traced
        if isinstance(failures[_TRACE], FunctionInTraceError):
            yield _EXPORT, exported
        return
    if dynamo:
        yield _EXPORT, exported
    elif _has_dynamic_time(example, modules):
        yield _TRACE, traced
        yield _EXPORT, exported
    else:
        yield _EXPORT, functools.partial(exported, gives_way=bool(example.dynamic))
        yield _TRACE, functools.partial(traced, fixes_nothing=_gave_way(failures))
        if _gave_way(failures):
            yield _EXPORT, exported
    if not isinstance(failures[_EXPORT], OpdockError):
        yield _STRICT, functools.partial(exported, strict=True)


def _gave_way(failures: Mapping[str, Exception]) -> bool:
    """Reports whether `torch.export` has not failed, but only let tracing go first."""
    return isinstance(failures.get(_EXPORT), LongSizeError)


def _only_traces(example: Example, modules: list[torch.nn.Module]) -> bool:
    """Reports whether the model is TorchScript or is quantized."""
    if isinstance(example.model, torch.jit.ScriptFunction) or any(tensor.is_quantized for tensor in example.tensors):
        return True
    for kind in set(map(type, modules)):
        packages = [cls.__module__.split(".") for cls in kind.__mro__ if cls.__module__.startswith("torch.ao.")]
        if any("quantized" in package and "reference" not in package for package in packages):
            return True
    return any(isinstance(m, torch.jit.ScriptModule) or hasattr(m, "fake_quant_enabled") for m in modules)


def _has_dynamic_time(example: Example, modules: list[torch.nn.Module]) -> bool:
    """Reports whether an RNN's time axis may be dynamic, which `torch.export` would fix."""
    dynamic = {axis for axes in example.axes for axis in axes}
    return any(isinstance(m, torch.nn.RNNBase) and dynamic - ({0} if m.batch_first else set()) for m in modules)


def _is_about_the_graph(error: Exception) -> bool:
    """Tells a failed export that another capture may mend from one that is about files, names or settings."""
    if isinstance(error, OpdockError):
        return isinstance(error, ExampleError | FrozenError) or any(d.operator for d in error.diagnostics)
    return not isinstance(error, OSError)


def _in_pythons_words(refusal: Diagnostic) -> Diagnostic:
    """The host offers its flags, and a plugin for an unsupported operator. In Python there is an easier way."""
    refusal = refusal._replace(fix=re.sub(r"--state (io|reset)", r'state="\1"', refusal.fix))
    plugin = "add a rule of your own"
    domain, _, name = (refusal.operator or "").partition("::")
    # One of Python's own functions has no entry in torch.ops.
    if not name or plugin not in refusal.fix or not hasattr(getattr(torch.ops, domain), name.partition(".")[0]):
        return refusal
    offer = f"decompositions={{torch.ops.{domain}.{name}: function}}, written in PyTorch"
    return refusal._replace(fix=refusal.fix.replace(plugin, f"{offer}, or {plugin}"))


def _merged(failures: Mapping[str, Exception]) -> Exception:
    """Returns one error with each cause once."""
    causes: dict[str, tuple[str, Diagnostic]] = {}
    for way, error in failures.items():
        for diagnostic in error.diagnostics if isinstance(error, OpdockError) else [_described(error)]:
            # Two captures need not have the same number of nodes.
            causes.setdefault(re.sub(r" \(\d+ nodes?\)$", "", diagnostic.summary), (way, diagnostic))
    first_way, first = next(iter(failures.items()))
    if all(way == first_way for way, _ in causes.values()):
        return first
    listed = (d._replace(summary=f"{way}: {d.summary}") for way, d in causes.values())
    merged = OpdockError(Diagnostic("cannot export the model: each way of capturing it failed"), *listed)
    merged.__cause__ = ExceptionGroup("the error of each way", list(failures.values()))
    return merged


def _described(error: Exception) -> Diagnostic:
    """Gives the start of an error of PyTorch's, which may go on for pages, and where the model's code met it."""
    headline, *rest = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    frames = traceback.walk_tb(error.__traceback__)
    places = [
        f'File "{frame.f_code.co_filename}", line {line}'
        for frame, line in frames
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("torch", "opdock", "contextlib")
    ]
    return Diagnostic(f"{type(error).__name__}: {headline}", [*rest[:2], *places[-1:]])
