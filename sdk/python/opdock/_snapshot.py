"""Puts back what a call has changed in a model."""

import contextlib
import functools
import operator
import sys
import types
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

from opdock import _private
from opdock._operators import written_by
from opdock._state import seeded, uncompiled

# Buffers are always copied. Parameters are seldom written to and may fill the memory, so only the smallest are, and
# those that a call is seen to write to.
_PARAMETER_BYTES = 64 << 20
_ATOMS = {str, int, float, bool, type(None)}
_CONTAINERS = (dict, list, set, deque)

_Address = tuple[torch.device, int]


class Snapshot:
    """What a model holds: its attributes, the containers and objects among them, and the contents of its tensors.

    Leaving a `with` block puts all that back.
    """

    def __init__(self, model: Any, call: Callable[[], object] | None) -> None:
        """`call` runs the model, to show which large parameters it writes to. Without it, no parameter is copied."""
        self._containers: list[tuple[Any, list[Any]]] = []
        # Most of a module's containers are for hooks that it does not have.
        self._empty: list[Any] = []
        self._generators: list[tuple[torch.Generator, torch.Tensor]] = []
        # The ids of the containers that hold the modules' buffers and parameters.
        self._weights: set[int] = set()
        tensors: list[torch.Tensor] = []
        pending, seen = [model, *_captured_by(model)], {}
        while pending:
            item = pending.pop()
            if type(item) in _ATOMS or id(item) in seen:
                continue
            seen[id(item)] = item
            if isinstance(item, _CONTAINERS):
                if item:
                    self._containers.append((item, _contents(item)))
                    pending += self._containers[-1][1]
                else:
                    self._empty.append(item)
            elif isinstance(item, torch.Tensor):
                tensors.append(item)
            elif isinstance(item, torch.Generator):
                self._generators.append((item, item.get_state()))
            elif isinstance(item, torch.jit.ScriptModule):
                pending += [*item.parameters(), *item.buffers()]
            elif isinstance(item, torch.export.ExportedProgram):
                pending += [*item.state_dict.values(), *item.constants.values()]
            elif isinstance(item, functools.partial):
                pending += [item.func, *_captured_by(item.func), item.args, item.keywords]
            elif isinstance(item, tuple):
                pending += item
            elif _has_state(item):
                pending.append(vars(item))
                if isinstance(item, torch.nn.Module):
                    self._weights |= {id(_private.get(item, part)) for part in ("buffers", "parameters")}

        self._learned = [x for x in tensors if x.requires_grad and x.is_leaf]
        tensors = list(filter(_has_memory, tensors))
        # An assignment to `data`, or a `resize_`, changes which elements a tensor has.
        self._views = [(x, x.data) for x in tensors if not x.is_nested]
        self._memory: dict[_Address, tuple[torch.Tensor, torch.Tensor]] = {}
        for tensor in tensors:
            if type(tensor) is not torch.nn.Parameter:
                self._save(tensor)
        if call:
            self._save_parameters({_address(x): x for x in tensors if _address(x) not in self._memory}, call)

    def _save(self, tensor: torch.Tensor) -> None:
        if (address := _address(tensor)) not in self._memory:
            storage = tensor.untyped_storage()
            wide = torch.int64 if storage.nbytes() % 8 == 0 else torch.uint8  # Fewer elements compare sooner.
            memory = torch.empty(0, dtype=wide, device=tensor.device).set_(storage)
            self._memory[address] = memory, memory.clone()

    def _save_parameters(self, unsaved: dict[_Address, torch.Tensor], call: Callable[[], object]) -> None:
        budget = _PARAMETER_BYTES
        for tensor in sorted(unsaved.values(), key=lambda tensor: tensor.untyped_storage().nbytes()):
            if (budget := budget - tensor.untyped_storage().nbytes()) >= 0:
                self._save(tensor)
        if budget >= 0:
            return

        def save(written: torch.Tensor) -> None:
            if _has_memory(written) and _address(written) in unsaved:
                self._save(written)

        quiet = warnings.catch_warnings(action="ignore")
        failing = contextlib.suppress(Exception)  # If the model fails, the capture will say why.
        with self, seeded(0), uncompiled(), torch.no_grad(), quiet, failing, _before_writes(save):
            call()

    @contextlib.contextmanager
    def without_gradients(self) -> Iterator[None]:
        """Turns `requires_grad` off for a while. The tracer refuses it on a weight that no submodule holds."""
        try:
            for tensor in self._learned:
                tensor.requires_grad_(False)
            yield
        finally:
            for tensor in self._learned:
                tensor.requires_grad_(True)

    def holds(self, tensor: torch.Tensor) -> bool:
        """Reports whether a tensor's memory may be the model's."""
        return isinstance(tensor, torch.nn.Parameter) or _address(tensor) in self._memory

    def replaced_anything(self) -> bool:
        """Reports whether an attribute, or an item of a container, is no longer what it was."""
        return bool(self._changed())

    def replaced_a_buffer(self) -> bool:
        """Reports whether a module now has another buffer or parameter than it had."""
        return any(id(container) in self._weights for container, _ in self._changed())

    def _changed(self) -> list[tuple[Any, list[Any]]]:
        """Returns each container that has changed, with what it held."""
        filled: list[tuple[Any, list[Any]]] = [(container, []) for container in filter(None, self._empty)]
        return filled + [(held, before) for held, before in self._containers if not _same(_contents(held), before)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for container, contents in self._changed():
            container.clear()
            if isinstance(container, dict):
                keys = len(contents) // 2
                container.update(zip(contents[:keys], contents[keys:], strict=True))
            else:
                (container.update if isinstance(container, set) else container.extend)(contents)
        for generator, state in self._generators:
            generator.set_state(state)
        for tensor, view in self._views:
            if _elements(tensor) != _elements(view):
                tensor.data = view
        for memory, saved in self._memory.values():
            if not torch.equal(memory, saved):
                memory.copy_(saved)


def _before_writes(observe: Callable[[torch.Tensor], None]) -> Any:
    """Returns a context in which `observe` is shown each tensor that an operator is about to write to."""

    class Watching(_private.DispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            for written in _private.pytree.tree_leaves(written_by(op, args, kwargs or {})):
                observe(written)
            return op(*args, **kwargs or {})

    return Watching()


def _address(tensor: torch.Tensor) -> _Address:
    return tensor.device, tensor.untyped_storage().data_ptr()


def _elements(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _captured_by(function: Any) -> list[Any]:
    """Returns what a function can reach without its arguments."""
    if isinstance(function, types.MethodType):
        return [function.__self__]
    if not isinstance(function, types.FunctionType):
        return []
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return cells + [function.__globals__.get(name) for name in function.__code__.co_names]


def _has_state(item: Any) -> bool:
    if isinstance(item, torch.nn.Module):  # A lazy module changes its class on its first call, and cannot go back.
        return not isinstance(item, torch.nn.modules.lazy.LazyModuleMixin)
    # Loggers, threads and PyTorch's own graphs are not the model's to put back.
    package = type(item).__module__.partition(".")[0]
    foreign = package == "torch" or package in sys.stdlib_module_names
    plain = hasattr(item, "__dict__") and not isinstance(item, type | types.ModuleType)
    return isinstance(item, types.SimpleNamespace) or (plain and not foreign)


def _has_memory(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_meta
