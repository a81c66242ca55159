"""Runs a model as an exporter does, and leaves it as it was."""

import contextlib
import operator
import random
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch

from opdock import _private

# Buffers are always copied. Parameters are seldom written to and may fill the memory, so only the smallest are.
_PARAMETER_BYTES = 64 << 20
_ATOMS = {str, int, float, bool, type(None)}
_CONTAINERS = (dict, list, set, deque)


@contextlib.contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute of a class or a module for a while."""
    own, before = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before) if own else delattr(owner, name)


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Makes `torch.onnx.is_in_onnx_export()` true, and puts the random generators back afterwards."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(patched(_private.onnx_flags, "_is_onnx_exporting", True))
        # No capture takes the fast path of PyTorch's transformer layers, which gives other numbers under padding.
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        # Autocast would keep the casts of the weights from one capture or run for the next.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(seeded(0))
        yield


@contextlib.contextmanager
def in_mode(model: Any, training: bool | None) -> Iterator[None]:
    """Puts a module in training or evaluation mode for a while. None leaves it as it is."""
    with contextlib.ExitStack() as undo:
        if training is not None and isinstance(model, torch.nn.Module):
            for module in filter(lambda module: hasattr(module, "training"), model.modules()):  # Not a frozen one.
                undo.callback(setattr, module, "training", module.training)
            model.train(training)
        yield


def as_if_tracing() -> contextlib.AbstractContextManager[None]:
    """Makes `torch.jit.is_tracing()` true."""
    return patched(_private.core, "_is_tracing", lambda: True)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds PyTorch's generators for a while."""
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    with contextlib.ExitStack() as undo:
        for generator in (torch.default_generator, *gpus):
            undo.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield


class Snapshot:
    """What a model holds: its attributes, the containers and objects among them, and the contents of its tensors.

    Leaving a `with` block puts all that back.
    """

    def __init__(self, model: Any, parameter_bytes: int = _PARAMETER_BYTES) -> None:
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
            elif isinstance(item, tuple):
                pending += item
            elif _has_state(item):
                pending.append(vars(item))
                if isinstance(item, torch.nn.Module):
                    self._weights |= {id(item._buffers), id(item._parameters)}

        self._learned = [x for x in tensors if x.requires_grad and x.is_leaf]
        self._memory: dict[tuple[torch.device, int], tuple[torch.Tensor, torch.Tensor]] = {}
        budget = parameter_bytes
        tensors = [x for x in tensors if (budget or type(x) is not torch.nn.Parameter) and _has_memory(x)]
        for tensor in sorted(tensors, key=lambda tensor: tensor.untyped_storage().nbytes()):
            storage, parameter = tensor.untyped_storage(), isinstance(tensor, torch.nn.Parameter)
            key = tensor.device, storage.data_ptr()
            if key not in self._memory and (not parameter or storage.nbytes() <= budget):
                budget -= parameter * storage.nbytes()
                wide = torch.int64 if storage.nbytes() % 8 == 0 else torch.uint8  # Fewer elements compare sooner.
                memory = torch.empty(0, dtype=wide, device=tensor.device).set_(storage)
                self._memory[key] = memory, memory.clone()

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
        return (
            isinstance(tensor, torch.nn.Parameter)
            or (tensor.device, tensor.untyped_storage().data_ptr()) in self._memory
        )

    def replaced_a_tensor(self) -> bool:
        """Reports whether the model now holds a tensor that it did not."""
        for container, contents in self._changed():
            before = set(map(id, contents))
            new = _private.pytree.tree_leaves([item for item in _contents(container) if id(item) not in before])
            if any(isinstance(item, torch.Tensor) for item in new):
                return True
        return False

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
        for memory, saved in self._memory.values():
            if not torch.equal(memory, saved):
                memory.copy_(saved)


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
