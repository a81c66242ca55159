"""Finds the calls of a trace that copy or not by their input's strides, where a later write shows which they did."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from opdock import _private
from opdock._private import pytree
from opdock._traced_file import Place, TracedFile, Value

_MAY_COPY = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_ON_ONE_AXIS = {"slice", "narrow", "split", "split_with_sizes", "tensor_split", "chunk", "unsafe_split", "unsafe_chunk"}
_ON_ALL_AXES = {"select", "unbind", "unfold", "diagonal", "expand", "expand_as", "broadcast_to", "as_strided"}

# A tensor, a view of it, and the one axis on which their sizes may differ, if there is only one.
Cut = tuple[Value, Value, int | None]


class Choice(NamedTuple):
    """A call that gave a view or a copy. `cuts` has each step to its input that may leave elements out."""

    source: Value
    result: Value
    view: bool
    cuts: list[Cut]
    # Pairs of axes that lie in memory in the other order than the result needs. Any pair forces a copy, unless an
    # axis of it has size 1.
    swapped: list[tuple[int, int]]
    # Axes of the input that do not go on in memory from the one before. A reshape is a view only if the result starts
    # an axis at each. With each come the axes of the result that must start there, or for a copy must not.
    seams: list[tuple[int, list[int]]]
    place: Place


def choices(file: TracedFile, seen_outside: list[Value]) -> Iterator[Choice]:
    """Yields the calls whose choice can change the results. `seen_outside` are the inputs and the outputs."""
    writes: dict[int, list[int]] = defaultdict(list)
    last_read: dict[int, int] = {}
    cuts: dict[Value, list[Cut]] = {}
    found: list[tuple[int, Choice]] = []
    for time, (op, arguments, outputs, place) in enumerate(file.calls):
        name = op.partition("::")[2].partition(".")[0]
        tensors = list(filter(_is_tensor, pytree.tree_leaves(arguments)))
        results = list(filter(_is_tensor, outputs))
        if not tensors or not results:
            continue
        last_read |= dict.fromkeys(map(_memory, tensors), time)
        source = tensors[0]
        if name.endswith("_") or "out" in arguments:
            writes[_memory(results[0])].append(time)
        if name in _MAY_COPY or (
            name == "to" and arguments.get("memory_format", "preserve_format") != "preserve_format"
        ):
            view = _memory(results[0]) == _memory(source)
            swapped = [] if view else _swapped(name, arguments, source.example, results[0].example)
            seams = _seams(source.example, results[0].example, view) if name.startswith("reshape") else []
            found.append((time, Choice(source, results[0], view, cuts.get(source, []), swapped, seams, place)))
        for result in (result for result in results if _memory(result) == _memory(source)):
            cut: Cut = source, result, arguments.get("dim", 0) if name in _ON_ONE_AXIS else None
            cuts[result] = cuts.get(source, []) + [cut] * (name in _ON_ONE_AXIS | _ON_ALL_AXES)
    last_read |= dict.fromkeys(map(_memory, filter(_is_tensor, seen_outside)), len(file.calls))

    for time, choice in found:
        for written, read in ((choice.result, choice.source), (choice.source, choice.result)):
            if any(time < write < last_read.get(_memory(read), 0) for write in writes[_memory(written)]):
                yield choice
                break


def _swapped(name: str, arguments: dict[str, Any], source: torch.Tensor, result: torch.Tensor) -> list[tuple[int, int]]:
    axes = list(range(source.dim()))
    if name == "flatten":
        axes = axes[arguments.get("start_dim", 0) : axes[arguments.get("end_dim", -1)] + 1]
    elif result.dim() > 1 and (name != "contiguous" or not result.is_contiguous()):
        return []  # Which axes it joins may depend on the sizes.
    axes = [axis for axis in axes if source.shape[axis] > 1]
    return [(a, b) for a, b in itertools.combinations(axes, 2) if source.stride()[a] < source.stride()[b]]


def _seams(source: torch.Tensor, result: torch.Tensor, view: bool) -> list[tuple[int, list[int]]]:
    axes, places = [axis for axis, size in enumerate(source.shape) if size > 1], list(range(1, result.dim()))
    starts = {
        b: [place for place in places if math.prod(result.shape[:place]) == math.prod(source.shape[:b])]
        for a, b in itertools.pairwise(axes)
        if source.stride()[a] != source.stride()[b] * source.shape[b]
    }
    if view:
        return [(axis, found[-1:]) for axis, found in starts.items()]
    return [(axis, places) for axis, found in starts.items() if not found][:1]


def _is_tensor(x: object) -> bool:
    return isinstance(x, Value) and isinstance(x.example, torch.Tensor)


def _memory(x: Value) -> int:
    return int(_private.storage_id(x.example))
