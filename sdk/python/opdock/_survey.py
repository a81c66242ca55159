"""Compares a capture with the model, on the example and at other sizes. A difference becomes a guard or a refusal."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import torch

from opdock._diagnostics import Diagnostic, OpdockError
from opdock._difference import allowed, difference
from opdock._example import Example
from opdock._formula import Formula, Point
from opdock._sizes import Space
from opdock._snapshot import Snapshot
from opdock._state import seeded
from opdock._steps import StepRecorder

Call = Callable[[Example], list[Any]]

_MOST_SHORTCUTS = 12

# How many calls show whether a graph keeps a model's state.
_CALLS = 3
_KEEP_IN_BUFFERS = 'keep it in a buffer and pass state="io", or make it an argument and a result'


class Capture(Protocol):
    """A graph of the model, which PyTorch can run."""

    # Whether every condition that the model tested is known, those that only say that a size is not 0 among them.
    knows_assumptions: bool

    @property
    def space(self) -> Space:
        """The dynamic dims."""

    def run(self, example: Example) -> list[Any]:
        """Returns the graph's results."""

    def run_model(self, example: Example) -> list[Any]:
        """Returns the model's results, while it is told what it was told during the capture."""

    def space_at(self, example: Example) -> Space:
        """Captures the model again, and returns the dims and the conditions of that capture."""

    def frozen(self, example: Example) -> list[Diagnostic]:
        """Describes the axes that were asked to be dynamic and are not."""


class FrozenError(OpdockError):
    """An axis that was asked to be dynamic is not."""


class ExampleError(OpdockError):
    """A capture that was made at other sizes does not hold on the example."""


def outcome(call: Call, example: Example, state: Snapshot, seed: int = 0) -> list[Any] | Exception:
    """Returns a call's results and then its inputs, or else its error. It disturbs nothing."""
    with state, seeded(seed), torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        example = example.copy()
        try:
            # A result may be a view of what is about to be put back.
            return [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in call(example) + example.tensors]
        except Exception as error:  # A model may refuse a size in any way.
            return error


