"""Notes where Python takes a number from a tensor during a trace, which the tracer does not follow."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType, MappingProxyType
from typing import Any, NamedTuple

import torch

from opdock import _private
from opdock._bools import without_bools
from opdock._callers import calls_a_cache, computes_with_text, validates, writes_a_message
from opdock._carrier import carried
from opdock._numbers import Numbers
from opdock._operators import schema_of, tensors_in
from opdock._private import pytree
from opdock._state import patched
from opdock._traced_file import Place

_TO_PYTHON = {"__bool__", "__int__", "__index__", "__float__", "__complex__", "item", "tolist", "numpy", "__array__"}
_TO_TEXT = {"__format__", "__repr__"}
_OUT_OF_THE_TRACE = {"__dlpack__", "__deepcopy__", "__reduce_ex__"}
_TO_PYTHON_FROM_ALL = {"equal", "allclose", "is_nonzero", "__contains__"}
# These take a tensor for its type and its device, or give one of its properties.
_ONLY_TYPES = {"to", "type_as", "__get__"}
_PASSED_THROUGH = ("torch", "torch._tensor", "torch.overrides", "torch.nn.functional", __name__)
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_LITERAL = (list, tuple, range, int, float, complex)


class Site(NamedTuple):
    """An instruction that reads a tensor. For a call of `len`, `module` has the name of the module that it is in."""

    place: Place
    offset: int
    module: str | None


class Steering(NamedTuple):
    """How a trace departs from plain Python."""

    # The calls of `len` that give a size as `x.size(0)` does, so that the tracer follows it.
    lengths: frozenset[Site] = frozenset()
    # What tests are told, by their positions among the readings.
    answers: Mapping[int, bool] = MappingProxyType({})


class Reading(NamedTuple):
    """A tensor that Python took a number from."""

    tensor: torch.Tensor
    # Whether it only asked if the number is zero.
    truth: bool
    # Whether the results are the same for all data, as when the other answer would have raised an error.
    harmless: bool
    place: Place
    site: Site | None = None
    # Whether it is in a decomposition, which the comparison with the model does not run.
    hidden: bool = False


class Readings(torch.overrides.TorchFunctionMode):
    """Notes each reading during a trace. The noted tensors are copies, which the trace must keep as outputs."""

    def __init__(self, steering: Steering) -> None:
        super().__init__()
        self._steering, self.numbers = steering, Numbers()
        self.found: list[Reading] = []

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Notes readings for a while. A set or a dict finds a size by its value, but a tensor by its identity."""

        def hashed(tensor: torch.Tensor) -> int:
            if tensor.dtype == torch.int64 and tensor.dim() == 0 and not calls_a_cache(frame := _caller()):
                self.found.append(Reading(tensor.clone(), False, True, _place(frame)))
            return id(tensor)

        places = {site.place for site in self._steering.lengths}

        def length(x: Any) -> int:
            return x.size(0) if isinstance(x, torch.Tensor) and _place(sys._getframe(1)) in places else len(x)

        with contextlib.ExitStack() as undo:
            for name in {site.module for site in self._steering.lengths}:
                if name in sys.modules and "len" not in vars(sys.modules[name]):
                    undo.enter_context(patched(sys.modules[name], "len", length))
            with self, patched(torch.Tensor, "__hash__", hashed):
                yield

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not kwargs and (result := self.numbers.computed(func, name, args)) is not NotImplemented:
            return result
        if name not in _TO_PYTHON | _TO_TEXT:
            args, kwargs = without_bools(name, *self.numbers.passed(name, args, kwargs))
        return self.numbers.returned(name, self._call(func, name, args, kwargs))

    def _call(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        read: Sequence[Any] = ()
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()  # The tracer would take the result of `data` for a constant.
        if name in _TO_PYTHON or name in _OUT_OF_THE_TRACE or name in _TO_TEXT and computes_with_text(_caller()):
            read = args[:1]
        elif name in _TO_PYTHON_FROM_ALL:
            read = args
        elif name == "__len__" and args[0].dim():
            read = [args[0].size(0)]
        elif name in _FROM_LISTS:
            read = [x for items in args if isinstance(items, list | tuple) for x in pytree.tree_leaves(list(items))]
        self._note(name, read)
        if name == "__bool__" and len(self.found) - 1 in self._steering.answers:
            return self._steering.answers[len(self.found) - 1]
        if name in _FROM_LISTS and any(isinstance(x, _LITERAL) for x in (*args, kwargs.get("data"))):
            # The tracer keeps the tensor itself as a constant, so a write would change what each run starts from.
            made = func(*args, **kwargs)
            return made if made.requires_grad else made.clone()
        if (result := carried(func, args, kwargs)) is not NotImplemented:
            return result
        if getattr(func, "__module__", "") == "torch._ops.quantized" and _is_in_place(func, args, kwargs):
            # No schema shows this write, so the tracer would drop it if the result is not used.
            written = args[0].view_as(args[0])
            result = func(*args, **kwargs)
            if result.data_ptr() == written.data_ptr():  # Some ignore the argument.
                written.copy_(result.clone())
            return result
        if read or name in _ONLY_TYPES or not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return func(*args, **kwargs)
        # PyTorch takes a tensor of one element for any number, but the tracer follows it for only some parameters.
        given = tensors_in([args[name.startswith("new") :], *kwargs.values()])
        numbers = [(x, _private.traced_value(x)) for x in given if x.layout == torch.strided and x.nbytes == x.itemsize]
        earlier = [len(value.uses()) for _, value in numbers]
        result = func(*args, **kwargs)
        if numbers and (results := {_private.traced_value(x).unique() for x in tensors_in(result)}):
            pairs = zip(numbers, earlier, strict=True)
            self._note(name, [x for (x, value), uses in pairs if not _leads_to(results, value, uses)])
        return result

    def _note(self, name: str, read: Sequence[Any]) -> None:
        for tensor in read:
            if isinstance(tensor, torch.Tensor) and not writes_a_message(frame := _caller()):
                module = frame.f_globals.get("__name__") if name == "__len__" else None
                site = Site(_place(frame), frame.f_lasti, module)
                self.found.append(Reading(tensor.clone(), name == "__bool__", validates(frame), site.place, site))


def _leads_to(results: set[int], value: Any, earlier: int) -> bool:
    """Reports whether a value of the trace is one of the results, or one is computed from its latest uses."""
    seen, pending = {value.unique()}, value.uses()[earlier:]
    while pending:
        for output in pending.pop().user.outputs():
            if output.unique() not in seen:
                seen.add(output.unique())
                pending += output.uses()
    return not seen.isdisjoint(results)


def _is_in_place(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    schema = schema_of(operator)
    names = [argument.name for argument in schema.arguments] if schema else []
    return bool(args and (dict(zip(names, args, strict=False)) | kwargs).get("inplace"))


def _caller() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _PASSED_THROUGH:
        frame = frame.f_back
    return frame


def _place(frame: FrameType) -> Place:
    return Place(stack=f'File "{frame.f_code.co_filename}", line {frame.f_lineno}')
