"""Names what a recording holds as `torch.export` would, so that the way of capturing does not show in the model."""

import collections
import itertools
import os
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from opdock import _private
from opdock._example import Example
from opdock._private import pytree
from opdock._traced_file import Place

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


def input_names(example: Example) -> list[str]:
    """Returns the name of each tensor among the arguments."""
    found, _ = pytree.tree_flatten_with_path(example.by_name())
    paths = ("_".join(map(_text, path)) for path, leaf in found if isinstance(leaf, torch.Tensor))
    return [re.sub(r"[^a-z0-9]", "_", path.lower()) for path in paths]


def _text(step: Any) -> str:
    return next(str(getattr(step, field)) for field in ("key", "idx", "name") if hasattr(step, field))


def output_keys(results: Any) -> list[str]:
    """Returns, for each leaf, its path from the first key or field on."""

    def paths(spec: Any) -> Iterator[tuple[Any, ...]]:
        if spec.is_leaf():
            yield ()
            return
        parts = spec.children() if hasattr(spec, "children") else spec.children_specs
        keys = _keys(spec)
        for key, part in zip(keys if len(keys) == len(parts) else range(len(parts)), parts, strict=True):
            yield from ((key, *path) for path in paths(part))

    named = (
        itertools.dropwhile(lambda key: not isinstance(key, str), p) for p in paths(pytree.tree_structure(results))
    )
    return ["_".join(map(str, path)) for path in named]


def _keys(spec: Any) -> list[Any]:
    context = spec.context[1] if spec.type is collections.defaultdict else spec.context
    keys = list(context) if isinstance(context, list | tuple) else list(getattr(context, "_fields", ()))
    return keys[0] if keys and isinstance(keys[0], list) else keys  # A dataclass lists first the fields that are set.


class Modules:
    """The paths of a model's modules, and of the tensors that they hold."""

    def __init__(self, model: Any) -> None:
        self._paths: dict[int, list[str]] = {}
        # By id, with each path that leads to it.
        self.tensors: dict[int, list[str]] = {}
        for path, module in model.named_modules(remove_duplicate=False) if isinstance(model, torch.nn.Module) else ():
            self._paths.setdefault(id(module), []).append(path)
            parameters, buffers = _private.get(module, "parameters"), _private.get(module, "buffers")
            for name, x in itertools.chain(parameters.items(), buffers.items(), vars(module).items()):
                if isinstance(x, torch.Tensor):
                    self.tensors.setdefault(id(x), []).append(f"{path}.{name}" if path else name)

    def place(self) -> Place:
        """Returns the module and the line of the model's own code that are running."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_code is not Example.result.__code__:
            frame = frame.f_back
        inside = frame and not frame.f_code.co_filename.startswith(_LIBRARIES)
        stack = f'File "{frame.f_code.co_filename}", line {frame.f_lineno}' if frame and inside else ""
        return Place(self._path(sys._getframe(1)), stack)

    def _path(self, frame: FrameType | None) -> str:
        calling = _private.call_of_module.__code__
        while frame and frame.f_code is not Example.result.__code__:
            if frame.f_code is calling and (paths := self._paths.get(id(frame.f_locals["self"]))):
                # A module that has several paths was most likely reached through its caller.
                caller = f"{self._path(frame.f_back)}." if len(paths) > 1 else ""
                return next((path for path in paths if path.startswith(caller)), paths[0])
            frame = frame.f_back
        return ""
