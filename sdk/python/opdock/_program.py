"""Captures a model with `torch.export`, and runs the program node by node."""

import contextlib
import functools
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch.export.graph_signature import InputKind, OutputKind, SymIntArgument, TensorArgument

from opdock import _private
from opdock._archive import save
from opdock._decompositions import Decompositions, decomposing, decomposing_export
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._example import Example, Observer, Slot, dim_name
from opdock._formula import Formula
from opdock._long_sizes import ShortSizes
from opdock._operators import require_dense
from opdock._private import pytree
from opdock._sizes import Space
from opdock._snapshot import Snapshot
from opdock._survey import outcome, outside_guards

# The exported model has none of these, so they must not hide what it would compute.
_ASSERTIONS = ("aten._assert", "aten.sym_constrain_range")


class Program:
    """An exported program."""

    knows_assumptions = False

    def __init__(self, program: torch.export.ExportedProgram, example: Example, decompositions: Decompositions) -> None:
        self._is_given = example.model is program
        if (
            self._is_given
            and decompositions
            and any(n.target in decompositions for n in _nodes_in(program.graph_module))
        ):
            program = program.run_decompositions(dict(decompositions))
        for name, weight in (program.state_dict | program.constants).items():
            require_dense(weight, f"the weight {name}")
        self._example, self._program, self._decompositions = example, program, decompositions
        self._inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
        self._fakes = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
        self.fed = [i for i, given in enumerate(self._inputs) if isinstance(given, TensorArgument | SymIntArgument)]
        self.quantized = any("quant" in str(node.target) for node in program.graph.nodes if node.op == "call_function")

    @classmethod
    def of(
        cls,
        example: Example,
        state: Snapshot,
        decompositions: Decompositions,
        strict: bool = False,
        gives_way: bool = False,
        oblivious: bool = False,
    ) -> Self:
        """Captures a module or a function. If it `gives_way`, it may raise `LongSizeError`."""
        module = example.model if isinstance(example.model, torch.nn.Module) else _module_of(example.model)
        # Otherwise PyTorch fixes a dynamic axis whose example has size 1.
        oblivious = oblivious or example.has_small_axis() or _private.size_settings.backed_size_oblivious
        shapes = example.dynamic_shapes()
        settings = _private.size_settings.patch(backed_size_oblivious=oblivious)
        limit = ShortSizes() if gives_way else contextlib.nullcontext()
        with state, settings, limit, decomposing_export(decompositions), _quiet_if_it_fails():
            program = torch.export.export(module, example.args, example.kwargs, dynamic_shapes=shapes, strict=strict)
        arguments = pytree.tree_leaves([(node.args, node.kwargs) for node in program.graph.nodes])
        if any(x in (torch.quint8, torch.qint8, torch.qint32) for x in arguments if isinstance(x, torch.dtype)):
            raise OpdockError(Diagnostic("a program cannot hold quantized tensors", fix="dynamo=False, to trace it"))
        captured = cls(program, example, decompositions)
        if oblivious:
            captured._require_recorded_ranks(state)
        return captured

    @functools.cached_property
    def space(self) -> Space:
        """The dims, which are PyTorch's symbols, with the conditions that it recorded."""
        sizes: dict[Slot, torch.SymInt] = {}
        for position in self.fed:
            fake = self._fakes[self._inputs[position].name]
            axes: Any = enumerate(fake.shape) if isinstance(fake, torch.Tensor) else [(None, fake)]
            sizes |= {(position, axis): size for axis, size in axes if _is_symbolic(size)}
        fixed = {slot: str(self._example.size(slot)) for slot in self._example.dynamic if slot not in sizes}
        if not sizes:
            return Space(self._example, fixed)
        # The host makes one dim of those that have one name.
        named: dict[str, Any] = {}
        merged = {
            size.node.expr: named.setdefault(name, size.node.expr)
            for slot, size in sizes.items()
            if size.node.expr.is_Symbol and (name := dim_name(self._example.dynamic.get(slot)))
        }
        environment: Any = next(iter(sizes.values())).node.shape_env

        def formula(expression: Any) -> Formula:
            return Formula(_private.PythonPrinter().doprint(environment.replace(expression).xreplace(merged)))

        space = Space(self._example, fixed | {slot: formula(size.node.expr).text for slot, size in sizes.items()})
        computed = dict.fromkeys(_sizes_in(self._program.graph_module))
        for guard in dict.fromkeys(guard.expr for guard in environment.guards):
            if (size := _said_not_to_be_small(guard)) is not None:
                computed[size] = None
            else:
                space.add(formula(guard))
        for symbol in sorted({symbol for size in sizes.values() for symbol in size.node.expr.free_symbols}, key=str):
            limits = environment.var_to_range[symbol]
            if limits.lower > 2:
                space.add_least(formula(symbol).text, int(limits.lower))
            if limits.upper < 1 << 62:
                space.conditions.append(formula(symbol <= limits.upper))
        found = {size.text: size for size in map(formula, computed) if not size.text.isidentifier()}
        space.sizes += [size for size in found.values() if size.names and size.names <= space.captured.keys()]
        return space

    def save(self, path: Path, guards: list[Formula]) -> dict[str, Any]:
        """Writes a `.pt2`, and returns what the request must add to it."""

        def source(slot: Slot) -> str:
            return f"inputs[{self.fed.index(slot[0])}]" + ("" if slot[1] is None else f".shape[{slot[1]}]")

        # From the example, the host can tell whether the user's own capture has mixed up inputs that shared memory.
        given = pytree.tree_leaves(self._example.model.example_inputs) if self._is_given else []
        storages = [x.untyped_storage() for x in given if type(x) is torch.Tensor and x.layout == torch.strided]
        save(self._program, path, keep_example=len(set(map(id, storages))) < len(storages))
        texts = [self.space.spelled(guard, source) for guard in guards]
        return {"axis_names": list(self._axis_names()), "guards": texts or None}

    def frozen(self, example: Example) -> list[Diagnostic]:
        """Describes the axes that were asked to be dynamic and are not."""
        return [example.frozen(slot, []) for slot in self.space.frozen() if example.must_be_dynamic(slot)]

    def run(self, example: Example) -> list[Any]:
        """Returns the graph's results."""
        results = zip(self._program.graph_signature.output_specs, self._interpret(example, None), strict=True)
        return [x for spec, x in results if spec.kind == OutputKind.USER_OUTPUT and x is not None]

    def run_model(self, example: Example) -> list[Any]:
        """Returns the model's results, while it is told that `torch.export` is running it."""
        with _private.as_if_exporting(), torch.enable_grad(), decomposing(self._decompositions):
            return example.call()

    def space_at(self, example: Example) -> Space:
        """Captures the model again, and returns the dims and the conditions of that program."""
        return self.of(example.with_small_axes_fixed(), example.snapshot(), self._decompositions).space

    def feeds(self, example: Example) -> list[torch.Tensor]:
        """Returns an example as the exported model's inputs."""
        given = example.flat()
        return [torch.as_tensor(given[position]) for position in self.fed]

    def replay(self, example: Example, observe: Observer) -> None:
        """Runs the graph, and shows `observe` each result."""
        self._interpret(example.copy(), observe)

    def _interpret(self, example: Example, observe: Observer | None) -> Any:
        program, given = self._program, iter(example.flat())
        state = {**program.constants, **program.state_dict}
        specs = program.graph_signature.input_specs
        inputs = [next(given) if spec.kind == InputKind.USER_INPUT else state[str(spec.target)] for spec in specs]
        return _interpret(program.graph_module, observe, not self._is_given, *inputs)

    def _require_recorded_ranks(self, state: Snapshot) -> None:
        """A size-oblivious capture takes no computed size to be 1, so it may keep an axis that the example loses."""
        fakes = {node.name: node.meta.get("val") for node in self._program.graph.nodes}
        ranks = {name: x.dim() for name, x in fakes.items() if torch.is_tensor(x) and any(map(_comes_to_one, x.shape))}
        lost: list[str] = []

        def run(example: Example) -> list[Any]:
            self._interpret(example, lambda name, x: lost.extend([name] * (x.dim() < ranks.get(name, 0))))
            return []

        if ranks:
            outcome(run, self._example, state)
        if lost:
            raise outside_guards([f"{lost[0]} has fewer axes on the example"])

    def _axis_names(self) -> Iterator[list[str]]:
        given = iter(self._example.axes)
        for argument in self._inputs:
            if isinstance(argument, TensorArgument):
                axes, fake = next(given, {}), self._fakes[argument.name]
                names = [dim_name(axes.get(axis)) or _recorded_name(size) for axis, size in enumerate(fake.shape)]
                yield [name if name.isidentifier() else "" for name in names]
            elif isinstance(argument, SymIntArgument):
                yield []


