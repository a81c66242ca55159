"""Turns a live model into a graph that is known to do what the model does."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch

from opdock._diagnostics import OpdockError
from opdock._example import Example, Observer
from opdock._formula import Formula, Point
from opdock._program import Program
from opdock._sizes import Space
from opdock._state import Snapshot
from opdock._survey import Capture, ExampleError, FrozenError, Survey, outcome
from opdock._symbolic import SymbolicInTraceError, symbolic_functions
from opdock._tracing import Rehearse, Trace

_MOST_GROWN_EXAMPLES = 3


class Graph(Capture, Protocol):
    """A program or a trace."""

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


def capture(example: Example, state: Snapshot, dynamo: bool | None, opset: int, rehearse: Rehearse) -> Captured:
    """Captures a model, through `torch.export` if that can hold it and otherwise by tracing."""
    model = example.model
    if isinstance(model, torch.export.ExportedProgram):  # There is no module to compare it with.
        program = Program(model, example)
        if example.dynamic and (frozen := program.frozen(example)):
            raise FrozenError(*frozen)
        return Captured(program, [], None)
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    if dynamo is False or (dynamo is None and _needs_tracing(example, modules)):
        try:
            return traced(example, state, rehearse)
        except SymbolicInTraceError as refusal:  # Only a program has the sizes that such a node must declare.
            try:
                return _exported(example, state, opset)
            except Exception as error:
                raise refusal from error
    try:
        return _exported(example, state, opset)
    except Exception as error:
        # Quantized functions, and a time axis behind a batch axis, show only once they are met.
        if dynamo is None and (_is_about_quantization(error) or _froze_time(error, modules)):
            return traced(example, state, rehearse)
        raise


def traced(example: Example, state: Snapshot, rehearse: Rehearse) -> Captured:
    """Traces a model. An axis of size 1 would be squeezed and broadcast for good, so larger examples come first."""
    examples = itertools.chain(_grown(example, state), [example])
    with symbolic_functions(None):
        return _first_right(examples, lambda each: Trace(each, state, rehearse), example, state)


def _exported(example: Example, state: Snapshot, opset: int) -> Captured:
    # At size 1, PyTorch often fixes an axis. That is no error if it may choose, so then the larger example is first.
    chooses = any(example.size(slot) < 2 and not example.must_be_dynamic(slot) for slot in example.dynamic)
    larger = _grown(example, state)
    examples = itertools.chain(larger, [example]) if chooses else itertools.chain([example], larger)
    with symbolic_functions(opset):
        return _first_right(examples, lambda each: Program.of(each, state), example, state)


def _first_right(
    examples: Iterator[Example], make: Callable[[Example], Graph], example: Example, state: Snapshot
) -> Captured:
    """Returns the first capture that stands the comparison with the model."""
    errors: list[tuple[bool, Exception]] = []
    hopeless = False
    for each in examples:
        if hopeless and each is not example:
            continue
        try:
            graph = make(each)
            survey = Survey(graph, example, state)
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


def _needs_tracing(example: Example, modules: list[torch.nn.Module]) -> bool:
    if isinstance(example.model, torch.jit.ScriptFunction) or any(tensor.is_quantized for tensor in example.tensors):
        return True
    dynamic = {axis for axes in example.axes for axis in axes}
    for module in modules:
        packages = [cls.__module__.split(".") for cls in type(module).__mro__ if cls.__module__.startswith("torch.ao.")]
        if any("quantized" in package and "reference" not in package for package in packages):
            return True
        if isinstance(module, torch.jit.ScriptModule) or hasattr(module, "fake_quant_enabled"):
            return True
        if isinstance(module, torch.nn.RNNBase) and dynamic - ({0} if module.batch_first else set()):
            return True
    return False


def _is_about_quantization(error: BaseException) -> bool:
    headline = str(error).partition("\n")[0].lower()  # The rest may quote the model's source.
    return any(word in headline for word in ("quantize", "qint", "quint"))


def _froze_time(error: BaseException, modules: list[torch.nn.Module]) -> bool:
    froze = isinstance(error, FrozenError) or "specialized" in str(error)
    return froze and any(isinstance(module, torch.nn.RNNBase) for module in modules)
