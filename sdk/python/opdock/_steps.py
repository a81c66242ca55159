"""Records what a model's Python code does in one run, to tell whether it does anything more at other sizes.

A step is a call of PyTorch, or a use of a size, at one place in the call stack. Sizes are handed to the model as a
subclass of `int`, which shows their uses.
"""

import collections
import dis
import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, FrameType
from typing import Any

import torch

_ARITHMETIC = ("add", "sub", "mul", "floordiv", "truediv", "mod", "divmod", "pow", "and", "or", "lshift", "rshift")
_TESTS = ("eq", "ne", "lt", "le", "gt", "ge", "bool")
_OTHER_USES = ("neg", "abs", "int", "float", "hash")


class StepRecorder(torch.overrides.TorchFunctionMode):
    """The steps of one run."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: collections.Counter[int] = collections.Counter()
        self._outcomes: set[Hashable] = set()
        # Whether the model has kept the result of a test, or a fraction, whose later uses do not show.
        self._kept = False
        self._root: FrameType | None = None

    def record(self, run: Callable[[], object]) -> set[Hashable]:
        """Returns the steps of a call."""
        self._root = sys._getframe()
        try:
            with self:
                run()
        finally:
            self._root = None
        steps: set[Hashable] = {(step, i) for step, count in self._counts.items() for i in range(count)}
        # Any test that goes the other way may lead to a use of what was kept.
        return steps | self._outcomes if self._kept else steps

    def size(self, value: int, *origins: Hashable) -> int:
        """Returns a number whose uses are steps. `origins` are the readings of sizes that it is computed from."""
        size = _Size(value)
        size.recorder, size.origins = self, frozenset(origins)
        return size

    def use(self, name: str, operands: Sequence[Any], result: Any) -> Any:
        """Notes a use of a size, and returns its result."""
        if self._root is None:  # A cache has kept the size.
            return result
        step = self._step("use")
        origins = [origin for x in operands if isinstance(x, _Size) for origin in x.origins]
        # Code often writes out the 0 or the 1 that a size is known to be. That is no new use.
        constants = [x for x in operands if not isinstance(x, _Size)] or [0, 1]
        self._counts.update(hash((step, part)) for part in {*origins, *constants})
        if name in _TESTS:
            self._outcomes.add((step, self._counts[step], result))
            frame = sys._getframe(2)
            small = name == "bool" or (type(operands[1]) is int and operands[1] in (0, 1))  # Probes cover these.
            self._kept |= not small and frame.f_lasti not in _before_branches(frame.f_code)
        elif name not in ("int", "hash"):
            if type(result) is int:
                return self.size(result, *origins)
            self._kept = True
        return result

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        step = self._step(name)
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Size) and all(type(size) is int for size in result):
            return torch.Size([self.size(size, (step, axis)) for axis, size in enumerate(result)])
        return self.size(result, step) if name in ("size", "numel") and type(result) is int else result

    def _step(self, what: Hashable) -> int:
        place = [what]
        frame: FrameType | None = sys._getframe(2)
        while frame and frame is not self._root:
            place.append((frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti))
            frame = frame.f_back
        step = hash(tuple(place))
        self._counts[step] += 1
        return step


class _Size(int):
    recorder: StepRecorder
    origins: frozenset[Hashable]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int.__int__(self),)


def _recorded(name: str) -> Callable[..., Any]:
    plain = getattr(int, f"__{name}__")

    def method(size: _Size, *others: Any) -> Any:
        if others and isinstance(others[0], float):  # Otherwise float's own method would take over, unseen.
            result = getattr(float, f"__{name}__")(int.__float__(size), *others)
        else:
            result = plain(size, *others)
        return result if result is NotImplemented else size.recorder.use(name, (size, *others), result)

    return method


for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_TESTS, *_OTHER_USES):
    setattr(_Size, f"__{_name}__", _recorded(_name))


@functools.lru_cache(maxsize=1024)
def _before_branches(code: CodeType) -> set[int]:
    """Returns the offsets of the instructions whose result decides a jump at once."""
    instructions = (i for i in dis.get_instructions(code) if i.opname not in ("COPY", "TO_BOOL", "EXTENDED_ARG"))
    return {first.offset for first, second in itertools.pairwise(instructions) if "_IF_" in second.opname}
