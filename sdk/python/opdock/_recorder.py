"""Records the operators that one eager run calls.

The model is handed stand-ins, which have sizes and no elements, while the operators run on the real tensors. So no
Python or C code can take a number from the data unseen: it either calls an operator or fails.
"""

import contextlib
import dataclasses
import enum
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from opdock import _private
from opdock._decompositions import Decompositions
from opdock._dependence import reads_data
from opdock._operators import mapped, may_vary, tensors_in, written_by
from opdock._traced_file import Place

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_DETACH, _LIFT = torch.ops.aten.detach.default, torch.ops.aten.lift_fresh.default
_LIFT_COPY = torch.ops.aten.lift_fresh_copy.default


class NotRecordableError(Exception):
    """One run does not show what the model does."""


class _Holds(enum.Enum):
    WEIGHT = enum.auto()
    # What is computed from weights alone is the same on every run.
    CONSTANT = enum.auto()
    DATA = enum.auto()


@dataclasses.dataclass
class _Memory:
    """What a tensor and its views hold."""

    holds: _Holds


class StandIn(torch.Tensor):
    """A tensor without elements. The record holds blank ones, so that a result is freed when the model drops it."""

    __torch_function__ = _private.no_torch_function

    actual: torch.Tensor
    blank: "StandIn"
    memory: _Memory

    @classmethod
    def like(cls, x: torch.Tensor) -> "StandIn":
        """Returns a blank one."""
        made: StandIn = _private.wrapper(cls, x.shape, x.stride(), x.storage_offset(), dtype=x.dtype, device=x.device)
        _private.forbid_data_pointer(made)
        return made

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise NotRecordableError("this tensor stood for another while opdock recorded a model, and has no elements")

    def tolist(self) -> Any:
        return [part.tolist() for part in self.unbind()] if self.dim() else self.item()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"StandIn({self.dtype}, {list(self.shape)})"


class Call(NamedTuple):
    """A call, with blanks for its tensors other than weights. It has no place if it adds nothing to the graph."""

    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any
    place: Place | None


