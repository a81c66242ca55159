"""The sizes that a capture's inputs may have, and those among them at which it is worth comparing."""

import collections
import itertools
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Self

from opdock._example import Example, Slot, dim_name
from opdock._formula import Formula, Point

# Says whether the model runs at a point. Only that shows which axes must change together, where no condition does.
Runs = Callable[[Point], bool]

_MOST_PAIRS = 24
_MOST_RUNS_FOR_A_MOVE = 6
_ORDINARY = (2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


class Space:
    """The dynamic dims of a capture. A point gives each a size, and `axes` gives the inputs' sizes from those.

    PyTorch captures as if no size were 0 or 1. `assumptions` are the conditions that only say so, and `sizes` are the
    computed sizes that it assumed so of. The other `conditions` are guards of the model.
    """

    def __init__(self, example: Example, axes: Mapping[Slot, str]) -> None:
        self.axes = {slot: Formula(text) for slot, text in axes.items()}
        self.conditions: list[Formula] = []
        self.assumptions: list[Formula] = []
        self.sizes: list[Formula] = []
        self._shortcuts: list[Point] = []
        # For each dim, an axis of size factor * dim + offset.
        self._sources: dict[str, tuple[Slot, int, int]] = {}
        for slot, size in sorted(self.axes.items(), key=lambda item: not item[1].text.isidentifier()):
            if len(size.names) == 1:
                (dim,) = size.names
                offset, first, far = (int(size.at({dim: n}) or 0) for n in (0, 1, 1009))
                if first != offset and far == 1009 * (first - offset) + offset:
                    self._sources.setdefault(dim, (slot, first - offset, offset))
        self.captured = self.point_of(example)

    @classmethod
    def asked(cls, example: Example) -> Self:
        """Returns the dims as the user gave them. An axis without a name is a dim of its own."""
        dims: dict[object, str] = {}
        axes, ranges = {}, []
        for slot, dim in example.dynamic.items():
            root = getattr(dim, "root", dim)
            name = dims.setdefault(dim_name(root) or slot, f"d{len(dims)}")
            axes[slot] = name if root is dim else f"{dim.fn(1) - dim.fn(0)}*{name} + {dim.fn(0)}"
            least, most = getattr(root, "min", None), getattr(root, "max", None)
            ranges += [f"{name} >= {least}"] * (isinstance(least, int) and least > 2)
            ranges += [f"{name} <= {most}"] * (isinstance(most, int) and most < 1 << 62)
        space = cls(example, axes)
        space.conditions += map(Formula, dict.fromkeys(ranges))
        return space

    def point_of(self, example: Example) -> Point:
        """Returns the size that each dim has in an example."""
        return {dim: (example.size(slot) - offset) // factor for dim, (slot, factor, offset) in self._sources.items()}

    def sizes_at(self, point: Point) -> dict[Slot, int]:
        """Returns the size of each dynamic axis."""
        return {slot: int(value) for slot, size in self.axes.items() if (value := size.at(point)) is not None}

    def spelled(self, formula: Formula, axis_text: Callable[[Slot], str]) -> str:
        """Returns a formula in terms of the inputs' axes."""
        names = {}
        for dim, (slot, factor, offset) in self._sources.items():
            text = f"({axis_text(slot)} - {offset})" if offset else axis_text(slot)
            names[dim] = text if factor == 1 else f"({text} // {factor})"
        return formula.spelled(names)

    def add(self, condition: Formula) -> None:
        """Adds a condition that was met during the capture. It is an assumption if only a 0 or a 1 breaks it."""
        if not condition.names or not condition.names <= self.captured.keys():
            return
        draw = random.Random(0)
        choices = {dim: (2, 2, 3, 5, 64, 100_003, max(self.captured[dim], 2)) for dim in sorted(condition.names)}
        samples = ({dim: draw.choice(sizes) for dim, sizes in choices.items()} for _ in range(64))
        small = ({**self.captured, **dict.fromkeys(dims, n)} for n in (0, 1) for dims in (choices, *zip(choices)))
        assumed = not any(map(condition.fails, samples)) and any(map(condition.fails, small))
        (self.assumptions if assumed else self.conditions).append(condition)

    def add_least(self, dim: str, least: int) -> None:
        """Adds a dim's least size, after the conditions. It is an assumption if it follows from others being 2."""
        relations = [c for c in self.conditions if dim in c.names and len(c.names) > 1]
        below = ({**dict.fromkeys(self.captured, 2), dim: size} for size in range(2, least))
        follows = all(any(relation.fails(point) for relation in relations) for point in below)
        (self.assumptions if follows else self.conditions).append(Formula(f"{dim} >= {least}"))

    def add_shortcut(self, point: Point, other: "Space") -> list[Formula]:
        """Adds the conditions of a capture that was made at a point, for wherever the same sizes are 0 or 1.

        Returns those that must become guards. The probes go on from the point, as it may test for 0 and 1 again.
        """
        elsewhere, sizes = self.elsewhere(point), self.sizes_at(point)

        def own(formula: Formula) -> Formula:
            return Formula(other.spelled(formula, lambda slot: f"({self.axes[slot].text})"))

        # An axis that the other capture has fixed, or tied to another, is a condition too.
        ties = [
            Formula(f"{size.text} == {own(other.axes[slot]).text if slot in other.axes else sizes[slot]}")
            for slot, size in self.axes.items()
        ]
        near = [{**point, dim: size + 1} for dim, size in point.items() if dim not in self.small(point)]
        found = [tie for tie in ties if any(map(tie.fails, near))] + list(map(own, other.conditions))
        known = {_bare(condition) for condition in self.conditions}
        texts = [c.text for c in found if c.names - self.small(point).keys() and _bare(c) not in known and c.at(point)]
        guards = [Formula(f"{elsewhere} or ({text})") for text in dict.fromkeys(texts)]
        self.conditions += guards
        self.assumptions += [Formula(f"{elsewhere} or ({own(a).text})") for a in other.assumptions]
        known = set(map(_bare, self.sizes))
        self.sizes += [size for size in map(own, other.sizes) if _bare(size) not in known]
        self._shortcuts.append(point)
        return guards

    def elsewhere(self, point: Point) -> str:
        """Returns the condition that excludes every point with the same sizes of 0 or 1."""
        return " or ".join(f"{size} != {value}" for size, value in self.small(point).items())

    def admits(self, point: Point) -> bool:
        """Reports whether the model's guards hold."""
        if any(condition.fails(point) for condition in self.conditions):
            return False
        if min([*point.values(), *self.sizes_at(point).values()], default=0) < 0:
            return False
        return min(point.values(), default=0) < 2 or not any(a.fails(point) for a in self.assumptions)

    def small(self, point: Point) -> dict[str, int]:
        """Returns the dims and the computed sizes that are 0 or 1, and were not when captured."""
        found = {dim: size for dim, size in point.items() if size < 2 and size != self.captured[dim]}
        dims = set(found)
        for size in self.sizes:
            if (value := size.at(point)) in (0, 1) and value != size.at(self.captured) and not size.names <= dims:
                found[size.text] = int(value or 0)
        return found

    def parted(self, point: Point) -> list[tuple[str, str]]:
        """Returns the pairs of dims that were equal when captured, and are not at this point."""
        pairs = itertools.combinations(point, 2)
        return [(a, b) for a, b in pairs if self.captured[a] == self.captured[b] and point[a] != point[b]]

    def frozen(self) -> list[Slot]:
        """Returns the axes to which the conditions leave no other size."""
        varying: set[str] = set()
        for dim, size in self.captured.items():
            others = [*range(size + 1, size + 65), *(size * n for n in (2, 3, 4)), *range(size - 1, 0, -1)[:4096]]
            moves = (self._moves(self.captured, dims, other) for other in others for dims in self._groups(dim))
            together = ({d: n * self.captured[d] for d in self.captured} for n in (2, 3) if size)
            points = itertools.chain(together, itertools.chain.from_iterable(moves)) if dim not in varying else ()
            point = next(filter(self.admits, points), self.captured)
            varying |= {other for other in point if point[other] != self.captured[other]}
        return [slot for slot, size in self.axes.items() if not size.names & varying]

    def grown(self) -> Iterator[Point]:
        """Yields points like the captured one without a size below 2, first those at which a sum stays a sum."""
        was = self.captured
        plain = {dim: max(size, 2) for dim, size in was.items()}
        points = []
        # A sum is likelier to be large, and to be a later axis of a later input, as a mask's length is.
        for total in sorted(was, key=lambda d: (was[d], self._sources[d][0][1] or 0, self._sources[d][0][0]))[::-1]:
            parts = collections.Counter(was[dim] for dim in was if dim != total)
            for size in parts.keys() & {0, 1}:
                if was[total] and parts[rest := was[total] - size] > (rest == size):
                    points += [{**plain, **dict.fromkeys(dims, 2 + max(rest, 2))} for dims in self._groups(total)]
        yield from _distinct([*points[: 4 * _MOST_RUNS_FOR_A_MOVE], plain])

    def probes(self, runs: Runs, zeros: Callable[[Point], bool]) -> Iterator[Point]:
        """Yields the points to compare at, those with fewer small sizes first. `runs` was last asked about each.

        `zeros` says whether a point with an empty axis is wanted. Conditions may be added between two points.
        """
        verdicts = {_key(self.captured): True}

        def first(points: Iterable[Point]) -> Iterator[Point]:
            wanted = (p for p in points if self.admits(p) and (0 not in self.small(p).values() or zeros(p)))
            for point in itertools.islice(wanted, _MOST_RUNS_FOR_A_MOVE):
                known = _key(point) in verdicts
                if not known:
                    verdicts[_key(point)] = runs(point)
                if verdicts[_key(point)]:
                    yield from [point][known:]
                    return

        def moved(start: Point, dims: list[str], sizes: Iterable[int]) -> Iterator[Point]:
            return first(point for size in sizes for point in self._moves(start, dims, size))

        # Most probes start from the least sizes, so that they cost little however large the example is.
        least = self._least()
        yield from first([least])
        least = least if verdicts.get(_key(least)) else self.captured
        groups = [list(dims) for dims in dict.fromkeys(tuple(g) for d in self.captured for g in self._groups(d))]
        groups.sort(key=len, reverse=True)  # Dims that are equal in the example may be meant to be.
        for dims in groups:
            size = self.captured[dims[0]]
            yield from moved(least, dims, [size + 1, size + 2, size + 4, size + 8, size + 32, 2 * size])
            yield from moved(least, dims, [n for n in (size - 1, size - 2, size // 2) if n > 1])
        larger = self.captured
        for dim, size in self.captured.items():
            moves = (self._moves(larger, dims, size + n) for n in (3, 4, 8, 32) for dims in self._groups(dim)[::-1])
            larger = larger if larger[dim] > size else next(filter(self.admits, itertools.chain(*moves)), larger)
        yield from first([larger])

        for dims, size in self._where_computed_sizes_are_small(least, groups):
            yield from moved(least, dims, [size])
        steps = []
        for size, dims in itertools.product((1, 0), groups):
            found = [*filter(self.admits, self._moves(least, dims, size))][:1]
            steps += [(dims, size)] * any(verdicts.get(_key(point), True) for point in found)
            yield from moved(least, dims, [size])
            yield from moved(self.captured, dims, [size])
        pairs = (
            self._both(least, *step, *other)
            for step, other in itertools.combinations(steps, 2)
            if step[1] and not set(step[0]) & set(other[0])
        )
        for point in itertools.islice(_distinct(filter(None, pairs)), _MOST_PAIRS):
            yield from first([point])
        ones = least
        for dims, size in steps:
            ones = next(filter(self.admits, self._moves(ones, dims, 1)), ones) if size else ones
        yield from first([ones])
        for start in self._shortcuts:  # The list grows meanwhile.
            further = [(dims, size) for size in (1, 0) for dims in groups if start[dims[0]] > 1]
            for dims, size in [*further, *self._where_computed_sizes_are_small(start, groups)]:
                yield from moved(start, dims, [size])

    def _both(self, start: Point, dims: list[str], size: int, others: list[str], other_size: int) -> Point | None:
        for halfway in filter(self.admits, self._moves(start, dims, size)):
            points = filter(self.admits, self._moves(halfway, others, other_size))
            return next((point for point in points if point[dims[0]] == size), None)
        return None

    def _least(self) -> Point:
        point = self.captured
        for dim in self.captured:
            sizes = [size for size in _ORDINARY if size < point[dim]]
            moves = (p for size in sizes for dims in self._groups(dim) for p in self._moves(point, dims, size))
            point = next((p for p in moves if self.admits(p) and not self.small(p)), point)
        return point

    def _where_computed_sizes_are_small(self, start: Point, groups: list[list[str]]) -> Iterator[tuple[list[str], int]]:
        """Yields a size of a dim for each set of computed sizes that can be 0 or 1 together."""
        for dims in groups:
            if not any(size.names & set(dims) for size in self.sizes):
                continue
            seen: set[object] = {()}
            size = start[dims[0]]
            for other in [*range(min(size, 1024), 1, -1), *range(size + 1, size + 65)]:
                kind = _key(self.small({**start, **dict.fromkeys(dims, other)}))
                if kind not in seen and any(map(self.admits, self._moves(start, dims, other))):
                    seen.add(kind)
                    yield dims, other

    def _groups(self, dim: str) -> list[list[str]]:
        """Returns a dim alone, with those of its size at the same axis, and with all of its size."""
        equal = [other for other, size in self.captured.items() if size == self.captured[dim]]
        parallel = [other for other in equal if self._sources[other][0][1] == self._sources[dim][0][1]]
        return [list(dims) for dims in dict.fromkeys([(dim,), tuple(parallel), tuple(equal)])]

    def _moves(self, start: Point, dims: list[str], size: int) -> Iterator[Point]:
        """Yields `start` with these dims at a size, and then with others following as a sum or a multiple would."""
        point, was = {**start, **dict.fromkeys(dims, size)}, start[dims[0]]
        yield point
        tied = [other for other in start if other not in dims and self.captured[other] >= self.captured[dims[0]]]
        followers = dict.fromkeys(tuple(g) for other in tied for g in self._groups(other)[::-1] if dims[0] not in g)
        for others in itertools.islice(followers, 8):
            yield point | {other: start[other] + size - was for other in others}
            if was and all(start[other] % was == 0 for other in others):
                yield point | {other: start[other] // was * size for other in others}


def _bare(formula: Formula) -> str:
    return re.sub(r"\((\w+)\)", r"\1", formula.text)


def _key(point: Point) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(point.items()))


def _distinct(points: Iterable[Point]) -> Iterator[Point]:
    seen = set()
    for point in points:
        if _key(point) not in seen:
            seen.add(_key(point))
            yield point