@contextlib.contextmanager
def _quiet_if_it_fails() -> Iterator[None]:
    """PyTorch prints its unfinished graph, which would look like a failure when the next way of capturing succeeds."""
    with contextlib.redirect_stderr(io.StringIO()) as said:
        yield
    print(said.getvalue(), end="", file=sys.stderr)


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)


def _comes_to_one(size: Any) -> bool:
    return _is_symbolic(size) and not size.node.expr.is_Symbol and size.node.hint == 1


def _nodes_in(root: torch.nn.Module) -> Iterator[torch.fx.Node]:
    for module in root.modules():
        yield from module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()


def _sizes_in(root: torch.nn.Module) -> Iterator[Any]:
    for node in _nodes_in(root):
        for fake in pytree.tree_leaves(node.meta.get("val")):
            sizes = (size for size in getattr(fake, "shape", ()) if isinstance(size, torch.SymInt))
            yield from (_private.get(size.node, "expression") for size in sizes)


def _said_not_to_be_small(guard: Any) -> Any:
    """Returns the size of which a guard says only that it is not 0 or not 1. The host drops such a guard."""
    import sympy  # type: ignore[import-untyped]  # It is slow to import, and a recording does without.

    if not isinstance(guard, sympy.Rel) or isinstance(guard, sympy.Eq):
        return None
    if isinstance(guard, sympy.Ne):
        limit, size = guard.args if guard.lhs.is_number else guard.args[::-1]
    else:
        limit, size = guard.lts, guard.gts
    if any(term.could_extract_minus_sign() and not term.is_number for term in sympy.Add.make_args(size)):
        return None  # It compares two sizes.
    return size if limit in (0, 1) or (limit == 2 and guard.rel_op in ("<=", ">=")) else None