class _Mode(_private.DispatchMode):  # type: ignore[misc]
    """Sees whole operators, such as `linear`, as `torch.export` does. Autograd would have taken them apart."""

    def __init__(self, decompositions: Decompositions) -> None:
        super().__init__()
        self._decompositions = decompositions
        self._error: Exception | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise each call goes through a wrapper, and the first imports the compiler.

    def run(self, function: Callable[[], list[Any]]) -> list[Any]:
        """Calls the model, and raises what went wrong even if the model caught it."""
        with torch.no_grad(), _private.below_autograd(), self:
            results = function()
        if self._error:
            raise self._error
        return list(_blanks(results))

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if op is _DETACH and type(args[0]) is StandIn:  # PyTorch adds such calls by how many references a tensor has.
            return args[0]
        try:
            if op in self._decompositions:
                with self:
                    if (result := self._decompositions[op](*args, **kwargs or {})) is not NotImplemented:
                        return result
            return self._call(op, args, kwargs or {})
        except Exception as error:
            self._error = error
            raise

    def _call(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Recorder(_Mode):
    """The first run, which computes."""

    def __init__(self, decompositions: Decompositions, place: Callable[[], Place]) -> None:
        super().__init__(decompositions)
        self.calls: list[Call] = []
        self._place = place
        self._handed_out: list[weakref.ref[StandIn]] = []
        # Tensors over the memory of NumPy arrays, each with a copy.
        self._borrowed: list[tuple[torch.Tensor, torch.Tensor]] = []

    def input(self, tensor: torch.Tensor) -> StandIn:
        """Returns the stand-in of an input, which the run may write to."""
        return self._stand_in(tensor, _Memory(_Holds.DATA))

    def run(self, function: Callable[[], list[Any]]) -> list[Any]:
        results = super().run(function)
        if not all(torch.equal(*pair) for pair in self._borrowed):
            raise NotRecordableError("NumPy has written to a tensor")
        return results

    def release(self) -> None:
        """Turns the stand-ins that something still holds, such as a cache, into the tensors that they stand for."""
        kept = [x for reference in self._handed_out if (x := reference()) is not None]
        self._handed_out.clear()
        for x in kept:
            with contextlib.suppress(RuntimeError):  # C code holds it.
                torch.utils.swap_tensors(x, x.actual.detach())

    def _stand_in(self, real: torch.Tensor, memory: _Memory) -> StandIn:
        _require_plain(real)
        x = StandIn.like(real)
        x.actual, x.blank, x.memory = real, StandIn.like(real), memory
        self._handed_out.append(weakref.ref(x))
        return x

    def _call(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op is _LIFT:  # It is given what torch.tensor() or from_numpy() has made.
            if not args[0].untyped_storage().resizable():
                self._borrowed.append((args[0], args[0].clone()))
                self.calls.append(Call(op, args, kwargs, args[0], None))
                return args[0]
            op = _LIFT_COPY
        traits, given = _traits(op), [(x, *_unwrapped(x)) for x in tensors_in([args, *kwargs.values()])]
        real_args, real_kwargs = _reals(args), {name: _reals(x) for name, x in kwargs.items()}
        on_data = traits.unknown or any(memory.holds is _Holds.DATA for _, _, memory in given)
        if traits.rebinds:
            raise NotRecordableError("the model assigns to a tensor's data")
        holds = _Holds.DATA if on_data else _Holds.CONSTANT
        written = tensors_in(written_by(op, args, kwargs))
        for x in written:
            if not isinstance(x, StandIn) or x.memory.holds is _Holds.WEIGHT:
                raise NotRecordableError(f"{op} writes to a weight")
            x.memory.holds = holds

        made = bool(written)

        def wrapped(real: torch.Tensor) -> Any:
            nonlocal made
            memory, storage = _Memory(holds), _private.storage_id(real)
            for x, other, its_memory in given:
                if other is real:
                    return x
                if _private.storage_id(other) == storage:
                    memory = its_memory
            if op.is_view and real.device != given[0][1].device:
                raise NotRecordableError(f"{op} copies to another device, where the host would see a view")
            made = True
            return self._stand_in(real, memory)

        result = op(*real_args, **real_kwargs)
        if on_data and not traits.pointwise and reads_data(op, real_args, real_kwargs, result):
            raise NotRecordableError(f"{op} gives a number or a size that may depend on data")
        result = mapped(wrapped, result)
        if any(_layout(x) != _layout(x.actual) for x in written):
            raise NotRecordableError(f"{op} changes a tensor's sizes in place")
        place = self._place() if made or traits.unknown else None
        blank_kwargs = {name: _blanks(x) for name, x in kwargs.items()}
        self.calls.append(Call(op, _blanks(args), blank_kwargs, _blanks(result), place))
        return result


class Repetition(_Mode):
    """A second run, which computes nothing. It fails unless the model makes the recorded calls again."""

    def __init__(self, decompositions: Decompositions, calls: list[Call]) -> None:
        super().__init__(decompositions)
        self.remaining: Iterator[Call] = iter(calls)

    def _call(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call = next(self.remaining, None)
        lifts = op is _LIFT
        if call is None or not (op is call.op or (lifts and call.op is _LIFT_COPY)):
            raise NotRecordableError(f"only the second run calls {op}")
        if not same(args, call.args) or (kwargs or call.kwargs) and not same([*kwargs.items()], [*call.kwargs.items()]):
            raise NotRecordableError(f"the second run gives {op} other arguments")
        return call.result


def same(a: Any, b: Any) -> bool:
    """Compares what two runs passed or returned."""
    if a is b:
        return True
    if isinstance(a, list | tuple):
        return isinstance(b, list | tuple) and len(a) == len(b) and all(map(same, a, b))
    if type(a) in _PLAIN and type(b) in _PLAIN:
        return a.dtype == b.dtype and torch.equal(a, b)
    return type(a) is type(b) and not isinstance(a, torch.Tensor) and bool(a == b or (a != a and b != b))


def _blanks(x: Any) -> Any:
    return mapped(lambda tensor: tensor.blank if "blank" in tensor.__dict__ else tensor, x)


def _reals(x: Any) -> Any:
    return mapped(lambda tensor: tensor.actual if type(tensor) is StandIn else tensor, x)


def _unwrapped(x: torch.Tensor) -> tuple[torch.Tensor, _Memory]:
    if type(x) is StandIn:
        return x.actual, x.memory
    _require_plain(x)
    return x, _Memory(_Holds.WEIGHT)


def _require_plain(x: torch.Tensor) -> None:
    if type(x) not in _PLAIN or x.layout != torch.strided or x.is_quantized or x.is_nested or x.is_meta:
        raise NotRecordableError("a tensor is not plain and dense")


def _layout(x: torch.Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.storage_offset()


class _Traits(NamedTuple):
    # Whether equal arguments may give other results.
    unknown: bool
    pointwise: bool
    # Whether it comes before an assignment to `.data`, which is no operator.
    rebinds: bool


@functools.cache
def _traits(op: Any) -> _Traits:
    return _Traits(
        may_vary(op),
        torch.Tag.pointwise in op.tags and torch.Tag.data_dependent_output not in op.tags,
        op.name() == "aten::_has_compatible_shallow_copy_type",
    )
