"""Captures a model with TorchScript's tracer."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from opdock._conditions import Condition, Conditions
from opdock._control import ControlReplay
from opdock._data_sizes import require_harmless, results_only
from opdock._decompositions import Decompositions
from opdock._dependence import Invariants
from opdock._diagnostics import Diagnostic
from opdock._example import Example, Observer, dim_name
from opdock._formula import Formula, dims_of
from opdock._readings import Reading, Steering
from opdock._sizes import Space
from opdock._snapshot import Snapshot
from opdock._state import as_if_tracing
from opdock._survey import FrozenError
from opdock._traced_file import Place, TracedFile, Value, integers
from opdock._tracer import Run, run_tracer

# Is given a function that saves a traced graph, and returns the reply to exporting that. Nothing is kept.
Rehearse = Callable[[Callable[[Path], None]], dict[str, Any]]


class Trace:
    """A traced graph."""

    knows_assumptions = True

    def __init__(self, example: Example, state: Snapshot, rehearse: Rehearse, decompositions: Decompositions) -> None:
        if example.numbers:
            summary = "an argument was asked to be dynamic, but a trace keeps an int as a constant"
            raise FrozenError(Diagnostic(summary, fix="pass it as a tensor, or do not trace"))
        self._decompositions = decompositions
        self._example, self._state, self._rehearse = example, state, rehearse
        self.space, self.fed = Space.asked(example), example.positions
        self._conditions: list[Condition] = []
        self._written: set[int] = set()
        steering = Steering()
        run, unsettled, replayed = self._trace(steering)
        # The tracer follows x.size(0), but len(x) must give an int.
        sites = (run.readings[position].site for position in unsettled if position < len(run.readings))
        if lengths := frozenset(site for site in sites if site and site.module):
            run, unsettled, replayed = self._trace(steering := Steering(lengths))
        require_harmless(run, unsettled, example, state, steering)
        for formula, _, hidden, _ in self._conditions:
            if hidden and formula.names:
                self.space.conditions.append(formula)
            else:
                self.space.add(formula)

        file, outputs = replayed
        if run.readings or self._conditions:
            self._graph = results_only(run)
            file, _, outputs, _ = self._replay(example)
        for output in outputs:
            file.add_output(output)
        self._file, self.quantized = file, file.quantized

    def _trace(self, steering: Steering) -> tuple[Run, dict[int, Condition], tuple[TracedFile, list[Any]]]:
        """Traces the model and finds the conditions. Returns those on data, and the file with its results."""
        with self._state:
            run = run_tracer(self._example.copy(), steering)
        self._module, self._graph = run.module, run.module.inlined_graph
        self._output_keys = [key for key, _ in run.results]
        file, inputs, outputs, inner = self._replay(self._example)
        if written := file.written_weights() - self._written:  # What was taken for constant in that run is not.
            self._written |= written
            file, inputs, outputs, inner = self._replay(self._example)
        results, read = outputs[: len(run.results)], outputs[len(run.results) :] + [x for _, x in inner]
        read = [None if self._invariants.is_constant(x) else x for x in read]
        found = Conditions(
            file, [*inputs, *file.state.values()], results + read, run.readings + [reading for reading, _ in inner]
        )
        self._conditions, unsettled = found.over_dims(lambda axes: self._sizes(axes, file, inputs, self._rehearse))
        return run, unsettled, (file, outputs)

    def save(self, path: Path, guards: list[Formula]) -> dict[str, Any]:
        """Writes the graph with its guards, and its weights beside it. The request needs no more than the path."""
        texts = [
            self.space.spelled(guard, lambda slot: f"inputs[{self.fed.index(slot[0])}].shape[{slot[1]}]")
            for guard in self.space.conditions + guards
        ]
        self._file.save(path, self._output_keys, list(dict.fromkeys(texts)))
        return {}

    def frozen(self, example: Example) -> list[Diagnostic]:
        """Describes the axes that were asked to be dynamic and are not."""
        found = []
        for slot in filter(example.must_be_dynamic, self.space.frozen()):
            moved = {**self.space.captured}
            moved |= {dim: 2 * moved[dim] + 1 for dim in self.space.axes[slot].names}
            details = [
                ", at ".join([f"the trace holds only where {self.space.spelled(c, example.axis_text)}", *at.describe()])
                for c, at, *_ in self._conditions
                if c in self.space.conditions and "==" in c.text and c.fails(moved)
            ]
            found.append(example.frozen(slot, details[:3]))
        return found

    def run(self, example: Example) -> list[Any]:
        """Returns the graph's results."""
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return list(self._module(*example.tensors)[: len(self._output_keys)])

    def run_model(self, example: Example) -> list[Any]:
        """Returns the model's results while it is told that it is being traced.

        A real trace is the last resort, as its sizes are tensors, and that may itself be what changed the results.
        """
        with contextlib.suppress(Exception), as_if_tracing():
            results = (other := example.copy()).call()
            example.tensors[:] = other.tensors
            return results
        return [tensor for _, tensor in run_tracer(example).results]

    def space_at(self, example: Example) -> Space:
        """Traces the model again, and returns the dims and the conditions of that trace."""
        return Trace(example, self._state, self._rehearse, self._decompositions).space

    def feeds(self, example: Example) -> list[torch.Tensor]:
        """Returns an example as the exported model's inputs."""
        return [integers(tensor) for tensor in example.tensors]

    def replay(self, example: Example, observe: Observer) -> None:
        """Runs the graph, and shows `observe` each result."""
        self._replay(example, observe)

    def _replay(
        self, example: Example, observe: Observer | None = None
    ) -> tuple[TracedFile, list[Value], list[Any], list[tuple[Reading, Any]]]:
        """Returns the file, its inputs, the graph's results, and what decompositions read, each with its value."""
        file = TracedFile(observe or (lambda name, tensor: None), state=self._written)
        inputs = [
            file.add_input(name, tensor, {axis: dim_name(dim) for axis, dim in axes.items()})
            for name, tensor, axes in zip(example.names, example.copy().tensors, example.axes, strict=True)
        ]
        with self._state, torch.no_grad():
            fixed = [x for x, axes in zip(inputs, example.axes, strict=True) if not axes]
            self._invariants = Invariants(fixed, self._state)
            replay = ControlReplay(file, self._decompositions, self._invariants)
            return file, inputs, replay.run(self._module, self._graph, inputs), replay.readings

    def _sizes(
        self, axes: list[tuple[Value, int]], file: TracedFile, inputs: list[Value], rehearse: Rehearse
    ) -> list[str | None]:
        """Returns the size of each axis over the dims. The host infers those of the tensors that are computed."""

        def of_input(position: int, axis: int) -> str:
            size = self.space.axes.get((self._example.positions[position], axis))
            return size.text if size else str(self._example.tensors[position].shape[axis])

        sizes: dict[tuple[Value, int], str | None] = {
            (value, axis): of_input(position, axis)
            for position, value in enumerate(inputs)
            for axis in range(self._example.tensors[position].dim())
        }
        sizes |= {(x, axis): str(x.example.shape[axis]) for x, axis in axes if self._invariants.has_fixed_sizes(x)}
        if computed := [key for key in axes if key not in sizes]:
            for value, axis in computed:  # An output of that size shows it in the reply, and needs no weights.
                size = file.call("aten::size.int", {"self": value, "dim": axis}, value.example.shape[axis], Place())
                file.add_output(file.call("aten::zeros", {"size": [size]}, torch.zeros(size.example), Place()))
            reply = rehearse(lambda path: file.save(path, [], []))
            dims = {
                dim: text if (text := of_input(position, axis)).isalnum() else f"({text})"
                for position, port in enumerate(reply["inputs"])
                for axis, dim in enumerate(dims_of(port["type"]))
            }
            for key, port in zip(computed, reply["outputs"], strict=False):
                formula = Formula(dims_of(port["type"])[0])
                sizes[key] = formula.spelled(dims) if formula.names <= dims.keys() else None
        return [sizes[key] for key in axes]