def _recorded_name(size: Any) -> str:
    """Returns the name of the `Dim` that a size was captured with. A program knows it until it is saved."""
    if not isinstance(size, torch.SymInt):
        return ""
    environment: Any = size.node.shape_env
    for source in environment.var_to_sources.get(size.node.expr, ()):
        key = source.name() if callable(source.name) else source.name
        if name := environment.source_name_to_debug_name.get(key):
            return str(name)
    return ""


def _module_of(function: Any) -> torch.nn.Module:
    class Function(torch.nn.Module):
        forward = staticmethod(function)

    return Function()


def _is_copy(node: torch.fx.Node) -> bool:
    """Reports whether PyTorch recorded that a call gives a tensor with other memory than its first argument's."""
    fakes: list[Any] = [x.meta.get("val") for x in (node, *node.all_input_nodes[:1])]
    return all(map(torch.is_tensor, fakes)) and len(set(map(_private.storage_id, fakes))) == 2


def _interpret(module: torch.fx.GraphModule, observe: Observer | None, copies: bool, *inputs: Any) -> Any:
    """Runs a graph. With `copies`, a call that may copy does so wherever the capture says that it did.

    The host goes by the recorded strides, which are not always those of a real run.
    """

    class Observed(torch.fx.Interpreter):
        def run_node(self, n: torch.fx.Node) -> Any:
            if n.op == "call_function" and str(n.target).startswith(_ASSERTIONS):
                return None
            result = super().run_node(n)
            if copies and getattr(n.target, "is_view", False) and _is_copy(n):
                result = result.clone()
            if observe and isinstance(result, torch.Tensor) and n.op == "call_function":
                observe(n.name, result)
            # The host inlines no_grad and autocast regions.
            if n.op == "get_attr" and all(str(user.target).startswith("wrap_with_") for user in n.users):
                return functools.partial(_interpret, result, observe, copies)
            return result

    interpreter = Observed(module)
    interpreter.extra_traceback = False
    return interpreter.run(*inputs, enable_io_processing=False)
