"""Lets Python code look at a size that depends on data, such as a number of boxes, where the trace holds anyway.

No guard on the inputs can cover such a reading, so it must be shown to make no difference.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from opdock import _private
from opdock._conditions import Condition, on_data
from opdock._control import Evaluation
from opdock._diagnostics import OpdockError
from opdock._example import Example
from opdock._readings import Steering
from opdock._snapshot import Snapshot
from opdock._survey import outcome
from opdock._tracer import Run, run_tracer

# Each combination of their answers costs a trace.
_MOST_TESTS = 3
_NOT_EMPTY = re.compile(r"\(?[\w+*() ]+ (> 0|!= 0|>= 1)\)?")
_EMPTY = re.compile(r"\(?[\w+*() ]+ (<= 0|== 0|< 1)\)?")


def require_harmless(
    run: Run, found: Mapping[int, Condition], example: Example, state: Snapshot, steering: Steering
) -> None:
    """Raises unless the trace is right whatever these readings give. `found` has their conditions, by position."""
    tests = []
    for position, condition in found.items():
        reading = run.readings[position] if position < len(run.readings) else None
        if reading and reading.site and reading.harmless:  # The model holds where its checks pass.
            continue
        if not reading or not reading.truth:
            raise _refusal(condition)
        tests.append(position)
    if shortcuts := {position for position in tests if _NOT_EMPTY.fullmatch(found[position].formula.text)}:
        right = {run.readings[position].site for position in shortcuts & _changed_where_empty(run, example, state)}
        tests = [
            position for position in tests if position not in shortcuts or run.readings[position].site not in right
        ]
    sites = defaultdict(list)
    for position in tests:
        sites[run.readings[position].site].append(position)
    if len(sites) > _MOST_TESTS:
        raise _refusal(found[tests[0]])
    for choice in itertools.product((False, True), repeat=len(sites)):
        answers = {position: answer for site, answer in zip(sites.values(), choice, strict=True) for position in site}
        changed = [position for position, answer in answers.items() if answer != bool(run.readings[position].tensor)]
        if changed and not _traces_alike(run, example, state, steering._replace(answers=answers)):
            raise _refusal(found[changed[0]])


def _refusal(condition: Condition) -> OpdockError:
    (refusal,) = on_data("a size that depends on data", condition.place).diagnostics
    if _EMPTY.fullmatch(condition.formula.text):
        refusal = refusal._replace(fix="an example for which that size is not 0, such as an image with an object in it")
    return OpdockError(refusal)


def _changed_where_empty(run: Run, example: Example, state: Snapshot) -> set[int]:
    """Returns the tests that go the other way on an input for which both the model and the graph find nothing.

    NaN passes no threshold. Results with elements would prove little there, as most would be NaN.
    """
    blank = example.copy()
    for tensor in filter(torch.is_floating_point, blank.tensors):
        tensor.fill_(torch.nan)
    wanted = outcome(Example.call, blank, state)
    got = outcome(lambda each: Evaluation().run(run.module, run.module.inlined_graph, each.tensors), blank, state)
    if isinstance(wanted, Exception) or isinstance(got, Exception):
        return set()
    count = len(run.results)
    shapes = [[getattr(x, "shape", ()) for x in results] for results in (wanted[: -len(blank.tensors)], got[:count])]
    if shapes[0] != shapes[1] or not all(0 in shape for shape in shapes[0]):
        return set()
    readings = enumerate(zip(run.readings, got[count:], strict=False))
    return {position for position, (reading, x) in readings if reading.truth and bool(x) != bool(reading.tensor)}


def _traces_alike(run: Run, example: Example, state: Snapshot, steering: Steering) -> bool:
    try:
        with state:
            other = run_tracer(example.copy(), steering)
    except Exception:  # The other side of a test may fail on the example in any way.
        return False
    places = [[reading.place for reading in each.readings] for each in (run, other)]
    return places[0] == places[1] and _equal(*(_outline(results_only(each), {}) for each in (run, other)))


def results_only(run: Run) -> Any:
    """Returns a trace's graph without what was computed only for Python to read."""
    graph = run.module.inlined_graph
    returned = next(graph.outputs()).node()
    for position in reversed(range(len(run.results), returned.inputsSize())):
        returned.removeInput(position)
    _private.remove_dead_nodes(graph)
    return graph


def _outline(block: Any, numbers: dict[int, int]) -> list[Any]:
    """Describes a block, with its values numbered in order."""
    found: list[Any] = []
    for x in block.inputs():
        numbers[x.unique()] = len(numbers)
    for node in block.nodes():
        attributes = [getattr(node, node.kindOf(name))(name) for name in node.attributeNames()]
        inner = [_outline(each, numbers) for each in node.blocks()]
        found.append([node.kind(), [numbers[x.unique()] for x in node.inputs()], attributes, inner])
        for x in node.outputs():
            numbers[x.unique()] = len(numbers)
    return [found, [numbers[x.unique()] for x in block.outputs()]]


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.dtype == b.dtype and torch.equal(a, b)
    return type(a) is type(b) and bool(a == b)