class Survey:
    """The comparison of one capture. `guards` has the conditions that it adds, and `points` where the two agree."""

    def __init__(self, capture: Capture, example: Example, state: Snapshot, resets: bool) -> None:
        """With `resets`, each run is meant to be a first call, so the model may keep anything."""
        self.guards: list[Formula] = []
        self.points: list[Point] = []
        self._capture, self._example, self._state, self._resets = capture, example, state, resets
        self._model: Call = Example.call
        # The last inputs that the model took, its results, and the capture's.
        self._probe = example
        self._wanted: list[Any] = []
        self._got: list[Any] | Exception = []
        self._keeps_something = False
        # The steps whose conditions are known, each after the sizes of 0 or 1 for which they are.
        self._known: list[tuple[dict[str, int], set[Hashable]]] = []

        if frozen := capture.frozen(example):
            raise FrozenError(*frozen)
        space = capture.space
        home = space.point_of(example)
        if not space.admits(home) or any(example.size(slot) != size for slot, size in space.sizes_at(home).items()):
            broken = [space.spelled(c, example.axis_text) for c in space.conditions if c.fails(home)]
            raise outside_guards(broken)
        if self._compare_on_example(home):
            self._compare_elsewhere(home)
        if capture.knows_assumptions:  # One stays a guard, unless the capture was seen to be right without it.
            self.guards += [a for a in space.assumptions if not any(map(a.fails, self.points))]

    def _compare_on_example(self, home: Point) -> bool:
        """Returns False if PyTorch cannot run the model, as when an operator has no kernel."""
        problem = None
        # A model may do something else on purpose when it sees that it is being captured.
        for model in (Example.call, self._capture.run_model):
            self._model = model
            if self._runs_on(self._example) and not (problem := self._problem()):
                self.points.append(home)
                self._refuse_state()
                return True
        if problem and home != self._capture.space.captured:
            raise outside_guards([problem])
        if problem:
            raise self._refusal("on the example", problem)
        return False

    def _compare_elsewhere(self, home: Point) -> None:
        space = self._capture.space

        def zeros(point: Point) -> bool:
            return not self._capture.knows_assumptions or any(a.fails(point) for a in space.assumptions)

        # Other data shows a number that was taken from the example, and what an example of zeros hides.
        if self._runs_at(space.captured) and (problem := self._problem()):
            raise self._refusal("on other data", problem)
        if self._keeps_something:
            self._refuse_state()
        failures: dict[str, OpdockError] = {}

        def runs(point: Point) -> bool:
            if not self._runs_at(point):
                return False
            if isinstance(self._got, Exception) and (space.parted(point) or not space.small(point)):
                # The model may let inputs that do not fit each other pass, as when it ignores a mask of ones.
                refusal = self._refusal(f"where {self._probe.describe()}", self._problem() or "")
                failures.update({dim: refusal for dim in point if 1 < point[dim] != space.captured[dim]})
                return False
            return True

        for point in space.probes(runs, zeros):
            if problem := self._problem():
                self._exclude(point, home, problem)
            elif not space.small(point) or self._follow_shortcut(point, home):
                self.points.append(point)
        self.points = [point for point in self.points if not any(guard.fails(point) for guard in self.guards)]
        for dim, refusal in failures.items():
            if all(point[dim] < 2 or point[dim] == space.captured[dim] for point in self.points):
                raise refusal

    def _follow_shortcut(self, point: Point, home: Point) -> bool:
        """Guards code that runs only where some sizes are 0 or 1. Returns False if those sizes had to be excluded.

        Equal results at a point say nothing of the other side of a test in such code, as in `if b == 1 and t > 16`.
        Only another capture has those conditions. That is slow, so it is made only if the model takes new steps.
        """
        space = self._capture.space
        if not self._known:
            captured = next(self._example.variants(space.sizes_at(space.captured), varied=False))
            self._known.append(({}, self._steps(captured)))
        small, steps = space.small(point), self._steps(self._probe)
        if not steps.difference(*(known for sizes, known in self._known if sizes.items() <= small.items())):
            return True
        other = self._space_at_probe() if len(self._known) <= _MOST_SHORTCUTS else None
        if other is None:
            self._exclude(point, home, f"the code that runs where {self._probe.describe()} cannot be captured")
            return False
        self._known.append((small, steps))
        guards = space.add_shortcut(point, other)
        if broken := [space.spelled(guard, self._example.axis_text) for guard in guards if guard.fails(home)]:
            raise outside_guards(broken)
        self.guards += guards
        return True

    def _space_at_probe(self) -> Space | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._capture.space_at(self._probe)
        except Exception:  # A capture may fail in any way, as on a branch that depends on data.
            return None

    def _steps(self, example: Example) -> set[Hashable]:
        def record(model: Call, example: Example) -> list[Any]:
            recorder = StepRecorder()
            slots = [slot for slot in self._capture.space.axes if slot[1] is None]
            numbers = {slot: recorder.size(example.size(slot), slot) for slot in slots}
            watched = next(example.variants(numbers, varied=False)) if numbers else example
            return [recorder.record(lambda: model(watched))]

        for model in dict.fromkeys((self._capture.run_model, self._model)):
            if isinstance(found := outcome(functools.partial(record, model), example, self._state), list):
                return set(found[0])
        return {object()}  # What cannot be watched counts as new.

    def _exclude(self, point: Point, home: Point, problem: str) -> None:
        """Adds a guard against every point that has the same sizes of 0 or 1. Nothing else is known to cause it."""
        space = self._capture.space
        guard = Formula(space.elsewhere(point))
        if not guard.text:
            raise self._refusal(f"where {self._probe.describe()}", problem)
        # If the same sizes were right where some dims were equal, the difference comes of parting those.
        right = [other for other in self.points if guard.fails(other)]
        for seen in (right, [home] * guard.fails(home)):
            if tied := {b: a for a, b in space.parted(point) if seen and all(p[a] == p[b] for p in seen)}:
                guard = Formula(f"{guard.text} or {' and '.join(f'{a} == {b}' for b, a in tied.items())}")
                break
        if guard.fails(home):
            raise outside_guards([problem])
        self.guards.append(guard)
        space.conditions.append(guard)

    def _runs_at(self, point: Point) -> bool:
        return any(map(self._runs_on, self._example.variants(self._capture.space.sizes_at(point))))

    def _runs_on(self, example: Example) -> bool:
        wanted = outcome(self._model, example, self._state)
        if not isinstance(wanted, Exception):
            self._probe, self._wanted = example, wanted
            self._got = outcome(self._capture.run, example, self._state)
        return not isinstance(wanted, Exception)

    def _problem(self) -> str | None:
        """Says how the capture differs from the model's last run."""
        got = self._got
        if isinstance(got, Exception):
            return f"the capture fails: {''.join(str(got).strip().splitlines()[-1:])}"
        if len(got) != len(self._wanted):
            return "the number of results differs"
        problems = list(map(_difference, got, self._wanted))
        if not any(problems):
            return None
        # A capture need not draw the same random numbers. If its result is random too, only the shapes must agree.
        again = [outcome(call, self._probe, self._state, seed=1) for call in (self._capture.run, self._model)]
        for position, problem in enumerate(problems):
            pair = got[position], self._wanted[position]
            random = all(
                isinstance(other, list) and len(other) == len(got) and _difference(other[position], first)
                for other, first in zip(again, pair, strict=True)
            )
            if problem and not (random and getattr(pair[0], "ndim", 0) == getattr(pair[1], "ndim", 0)):
                results = len(got) - len(self._probe.tensors)
                what = f"result {position}" if position < results else self._probe.names[position - results]
                return f"{what}: {problem}"
        return None

    def _refuse_state(self) -> None:
        """A write to a buffer is in the graph, and the host judges it. Assigning to an attribute leaves no trace."""
        if self._resets:
            return

        def second_call(example: Example) -> list[Any]:
            with seeded(0):
                results = self._model(first := example.copy())
            if self._state.replaced_anything():
                self._keeps_something = True
                return self._model(example)
            example.tensors[:] = first.tensors
            return results

        second = outcome(second_call, self._probe, self._state)
        if isinstance(second, list) and any(map(_difference, second, self._wanted)):
            again = outcome(self._model, self._probe, self._state)
            repeats = isinstance(again, list) and not any(map(_difference, again, self._wanted))
            if repeats and (problem := _later_problem(self._capture, self._model, self._probe, self._state)):
                summary = "the model keeps a value from one call to the next, and its second call gives other results"
                fix = f'{_KEEP_IN_BUFFERS}; with state="reset", each run is the first call'
                raise OpdockError(Diagnostic(summary, [problem], fix))

    def _refusal(self, where: str, problem: str) -> OpdockError:
        cause = "the capture has kept a Python number, branch or loop count that the model computes anew on each call"
        fix = "compute it with PyTorch's operators, or leave the axis fixed"
        return OpdockError(Diagnostic(f"the captured graph is not what the model does {where}", [problem, cause], fix))


