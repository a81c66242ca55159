"""Writes the branches and loops of a TorchScript graph. Those that depend on no tensor are only followed.

A block is written by running it once. If the example does not lead there, or leads there with empty tensors, it runs
on tensors that are made up: the file needs only the types and the ranks of its results.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opdock import _private
from opdock._copies import choices
from opdock._decompositions import Decompositions
from opdock._dependence import Invariants
from opdock._diagnostics import OpdockError
from opdock._operators import written_by
from opdock._private import pytree
from opdock._replay import EDITS, UNINITIALIZED, Replay, example_of, place_of, refusal
from opdock._traced_file import NUMBER_TYPES, Body, TracedFile, Value

_MOST_UNROLLED = 10_000


class ControlReplay(Replay):
    """A replay that takes `prim::If` and `prim::Loop`."""

    def __init__(self, file: TracedFile, decompositions: Decompositions, invariants: Invariants) -> None:
        super().__init__(file, decompositions, invariants)
        # Within a block that is being written, the lists that it has made.
        self._own_lists: list[Any] | None = None
        # The storages that are one with another on some paths only, each with a tensor that keeps it alive.
        self._entangled: dict[int, torch.Tensor] = {}

    def _node(self, node: Any, inputs: list[Any]) -> Any:
        kind = node.kind()
        if kind == "prim::If":
            return self._if(node, inputs[0])
        if kind == "prim::Loop":
            return self._loop(node, *inputs)
        edits = kind in EDITS and isinstance(inputs[0], list | dict)
        if edits and self._own_lists is not None and not any(inputs[0] is x for x in self._own_lists):
            fix = "keep a tensor, and join the items to it with torch.cat"
            raise refusal(node, "cannot export a list or a dict that changes in a scripted branch or loop", fix)
        results = super()._node(node, inputs)
        if self._own_lists is not None and kind in ("prim::ListConstruct", "prim::DictConstruct", "prim::Constant"):
            self._own_lists += results
        return results

    def _call(self, op: Any, node: Any, inputs: list[Any]) -> Any:
        if any(storage in self._entangled for storage in _storages(example_of(written_by(op, inputs)))):
            summary = "cannot follow a write to a tensor that a scripted branch or loop may have passed on"
            raise refusal(node, summary, "clone() the tensor before writing to it")
        return super()._call(op, node, inputs)

    def _if(self, node: Any, condition: Any) -> Any:
        blocks = list(node.blocks())
        if not isinstance(condition, Value):
            return self._block(blocks[0 if condition else 1])
        # As for an assert in Python, the model holds where the check passes.
        if len(passing := [block for block in blocks if not _raises(block)]) == 1:
            return self._block(passing[0])
        taken = self._evaluated(node, [condition])
        (first, these), (second, those) = (
            self._written(node, functools.partial(self._block, block)) for block in blocks
        )
        results, pairs, examples = [], [], []
        for this, that, example in zip(these, those, taken, strict=True):
            this, that = (
                (_like(that) if this is UNINITIALIZED else this),
                (_like(this) if that is UNINITIALIZED else that),
            )
            (ours, structure), (theirs, other) = pytree.tree_flatten(this), pytree.tree_flatten(that)
            if structure != other:
                raise _mismatch(node)
            results.append((structure, [a if _is_same(a, b) else _VARIES for a, b in zip(ours, theirs, strict=True)]))
            seen = pytree.tree_leaves(example_of(this) if example is UNINITIALIZED else example)
            for a, b, leaf in zip(ours, theirs, seen, strict=True):
                if not _is_same(a, b):
                    pairs.append((a, b))
                    examples.append(leaf)
        if any(_kind(node, a) != _kind(node, b) for a, b in pairs):
            raise _mismatch(node)
        for side, body in enumerate((first, second)):
            self._finish(node, body, [pair[side] for pair in pairs])
        outer = [example_of(x) for x in self._captured(node).values()]
        aliased = any(self._entangle([example_of(pair[side]) for pair in pairs], outer) for side in (0, 1))
        bodies = {"then_branch": first, "else_branch": second}
        made = iter(self._add(node, [self._tensor(node, condition)], bodies, examples, aliased))
        return [pytree.tree_unflatten([next(made) if x is _VARIES else x for x in xs], tree) for tree, xs in results]

    def _loop(self, node: Any, trips: Any, more: Any, *carried: Any) -> Any:
        (block,), done = node.blocks(), 0
        while not isinstance(trips, Value) and not isinstance(more, Value):
            if not more or done >= trips:
                return carried
            if done == self._most_unrolled():
                break
            self._bind(block.inputs(), [done, *carried])
            more, *after = self._block(block)
            carried, done = tuple(after), done + 1
        initial, structure = pytree.tree_flatten(list(carried))
        operands = [self._tensor(node, x) for x in (trips - done if done else trips, more, *initial)]
        final = pytree.tree_leaves(self._evaluator(node).finished(block, done, *_examples([trips, more, *carried])))

        def run_body() -> list[Any]:
            given = [example_of(x) for x in (done, *initial)]
            index, *entered = (self._parameter(node, x, "index" if i == 0 else "carried") for i, x in enumerate(given))
            index = self._python("add", [index, done], index.example, place_of(node)) if done else index
            self._bind(block.inputs(), [index, *pytree.tree_unflatten(entered, structure)])
            return self._block(block)

        body, (goes_on, *after) = self._written(node, run_body, initial)
        following, other = pytree.tree_flatten(after)
        if other != structure or [_kind(node, x) for x in following] != [_kind(node, x) for x in initial]:
            raise _mismatch(node)
        self._finish(node, body, [goes_on, *following])
        # The results are the initial tensors if it never runs.
        self._entangled |= _storages(_examples(initial))
        self._entangle(_examples(following), _examples([*self._captured(node).values()]))
        return pytree.tree_unflatten(self._add(node, operands, {"body": body}, final, aliased=True), structure)

    def _most_unrolled(self) -> float:
        return _MOST_UNROLLED

    def _captured(self, node: Any) -> dict[int, Any]:
        """Returns the values from outside that a node's blocks use."""
        used: dict[int, None] = {}
        inner: set[int] = set()
        pending = list(node.blocks())
        while pending:
            block = pending.pop()
            inner |= {x.unique() for x in block.inputs()}
            for each in [*block.nodes(), block.returnNode()]:
                used |= {x.unique(): None for x in each.inputs()}
                inner |= {x.unique() for x in each.outputs()}
                pending += each.blocks()
        return {name: self._values[name] for name in used if name not in inner}

    def _evaluator(self, node: Any) -> "Evaluation":
        evaluation = Evaluation()
        evaluation._values = _examples(self._captured(node))
        return evaluation

    def _evaluated(self, node: Any, inputs: list[Any]) -> list[Any]:
        return list(self._evaluator(node)._node(node, _examples(inputs)))

    def _written(self, node: Any, run: Callable[[], list[Any]], operands: Any = ()) -> tuple[Body, list[Any]]:
        """Runs a block into a new body, and returns that with the block's results."""
        outside = [
            x for x in pytree.tree_leaves([self._captured(node), operands]) if not self._invariants.has_fixed_sizes(x)
        ]
        lists = self._own_lists
        for values in ([], outside):
            self._own_lists = []
            try:
                with _filled(values), self._file.inside(body := Body()):
                    results = run()
                    if any(choices(self._file, [x for x in pytree.tree_leaves(results) if isinstance(x, Value)])):
                        summary = "cannot tell whether a scripted block writes to a view or to a copy"
                        raise refusal(node, summary, "clone() the tensor before writing to it")
                    return body, results
            except OpdockError:
                raise
            except Exception as error:  # An operator may refuse the tensors in any way.
                cause = str(error).strip().rpartition("\n")[2]
            finally:
                self._own_lists = lists
        summary = f"cannot export {node.kind()}, as a block that the example does not run fails on it: {cause}"
        raise refusal(node, summary, "an example that runs this code")

    def _parameter(self, node: Any, example: Any, name: str) -> Any:
        if isinstance(example, torch.Tensor):
            return self._file.add_input(name, example.clone(), dict.fromkeys(range(example.dim()), ""))
        return self._unboxed(self._file.add_input(name, self._tensor(node, example), {}), place_of(node))

    def _tensor(self, node: Any, x: Any) -> Any:
        """The inputs and the results of a body are tensors."""
        return x if _kind(node, x)[0] is torch.Tensor else self._boxed(x, place_of(node))

    def _finish(self, node: Any, body: Body, results: list[Any]) -> None:
        with self._file.inside(body):
            for x in results:
                self._file.add_output(self._tensor(node, x))

    def _entangle(self, results: list[Any], outside: list[Any]) -> bool:
        """Notes the outer tensors that a block passes on. Reports whether a result shares its memory with anything."""
        storages = _storages(results)
        passed = {storage: x for storage, x in _storages(outside).items() if storage in storages}
        self._entangled |= passed
        return bool(passed) or len(storages) < sum(isinstance(x, torch.Tensor) for x in results)

    def _add(
        self, node: Any, inputs: list[Any], bodies: dict[str, Body], results: list[Any], aliased: bool
    ) -> list[Any]:
        tensors = [x.clone() if isinstance(x, torch.Tensor) else self._tensor(node, x) for x in results]
        captured, place = pytree.tree_leaves(self._captured(node)), place_of(node)
        made = self._file.control(node.kind(), inputs, bodies, captured, tensors, place)
        self._entangled |= _storages(tensors) if aliased else {}
        pairs = zip(made, results, strict=True)
        return [value if isinstance(x, torch.Tensor) else self._unboxed(value, place) for value, x in pairs]


