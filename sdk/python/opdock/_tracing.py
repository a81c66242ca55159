"""Captures a model with TorchScript's tracer."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from opdock import _private
from opdock._conditions import Conditions
from opdock._decompositions import Decompositions
from opdock._diagnostics import Diagnostic
from opdock._example import Example, Observer, dim_name
from opdock._formula import Formula, dims_of
from opdock._readings import Reading
from opdock._replay import Replay
from opdock._sizes import Space
from opdock._state import Snapshot, as_if_tracing
from opdock._traced_file import Place, TracedFile, Value, integers
from opdock._tracer import run_tracer

# Is given a function that saves a traced graph, and returns the reply to exporting that. Nothing is kept.
Rehearse = Callable[[Callable[[Path], None]], dict[str, Any]]


class Trace:
    """A traced graph."""

    knows_assumptions = True

    def __init__(self, example: Example, state: Snapshot, rehearse: Rehearse, decompositions: Decompositions) -> None:
        self._decompositions = decompositions
        self._example, self._state, self._rehearse = example, state, rehearse
        self.space, self.fed = Space.asked(example), example.positions
        with state:
            self._module, results, readings = run_tracer(example.copy())
        self._output_keys = [key for key, _ in results]
        self._graph = self._module.inlined_graph
        file, inputs, outputs, inner = self._replay(example)
        conditions = Conditions(file, inputs, outputs + [x for _, x in inner], readings + [read for read, _ in inner])
        self._conditions = conditions.over_dims(lambda axes: self._sizes(axes, file, inputs, rehearse))
        for formula, _, hidden in self._conditions:
            if hidden and formula.names:
                self.space.conditions.append(formula)
            else:
                self.space.add(formula)

        if readings or self._conditions:  # What was computed only for the conditions does not belong in the file.
            returned = next(self._graph.outputs()).node()
            for position in reversed(range(len(results), len(outputs))):
                returned.removeInput(position)
            _private.remove_dead_nodes(self._graph)
            file, _, outputs, _ = self._replay(example)
        for output in outputs:
            file.add_output(output)
        self._file, self.quantized = file, file.quantized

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
            details = [
                ", at ".join([f"the trace holds only where {self.space.spelled(c, example.axis_text)}", *at.describe()])
                for c, at, _ in self._conditions
                if c.names & self.space.axes[slot].names and c in self.space.conditions and "==" in c.text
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
        file = TracedFile(observe or (lambda name, tensor: None))
        inputs = [
            file.add_input(name, tensor, {axis: dim_name(dim) for axis, dim in axes.items()})
            for name, tensor, axes in zip(example.names, example.copy().tensors, example.axes, strict=True)
        ]
        with self._state, torch.no_grad():
            replay = Replay(file, self._decompositions)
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