def require_state_in_buffers(capture: Capture, example: Example, state: Snapshot) -> None:
    """Raises unless the graph, with what it has written to buffers, follows the model over several calls."""
    if problem := _later_problem(capture, capture.run_model, example, state):
        summary = "the model keeps more from one call to the next than the captured graph writes to its buffers"
        cause = "the capture has kept a Python number or a tensor that the model changes on each call"
        raise OpdockError(Diagnostic(summary, [problem, cause], _KEEP_IN_BUFFERS))


def _later_problem(capture: Capture, model: Call, example: Example, state: Snapshot) -> str | None:
    """Says how the graph differs from the model when each is called again and again."""

    def stream(call: Call) -> list[list[Any]]:
        results = []
        with state, torch.no_grad(), seeded(0), contextlib.suppress(Exception):  # A cache may be full.
            for _ in range(_CALLS):
                results.append([x.clone() if torch.is_tensor(x) else x for x in call(example.copy())])
        return results

    for number, (got, want) in enumerate(zip(stream(capture.run), stream(model), strict=False)):
        if problem := next(filter(None, map(_difference, got, want)), None):
            return f"in call {number + 1}: {problem}"
    return None


def outside_guards(details: list[str]) -> ExampleError:
    """Returns the refusal of a model that would not run on its own example."""
    summary = "the model does something else at the example's sizes than at larger ones, and one graph cannot do both"
    fix = "leave the axes of size 0 or 1 fixed, or give an example in which they are at least 2"
    return ExampleError(Diagnostic(summary, details, fix))


def _difference(got: Any, want: Any) -> str | None:
    got, want = _comparable(got), _comparable(want)
    if isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor):
        return difference(got, want, allowed(want))
    return None  # The host refuses such a result.


def _comparable(x: Any) -> Any:
    if isinstance(x, bool | int | float):
        return torch.tensor(x)
    if not isinstance(x, torch.Tensor) or x.is_meta or x.layout != torch.strided:
        return None
    return x.dequantize().cpu() if x.is_quantized else x.cpu()
