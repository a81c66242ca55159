"""A model with its example arguments, and what the user said of their axes."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, count, dropwhile
from typing import Any, Self

import torch
from torch.export import Dim

from opdock._diagnostics import Diagnostic, warn
from opdock._operators import require_dense
from opdock._private import pytree
from opdock._resize import resized
from opdock._snapshot import Snapshot

Key = str | int
# Where a size is: the position of a leaf among the arguments, and its axis. A number has no axis.
Slot = tuple[int, int | None]
# Is given the name and the tensor of each result as a graph runs. Later nodes see what it writes to the tensor.
Observer = Callable[[str, torch.Tensor], None]


def children(value: Any) -> list[tuple[Key, Any]] | None:
    """Returns the items of a container that PyTorch knows, by key or else by position. A leaf gives None."""
    if pytree.tree_is_leaf(value):
        return None
    items = pytree.tree_leaves(value, is_leaf=lambda item: item is not value)
    keys = list(value) if isinstance(value, Mapping) else getattr(value, "_fields", ())
    return list(zip(keys if len(keys) == len(items) else range(len(items)), items, strict=True))


def leaves(value: Any, path: tuple[Key, ...] = ()) -> Iterator[tuple[tuple[Key, ...], Any]]:
    """Yields each leaf of nested containers, after the keys that lead to it."""
    items = children(value)
    if items is None:
        yield path, value
    for key, item in items or ():
        yield from leaves(item, (*path, key))


def keyed_leaves(results: Any) -> Iterator[tuple[str, Any]]:
    """Yields each leaf of a model's results, after its path from the first key on."""
    for path, leaf in leaves(results):
        yield "_".join(map(str, dropwhile(lambda key: isinstance(key, int), path))), leaf


def _outline(value: Any, positions: Iterator[int]) -> Any:
    """Returns nested containers as dicts, with each leaf's position in its place.

    A container may copy its tensors when it is built again, so only its position identifies a leaf.
    """
    items = children(value)
    return next(positions) if items is None else {key: _outline(item, positions) for key, item in items}


def _is_dynamic(dim: Any) -> bool:
    return dim is not None and not isinstance(dim, int) and dim != Dim.STATIC


def dim_name(dim: Any) -> str:
    """Returns the text that the user gave a dynamic axis: a name, an expression such as "2*n", or nothing."""
    if isinstance(dim, str):
        return re.sub(r"\W|^(?=\d)", "_", dim, flags=re.ASCII)
    return str(getattr(dim, "__name__", ""))


