"""Tells which results, and which sizes, are the same on every run."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from opdock import _private
from opdock._operators import may_vary, written_by
from opdock._private import pytree
from opdock._snapshot import Snapshot
from opdock._traced_file import Value


class Invariants:
    """The values of a traced file whose sizes or elements never change. Whatever it is not told of may change.

    The tracer spells every size as a call, and models go on to compute with sizes in floats, which the host would not
    follow. Working those out here gives the file numbers.
    """

    def __init__(self, fixed_inputs: Sequence[Value], state: Snapshot | None) -> None:
        self._state = state
        self._sized = set(fixed_inputs)
        # By storage, whether its elements never change. The tensor keeps the storage from being used again.
        self._constant: dict[int, tuple[bool, torch.Tensor]] = {}

    def has_fixed_sizes(self, x: Any) -> bool:
        """Reports whether an argument always has the same sizes. A computed number may be a size, so it does not."""
        return not isinstance(x, Value) or x in self._sized

    def is_constant(self, x: Any) -> bool:
        """Reports whether an argument always has the same value. What the model holds may be state, so it does not."""
        tensor = x.example if isinstance(x, Value) else x
        if not isinstance(tensor, torch.Tensor):
            return not isinstance(x, Value)
        literal = not isinstance(x, Value) and self._state is not None and not self._state.holds(tensor)
        return self.has_fixed_sizes(x) and self._constant.get(_private.storage_id(tensor), (literal,))[0]

    def gives_constants(self, op: Any, inputs: list[Any]) -> bool:
        """Reports whether a call always gives the same results."""
        if op.name() in _ONLY_SIZES:
            return all(map(self.has_fixed_sizes, inputs))
        return not may_vary(op) and all(map(self.is_constant, pytree.tree_leaves(inputs)))

    def note(self, op: Any, inputs: list[Any], call: tuple[Any, Any], outputs: Any) -> None:
        """Follows a call. `call` has the args and the kwargs with which it ran on the example."""
        given, constant = pytree.tree_leaves(inputs), self.gives_constants(op, inputs)
        tensors = [x for x in pytree.tree_leaves(outputs) if isinstance(getattr(x, "example", None), torch.Tensor)]
        results = [getattr(x, "example", x) for x in pytree.tree_leaves(outputs)]
        if constant or (all(map(self.has_fixed_sizes, given)) and not reads_data(op, *call, results)):
            self._sized.update(tensors)
        viewed = {_private.storage_id(x) for x in pytree.tree_leaves(call) if isinstance(x, torch.Tensor)}
        for x in tensors:
            if constant or _private.storage_id(x.example) not in viewed:
                self._constant[_private.storage_id(x.example)] = constant, x.example
        for written in pytree.tree_leaves([] if constant else written_by(op, inputs)):
            if isinstance(tensor := getattr(written, "example", written), torch.Tensor):
                self._constant[_private.storage_id(tensor)] = False, tensor


_ONLY_SIZES = {"aten::size", "aten::size.int", "aten::numel", "aten::len.Tensor", "aten::_shape_as_tensor"}


# The answers of reads_data, by operator and kind of arguments.
_READS_DATA: dict[Hashable, bool] = {}


def reads_data(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> bool:
    """Reports whether a result's sizes, or a number that is a result, may depend on data.

    They do not if the call works on the meta device, where tensors have no data. PyTorch's tags are not complete.
    """

    def kind(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return tuple(kind(item) for item in x if isinstance(item, torch.Tensor))
        if isinstance(x, torch.Tensor):  # A kernel may return early for an empty one.
            return x.dtype, x.numel() == 0
        return x if isinstance(x, int | str | torch.dtype) else type(x)

    def on_meta(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [on_meta(item) for item in x]
        if isinstance(x, torch.device):
            return torch.device("meta")
        return (
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta") if isinstance(x, torch.Tensor) else x
        )

    key = op, *map(kind, args), *((name, kind(x)) for name, x in kwargs.items())
    if key not in _READS_DATA and _plainly_sized(op, pytree.tree_leaves([args, kwargs]), pytree.tree_leaves(result)):
        _READS_DATA[key] = False
    if key not in _READS_DATA:
        try:
            op(*map(on_meta, args), **{name: on_meta(x) for name, x in kwargs.items()})
            _READS_DATA[key] = False
        except Exception:  # A kernel may refuse in any way.
            _READS_DATA[key] = True
    return _READS_DATA[key]


def _plainly_sized(op: Any, given: list[Any], results: list[Any]) -> bool:
    """Spares most layers the meta device, whose first use imports PyTorch's compiler and takes seconds.

    An ATen operator whose sizes depend on data takes a mask or counts, or gives indices or a number.
    """
    tensors = [x for x in given if isinstance(x, torch.Tensor)] + results
    floats = all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in tensors)
    return floats and op.namespace == "aten" and torch.Tag.dynamic_output_shape not in op.tags
