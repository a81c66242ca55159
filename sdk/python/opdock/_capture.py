"""Turns a live model into a graph that is known to do what the model does."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch

from opdock._decompositions import Decompositions
from opdock._diagnostics import OpdockError
from opdock._example import Example, Observer
from opdock._formula import Formula, Point
from opdock._program import Program
from opdock._sizes import Space
from opdock._snapshot import Snapshot
from opdock._survey import Capture, ExampleError, FrozenError, Survey, outcome
from opdock._symbolic import symbolic_functions
from opdock._tracing import Rehearse, Trace

_MOST_GROWN_EXAMPLES = 3


class Graph(Capture, Protocol):
    """A recording, a program or a trace."""

    quantized: bool
    # The positions of the leaves that become the model's inputs.
    fed: list[int]

    def save(self, path: Path, guards: list[Formula]) -> dict[str, Any]:
        """Writes the file that the host reads, and returns the fields of the request that go with it."""

    def feeds(self, example: Example) -> list[torch.Tensor]:
        """Returns an example as the exported model's inputs."""

    def replay(self, example: Example, observe: Observer) -> None:
        """Runs the graph, and shows `observe` each result."""


class Captured(NamedTuple):
    """A graph, the guards that it needs besides its own, and the sizes at which it was seen to be right."""

    graph: Graph
    guards: list[Formula]
    points: list[Point] | None


class Settings(NamedTuple):
    """What each way of capturing is told."""

    # The version of each domain. That of the standard operators is under "".
    opsets: Mapping[str, int]
    rehearse: Rehearse
    decompositions: Decompositions
    # Whether each run is meant to be the model's first call.
    resets: bool = False


def given(example: Example, settings: Settings) -> Captured:
    """Takes the user's own program. There is no module to compare it with."""
    program = Program(example.model, example, settings.decompositions)
    if example.dynamic and (frozen := program.frozen(example)):
        raise FrozenError(*frozen)
    return Captured(program, [], None)


def recorded(example: Example, settings: Settings, as_trace: bool) -> Captured:
    """Records one run of a model whose sizes are fixed."""
    from opdock._recording import Recording  # Its classes are made from private ones of PyTorch's.

    with symbolic_functions(None):
        recording = Recording(example, settings.decompositions, as_trace)
        if not recording.repeats:  # It may only have filled a cache.
            Survey(recording, example, example.snapshot(), settings.resets)
    return Captured(recording, [], [])


def traced(example: Example, settings: Settings, fixes_nothing: bool = False) -> Captured:
    """Traces a model. With `fixes_nothing`, even a `Dim.AUTO` must stay dynamic."""
    state = example.snapshot()
    # An axis of size 1 would be squeezed and broadcast for good, so larger examples come first.
    examples = itertools.chain(_grown(example, state), [example])
    with symbolic_functions(None), state.without_gradients():
        make = functools.partial(Trace, state=state, rehearse=settings.rehearse, decompositions=settings.decompositions)
        captured = _first_right(examples, make, example, state, settings.resets)
    if fixes_nothing and (slots := captured.graph.space.frozen()):
        raise FrozenError(*(example.frozen(slot, []) for slot in slots))
    return captured


def exported(example: Example, settings: Settings, strict: bool = False, gives_way: bool = False) -> Captured:
    """Captures a model with `torch.export`. If it `gives_way`, it may raise `LongSizeError`."""
    state = example.snapshot()
    # At size 1, PyTorch often fixes an axis. That is no error if it may choose, so then the larger example is first.
    chooses = any(example.size(slot) < 2 and not example.must_be_dynamic(slot) for slot in example.dynamic)
    larger = _grown(example, state)
    examples = itertools.chain(larger, [example]) if chooses else itertools.chain([example], larger)
    with symbolic_functions(settings.opsets):
        make = functools.partial(
            Program.of, state=state, decompositions=settings.decompositions, strict=strict, gives_way=gives_way
        )
        first = _first_right(examples, make, example, state, settings.resets)
        if strict or example.has_small_axis() or not _has_gaps(first.graph.space):
            return first
        # A size-oblivious capture does without such guards, but it may also miss that two axes are equal.
        with contextlib.suppress(Exception):
            other = _first_right(
                iter([example]), functools.partial(make, oblivious=True), example, state, settings.resets
            )
            return other if _is_wider(other.graph.space, first.graph.space) else first
        return first


def _has_gaps(space: Space) -> bool:
    """Reports whether there are guards like those by which PyTorch chooses a view's strides: `w != 32`, or `w < 32`."""
    return any(re.search(" (!=|<) ", condition.text) for condition in space.conditions)


def _is_wider(space: Space, other: Space) -> bool:
    """Reports whether a space has the same dims as another, and only some of its conditions."""
    axes, other_axes = ({slot: size.text for slot, size in each.axes.items()} for each in (space, other))
    return axes == other_axes and {c.text for c in space.conditions} < {c.text for c in other.conditions}


def _first_right(
    examples: Iterator[Example], make: Callable[[Example], Graph], example: Example, state: Snapshot, resets: bool
) -> Captured:
    """Returns the first capture that stands the comparison with the model."""
    errors: list[tuple[bool, Exception]] = []
    hopeless = False
    for each in examples:
        if hopeless and each is not example:
            continue
        try:
            graph = make(each)
            survey = Survey(graph, example, state, resets)
            return Captured(graph, survey.guards, survey.points)
        except Exception as error:
            errors.append((each is not example, error))
            # Only a wrong guess at how the axes are tied is worth another guess.
            hopeless = each is not example and not isinstance(error, ExampleError)
    # Our refusal of a larger example has the cause that size 1 hides. PyTorch's would be about sizes never given.
    refusals = [error for grown, error in errors if grown and isinstance(error, OpdockError)]
    raise (refusals + [error for grown, error in errors if not grown])[0]


def _grown(example: Example, state: Snapshot) -> Iterator[Example]:
    """Yields examples that the model takes, and in which no dynamic axis is smaller than 2."""
    if not example.has_small_axis():
        return
    space = Space.asked(example)
    examples = (next(example.variants(space.sizes_at(point), varied=False)) for point in space.grown())
    taken = (each for each in examples if not isinstance(outcome(Example.call, each, state), Exception))
    yield from itertools.islice(taken, _MOST_GROWN_EXAMPLES)