def call_of(model: Any, args: Any, kwargs: Any, by_signature: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the positional arguments and the keywords. As for `torch.onnx.export`, a last dict has keywords."""
    args, kwargs = tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs or {})
    last = args[-1] if args and not kwargs and isinstance(args[-1], dict) else None
    if isinstance(model, torch.export.ExportedProgram):
        if not args and not kwargs:
            args, kwargs = model.example_inputs or ((), {})
        structure = model.call_spec.in_spec
        positional, order = pytree.tree_unflatten(range(structure.num_leaves), structure)
        if last is not None and len(args) > len(positional):
            args, kwargs = args[:-1], last
        return args, {name: kwargs[name] for name in [*order, *kwargs] if name in kwargs}

    function = getattr(model, "forward", model)
    if hasattr(function, "schema"):
        order = [argument.name for argument in function.schema.arguments]
        fits = last is not None and last.keys() <= set(order)
    else:
        signature = inspect.signature(function)
        order = list(signature.parameters)
        try:
            fits = last is not None and bool(signature.bind(*args[:-1], **last))
        except TypeError:  # PyTorch's exporters fail here, and the dict can only be meant as one argument.
            fits = False
    if fits and last is not None:
        args, kwargs = args[:-1], last
    return args, {name: kwargs[name] for name in [*order * by_signature, *kwargs] if name in kwargs}


class Example:
    """One call of a model. `tensors` lists the tensors among its arguments, and `names` and `axes` parallel that."""

    def __init__(
        self,
        model: Any,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        input_names: Sequence[str] | None,
        dynamic_shapes: Any,
        dynamic_axes: Mapping[str, Any] | None,
        by_signature: bool = False,
    ) -> None:
        """`by_signature` orders the keywords as the model's parameters are, as PyTorch's older exporter does."""
        self.model = model
        given = call_of(model, args, kwargs, by_signature)
        self._leaves, self._structure = pytree.tree_flatten(given)
        self.positions = [position for position, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)]
        # A tensor that is given twice must still become two inputs.
        self.tensors = [self._leaves[position].detach().resolve_conj().resolve_neg() for position in self.positions]
        self.args, self.kwargs = self.arguments(self.tensors)

        positional, keywords = _outline(given, count()).values()
        named = self._by_parameter(list(positional.values()), keywords)
        # What a **parameter collects goes by its own name.
        paths = {position: "_".join(map(str, path)) for group in (named, keywords) for path, position in leaves(group)}
        self.names = [paths[position] for position in self.positions]
        for name, tensor in zip(self.names, self.tensors, strict=True):
            require_dense(tensor, f"the input {name}")
        self._axes: dict[int, dict[int, Any]] = {position: {} for position in self.positions}
        # The positions of the ints that are dynamic.
        self.numbers: list[int] = []
        self._dynamic_shapes = dynamic_shapes
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # A ShapesCollection, which goes by the user's own tensors.
            self._dynamic_shapes = dynamic_shapes.dynamic_shapes(model, *given)
        # PyTorch takes the shapes of those both under the parameter's name and under their own.
        by_name = isinstance(self._dynamic_shapes, Mapping)
        self._read_shapes(named | keywords if by_name else named, self._dynamic_shapes)
        if dynamic_shapes is None:  # PyTorch also goes by dynamic_shapes alone if it is given both.
            self._read_axes(dynamic_axes or {}, input_names or ())
        self.axes = list(self._axes.values())
        self.dynamic: dict[Slot, Any] = {
            (position, axis): dim
            for position, axes in zip(self.positions, self.axes, strict=True)
            for axis, dim in axes.items()
        }

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the call's args and kwargs, with these tensors in place of its own."""
        others = iter(tensors)
        replaced = [next(others) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(replaced, self._structure)
        return args, kwargs

    def result(self, tensors: Sequence[torch.Tensor]) -> Any:
        """Calls the model with these tensors, which it may write to."""
        model = self.model.module() if isinstance(self.model, torch.export.ExportedProgram) else self.model
        args, kwargs = self.arguments(tensors)
        return model(*args, **kwargs)

    def call(self) -> list[Any]:
        """Calls the model with the example's own tensors, and returns the leaves of its result."""
        return [leaf for _, leaf in leaves(self.result(self.tensors)) if leaf is not None]

    def snapshot(self) -> Snapshot:
        """Returns what the model now holds."""
        return Snapshot(self.model, lambda: self.copy().call())

    def by_name(self) -> dict[str, Any]:
        """Returns the arguments in the order of the call, by the names of their parameters."""
        return {
            **inspect.signature(getattr(self.model, "forward", self.model)).bind_partial(*self.args).arguments
        } | self.kwargs

    def is_fixed(self) -> bool:
        """Reports whether no axis and no number is dynamic."""
        return not self.dynamic and not self.numbers

    def flat(self) -> list[Any]:
        """Returns the leaves of the arguments."""
        tensors = dict(zip(self.positions, self.tensors, strict=True))
        return [tensors.get(position, leaf) for position, leaf in enumerate(self._leaves)]

    def copy(self) -> Self:
        """Returns the example for one run, which may write to it."""
        return self._with([leaf.clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in self.flat()])

    def variants(self, sizes: Mapping[Slot, int], varied: bool = True) -> Iterator[Self]:
        """Yields the example at other sizes: with other real numbers, then with its own, which it may need."""
        for vary in (True, False)[not varied :]:
            changed = []
            for position, leaf in enumerate(self.flat()):
                if isinstance(leaf, torch.Tensor):
                    axes = {axis: sizes[position, axis] for axis in range(leaf.dim()) if (position, axis) in sizes}
                    leaf = resized(leaf, axes, vary)
                changed.append(sizes.get((position, None), leaf))
            yield self._with(changed)
            if not any(tensor.is_floating_point() for tensor in self.tensors):
                return

    def with_small_axes_fixed(self) -> Self:
        """Returns the example with its numbers and its axes of size 0 or 1 fixed. PyTorch may fix the other axes."""
        other = self._with(self.flat())
        other.dynamic = {slot: Dim.AUTO for slot in self.dynamic if self.size(slot) > 1}
        other.axes = [
            {axis: Dim.AUTO for at, axis in other.dynamic if at == p and axis is not None} for p in self.positions
        ]
        other._dynamic_shapes, other.numbers = None, []
        return other

    def size(self, slot: Slot) -> int:
        """Returns the size of an axis, or a number."""
        position, axis = slot
        return int(self._leaves[position] if axis is None else self._leaves[position].shape[axis])

    def has_small_axis(self) -> bool:
        """Reports whether a dynamic axis has size 0 or 1."""
        return any(self.size(slot) < 2 for slot in self.dynamic)

    def must_be_dynamic(self, slot: Slot) -> bool:
        """Reports whether the user asked for a dynamic axis. `Dim.AUTO` leaves that to PyTorch."""
        hint = getattr(self.dynamic.get(slot), "type", None)
        return slot in self.dynamic and getattr(hint, "name", "") != "AUTO"

    def axis_text(self, slot: Slot) -> str:
        """Names an axis or a number in a message."""
        position, axis = slot
        return f"argument_{position}" if axis is None else f"{self.names[self.positions.index(position)]}.shape[{axis}]"

    def describe(self) -> str:
        """Gives the shapes of the inputs that have dynamic axes."""
        shapes = zip(self.names, self.tensors, self.axes, strict=True)
        return ", ".join([f"{name} is {list(tensor.shape)}" for name, tensor, axes in shapes if axes][:6])

    def frozen(self, slot: Slot, details: list[str]) -> Diagnostic:
        """Returns the refusal of an axis that cannot be dynamic."""
        summary = f"{self.axis_text(slot)} was asked to be dynamic, but the capture holds at only one size"
        cause = "the usual cause is len(), int(), range() or a loop over a tensor's parts, which fix the size"
        return Diagnostic(summary, [*details, cause], "compute with x.shape[i] and whole tensors, or leave it fixed")

    def _with(self, changed: list[Any]) -> Self:
        other = copy.copy(self)
        other._leaves, other.tensors = changed, [changed[position] for position in self.positions]
        other.args, other.kwargs = other.arguments(other.tensors)
        return other

    def dynamic_shapes(self) -> Any:
        """Returns the dynamic axes as `torch.export.export` takes them, which is without names that are only text."""
        if self._dynamic_shapes is not None or not any(self.axes):
            return pytree.tree_map_only(str, lambda _: Dim.DYNAMIC, self._dynamic_shapes)
        shapes, held = torch.export.ShapesCollection(), pytree.tree_leaves((self.args, self.kwargs))
        for position, axes in zip(self.positions, self.axes, strict=True):
            shapes[held[position]] = {axis: Dim.AUTO if dim is Dim.AUTO else Dim.DYNAMIC for axis, dim in axes.items()}
        return shapes

    def _by_parameter(self, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self.model, torch.export.ExportedProgram):
            signature = self.model.module_call_graph[0].signature
            names = [name for name in (signature and signature.forward_arg_names) or () if name not in kwargs]
            return {**dict(zip(chain(names, map(str, count())), args, strict=False)), **kwargs}
        function = getattr(self.model, "forward", self.model)
        if hasattr(function, "schema"):  # TorchScript has no Python signature.
            names = [argument.name for argument in function.schema.arguments if argument.name != "self"]
            return {**dict(zip(names, args, strict=False)), **kwargs}
        return inspect.signature(function).bind(*args, **kwargs).arguments

    def _read_shapes(self, value: Any, shapes: Any) -> None:
        if shapes is None:
            return
        if isinstance(value, int) and value in self._axes:
            self._set_axes(value, shapes if isinstance(shapes, Mapping) else dict(enumerate(shapes)))
            return
        if isinstance(value, int) and type(self._leaves[value]) is int and _is_dynamic(shapes):
            self.numbers.append(value)
        items = children(value) or []
        if isinstance(shapes, Mapping):
            if unknown := set(shapes) - {key for key, _ in items}:
                raise ValueError(f"dynamic_shapes names {sorted(unknown)}, which the arguments do not have")
            shapes = [shapes.get(key) for key, _ in items]
        if items and len(shapes) != len(items):
            raise ValueError(f"dynamic_shapes has {len(shapes)} entries where the arguments have {len(items)}")
        for position, (_, item) in enumerate(items):
            self._read_shapes(item, shapes[position])

    def _read_axes(self, dynamic_axes: Mapping[str, Any], input_names: Sequence[str]) -> None:
        inputs = dict(zip(self.names, self.positions, strict=True))
        inputs |= zip(input_names, self.positions, strict=False)
        for name, axes in dynamic_axes.items():
            if name in inputs:  # The others are outputs, whose dims follow from the inputs'.
                self._set_axes(inputs[name], axes if isinstance(axes, Mapping) else dict.fromkeys(axes, Dim.DYNAMIC))
        if dynamic_axes and not inputs.keys() & dynamic_axes.keys():
            warn(Diagnostic("dynamic_axes names no input", [f"the inputs are: {', '.join(inputs)}"]), 3)

    def _set_axes(self, position: int, dims: Mapping[int, Any]) -> None:
        tensor = self._leaves[position]
        for axis, dim in dims.items():
            if not -tensor.dim() <= axis < tensor.dim():
                raise ValueError(f"axis {axis} is marked dynamic in an input of shape {list(tensor.shape)}")
            if _is_dynamic(dim):
                self._axes[position][axis % tensor.dim()] = dim
