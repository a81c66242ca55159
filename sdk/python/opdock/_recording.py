"""Captures a model with fixed sizes from one eager run, which is several times faster than `torch.export`."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import torch

from opdock import _private
from opdock._decompositions import Decompositions, decomposing
from opdock._diagnostics import Diagnostic
from opdock._example import Example, Observer, keyed_leaves
from opdock._formula import Formula
from opdock._names import Modules, input_names, output_keys
from opdock._operators import mapped, schema_of, tensors_in
from opdock._private import pytree
from opdock._recorder import Call, NotRecordableError, Recorder, Repetition, StandIn, same
from opdock._sizes import Space
from opdock._snapshot import Snapshot
from opdock._state import as_if_tracing, uncompiled
from opdock._traced_file import NUMBER_TYPES, TracedFile, Value, is_default


class Recording:
    """The calls of one run. It stands in for a program, or with `as_trace` for a trace.

    The model is told what it would be told by those, and its inputs and outputs get the names that they would give.
    """

    knows_assumptions = False

    def __init__(self, example: Example, decompositions: Decompositions, as_trace: bool) -> None:
        self.space, self.fed = Space.asked(example), example.positions
        self._decompositions, self._as_trace = decompositions, as_trace
        modules = Modules(example.model)
        recorder = Recorder(decompositions, modules.place)
        try:
            # The recorder lets nothing write to a parameter, so none is copied.
            with Snapshot(example.model, None) as state, self._told():
                inputs = [recorder.input(tensor) for tensor in example.copy().tensors]
                self._inputs = [x.blank for x in inputs]
                self._results = recorder.run(lambda: self._leaves(example, inputs))
                if state.replaced_a_buffer():
                    raise NotRecordableError("the model assigns to a buffer, which only a program shows")
                self._calls = [call for call in recorder.calls if call.place]
                # If so, the model has no state and draws no Python number, and the record is all that it does.
                self.repeats = self._repeats(example, recorder.calls)
        finally:
            inputs = []
            recorder.release()
        self._write(example.names if as_trace else input_names(example), modules)
        self.quantized = self._file.quantized

    @contextlib.contextmanager
    def _told(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            undo.enter_context(uncompiled())
            undo.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
            undo.enter_context(as_if_tracing() if self._as_trace else _private.as_if_exporting())
            yield

    def _leaves(self, example: Example, inputs: list[StandIn]) -> list[Any]:
        results = example.result(inputs)
        if self._as_trace:
            found = list(keyed_leaves(results))
        else:
            found = list(zip(output_keys(results), pytree.tree_leaves(results), strict=True))
        self._output_keys = [key for key, leaf in found if leaf is not None]
        return [leaf for _, leaf in found if leaf is not None]

    def _repeats(self, example: Example, calls: list[Call]) -> bool:
        repetition, keys = Repetition(self._decompositions, calls), self._output_keys
        try:
            results = repetition.run(lambda: self._leaves(example, self._inputs))
            return same(results, self._results) and next(repetition.remaining, None) is None
        except Exception:  # The model may fail in any way once its calls fail.
            return False
        finally:
            self._output_keys = keys

    def _write(self, names: list[str], modules: Modules) -> None:
        self._file = file = TracedFile(lambda name, tensor: None, fixed=True)
        values = {id(x): file.add_input(name, x, {}) for name, x in zip(names, self._inputs, strict=True)}
        weights: dict[Hashable, torch.Tensor] = {}
        numbers, module = itertools.count(), ""

        def value(x: torch.Tensor) -> Value | torch.Tensor:
            if type(x) is StandIn:
                return values[id(x)]
            place = _private.storage_id(x), x.storage_offset(), x.shape, x.stride(), x.dtype, x.is_neg(), x.is_conj()
            if place not in weights:  # Tied weights are written once.
                weights[place] = x
                if paths := modules.tensors.get(id(x)):
                    file.suggest_name(x, paths[0 if self._as_trace else -1])
                elif not self._as_trace:
                    file.suggest_name(x, f"{module}.lifted_tensor_{next(numbers)}".removeprefix("."))
            return weights[place]

        self._names: list[list[str]] = []
        for op, args, kwargs, result, place in self._calls:
            assert place
            declared, module = schema_of(op).arguments, place.module
            given = {x.name: _spelled(arg) for x, arg in zip(declared, args, strict=False) if not is_default(x, arg)}
            given |= {name: _spelled(x) for name, x in kwargs.items()}
            outputs = file.call(op.name(), {name: mapped(value, x) for name, x in given.items()}, result, place)
            defined = [x for x in pytree.tree_leaves(outputs) if x] if isinstance(outputs, list) else [outputs]
            for x, output in zip(tensors_in(result), defined, strict=False):
                values.setdefault(id(x), output)
            self._names.append([x.name for x in defined if x])
        for x in self._results:
            dtype = None if self._as_trace or isinstance(x, torch.Tensor) else NUMBER_TYPES[type(x)]
            file.add_output(value(x) if isinstance(x, torch.Tensor) else torch.tensor(x, dtype=dtype))

    def save(self, path: Path, guards: list[Formula]) -> dict[str, Any]:
        """Writes the graph, and its weights beside it. The request needs no more than the path."""
        self._file.save(path, self._output_keys, [])
        return {}

    def frozen(self, example: Example) -> list[Diagnostic]:
        """No axis was asked to be dynamic."""
        return []

    def run(self, example: Example, observe: Observer | None = None) -> list[Any]:
        """Returns the graph's results."""
        tensors = {id(x): tensor for x, tensor in zip(self._inputs, example.tensors, strict=True)}

        def actual(x: Any) -> Any:
            return mapped(lambda tensor: tensors.get(id(tensor), tensor), x)

        for (op, args, kwargs, blanks, _), names in zip(self._calls, self._names, strict=True):
            result = op(*actual(args), **{name: actual(x) for name, x in kwargs.items()})
            for blank, tensor, name in zip(tensors_in(blanks), tensors_in(result), names, strict=False):
                tensors[id(blank)] = tensor
                if observe:
                    observe(name, tensor)
        return list(actual(self._results))

    def run_model(self, example: Example) -> list[Any]:
        """Returns the model's results, while it is told what it was told during the recording."""
        with self._told(), decomposing(self._decompositions):
            return example.call()

    def space_at(self, example: Example) -> Space:
        """There are no dims."""
        return self.space

    def feeds(self, example: Example) -> list[torch.Tensor]:
        """Returns an example as the exported model's inputs."""
        return example.tensors

    def replay(self, example: Example, observe: Observer) -> None:
        """Runs the graph, and shows `observe` each result."""
        self.run(example.copy(), observe)


def _spelled(x: Any) -> Any:
    return str(x).removeprefix("torch.") if isinstance(x, torch.memory_format | torch.layout) else x