class _NoFile(TracedFile):
    def call(self, op: str, arguments: dict[str, Any], result: Any, place: Any) -> Any:
        return result


class _NoInvariants(Invariants):
    def note(self, op: Any, inputs: list[Any], call: tuple[Any, Any], outputs: Any) -> None:
        pass


class Evaluation(ControlReplay):
    """Computes a graph's results as the exported model would, and writes nothing."""

    def __init__(self) -> None:
        super().__init__(_NoFile(lambda name, tensor: None), {}, _NoInvariants([], None))

    def finished(self, block: Any, done: int, trips: int, more: bool, *carried: Any) -> list[Any]:
        """Returns what a loop carries at its end."""
        results = list(carried)
        while more and done < trips:
            self._bind(block.inputs(), [done, *results])
            more, *results = self._block(block)
            done += 1
        return results

    def _most_unrolled(self) -> float:
        return math.inf

    def _call(self, op: Any, node: Any, inputs: list[Any]) -> Any:
        if op.name() in ("aten::reshape", "aten::view") and 0 in inputs[1]:
            # PyTorch cannot find a -1 beside a 0. The host divides the sizes as symbols, and so cancels the 0.
            whole, known = (math.prod(size for size in sizes if size > 0) for sizes in (inputs[0].shape, inputs[1]))
            inputs = [inputs[0], [whole // known if size == -1 else size for size in inputs[1]]]
        return super()._call(op, node, inputs)


# In place of a result that the branches do not share.
_VARIES = object()


@contextlib.contextmanager
def _filled(values: list[Value]) -> Iterator[None]:
    """Gives the empty tensors and the sizes of 0 other examples for a while. An index of 1 is valid in them."""
    before = [(value, value.example) for value in values]
    for value, x in before:
        if isinstance(x, torch.Tensor) and not x.numel():
            value.example = x.new_ones([size or 2 for size in x.shape])
        elif type(x) is int and x == 0:
            value.example = 2
    try:
        yield
    finally:
        for value, x in before:
            value.example = x


def _raises(block: Any) -> bool:
    return any(node.kind() == "prim::RaiseException" for node in block.nodes())


def _examples(x: Any) -> Any:
    return pytree.tree_map(example_of, x)


def _like(x: Any) -> Any:
    """Returns constants for a branch that leaves a variable unset, and after which nothing reads it."""
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.new_zeros([1] * tensor.dim()), _examples(x))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _kind(node: Any, x: Any) -> tuple[Any, ...]:
    example = example_of(x)
    if isinstance(example, torch.Tensor) and not example.is_quantized:
        return torch.Tensor, example.dtype, example.dim()
    if type(example) not in NUMBER_TYPES:
        raise _mismatch(node)
    return (type(example),)


def _storages(items: Any) -> dict[int, torch.Tensor]:
    return {_private.storage_id(x): x for x in pytree.tree_leaves(items) if isinstance(x, torch.Tensor)}


def _mismatch(node: Any) -> OpdockError:
    summary = (
        f"cannot export {node.kind()}, as a variable is not a number or a tensor of one type and rank on each path"
    )
    return refusal(node, summary, "give it the same type and rank everywhere, and a list the same length")
