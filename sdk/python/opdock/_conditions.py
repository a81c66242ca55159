"""Finds what a trace takes for granted.

The tracer follows tensors, and sizes as tensors. Once Python takes a number from one, for a branch or a loop, the
trace holds only where that number stays the same. For a size that is a guard, and for data a refusal.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from opdock import _private
from opdock._copies import Choice, choices
from opdock._diagnostics import Diagnostic, OpdockError
from opdock._formula import Formula
from opdock._private import pytree
from opdock._readings import Reading
from opdock._traced_file import Place, TracedFile, Value

_INFIX = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "floor_divide": "//", "mod": "%", "remainder": "%"} | {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_FORMS = {name: f"({{}} {sign} {{}})" for name, sign in _INFIX.items()} | {
    "rsub": "({1} - {0})",
    "neg": "(0 - {})",
    "minimum": "min({}, {})",
    "maximum": "max({}, {})",
}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_SAME_NUMBER = {"scalar_tensor", "clone", "detach", "lift_fresh", "to", "Int", "IntImplicit", "ScalarImplicit"}


class _Term(NamedTuple):
    """What a value depends on: some sizes, or data. `text` computes an integer from those sizes, if it is known how."""

    sizes: frozenset[str] = frozenset()
    text: str | None = None
    data: bool = False
    # For a comparison, its negation.
    opposite: str | None = None


class Condition(NamedTuple):
    """Where a trace holds. If `hidden`, only the exported model needs it, so no run in PyTorch can tell."""

    formula: Formula
    place: Place
    hidden: bool = False
    # The position of the reading that it comes from.
    reading: int | None = None


class Conditions:
    """The conditions of one run of a trace, over names that stand for the sizes of its tensors."""

    def __init__(self, file: TracedFile, inputs: list[Value], outputs: list[Any], readings: list[Reading]) -> None:
        """The last `outputs` are the readings'."""
        self._sizes: dict[tuple[Value, int], str] = {}
        self._examples: dict[str, int] = {}
        self._terms = {value: _Term(data=True) for value in inputs}
        # By storage, what was written there. Every view of it depends on that.
        self._written: dict[int, _Term] = {}
        self._found: list[Condition] = []
        for call in file.calls:
            self._follow(*call)
        for choice in choices(file, inputs + outputs):
            self._keep(choice)
        read = outputs[len(outputs) - len(readings) :]
        for position, (reading, value) in enumerate(zip(readings, read, strict=True)):
            term = self._term(value)
            if not (term.data and reading.harmless):
                first = len(self._found)
                self._require(term, reading.tensor, reading.truth, reading.place)
                self._found[first:] = [c._replace(hidden=reading.hidden, reading=position) for c in self._found[first:]]

    def over_dims(
        self, resolve: Callable[[list[tuple[Value, int]]], list[str | None]]
    ) -> tuple[list[Condition], dict[int, Condition]]:
        """Returns the conditions over the inputs' dims. `resolve` gives tensors' sizes over those, where it can.

        With them come the conditions on sizes that depend on data, by the position of their reading.
        """
        used = {name for condition in self._found for name in condition.formula.names}
        axes = {name: axis for axis, name in self._sizes.items() if name in used}
        texts = dict(zip(axes, resolve(list(axes.values())), strict=True))
        spelled = {name: text if text.isalnum() else f"({text})" for name, text in texts.items() if text}
        conditions: dict[tuple[str, bool], Place] = {}
        others = {}
        for found in self._found:
            if found.formula.names <= spelled.keys():
                conditions.setdefault((found.formula.spelled(spelled), found.hidden), found.place)
            elif found.reading is None:
                raise on_data("a size that depends on data", found.place)
            else:
                others[found.reading] = found
        return [Condition(Formula(text), place, hidden) for (text, hidden), place in conditions.items()], others

    def _follow(self, op: str, arguments: dict[str, Any], outputs: list[Value], place: Place) -> None:
        name = op.partition("::")[2].partition(".")[0]
        given = list(arguments.values())
        if name in ("size", "numel") and outputs:
            x = given[0]
            self._terms[outputs[0]] = self._product(x, given[1:] if name == "size" else range(x.example.dim()))
            return
        if name.removeprefix("unsafe_") in ("unbind", "split", "chunk", "tensor_split"):
            self._count_parts(name.removeprefix("unsafe_"), arguments, len(outputs), place)

        terms = [self._term(x) for x in pytree.tree_leaves(given)]
        term = _joined(terms)._replace(
            data=op in ("prim::If", "prim::Loop") or _is_random(op) or any(term.data for term in terms)
        )
        if term.sizes and len(outputs) == 1 and _integer(outputs[0].example) is not None:
            form = _FORMS.get(name.removesuffix("_")) if len(terms) <= 2 else None
            if name == "div" and arguments.get("rounding_mode") == "floor":
                form = _FORMS["floordiv"]
            if name in _SAME_NUMBER and arguments.get("dtype") != torch.bool:
                term = term._replace(text=terms[0].text, opposite=terms[0].opposite)
            elif form:
                term = term._replace(text=_joined(terms[:2], form).text)
                term = term._replace(opposite=_joined(terms[:2], _FORMS.get(_OPPOSITES.get(name, ""))).text)
        for output in outputs:
            self._terms[output] = term
            if name.endswith("_") and isinstance(output.example, torch.Tensor):
                self._written[_private.storage_id(output.example)] = term

    def _count_parts(self, name: str, arguments: dict[str, Any], parts: int, place: Place) -> None:
        """The trace has one value for each part."""
        x, *rest = arguments.values()
        how = rest[0] if rest else None
        if isinstance(how, list) or (isinstance(how, Value) and _integer(how.example) is None):  # It lists the parts.
            return
        size = self._size(x, arguments.get("dim", 0))
        form = {
            "unbind": "{0}",
            "split": "max(({0} + {1} - 1) // {1}, 1)",
            "chunk": "({0} + ({0} + {1} - 1) // {1} - 1) // (({0} + {1} - 1) // {1})",
            "tensor_split": "{1}",
        }[name]
        if name == "chunk" and how == parts == 2:
            form = "min({0}, 2)"
        self._require(_joined([size] if name == "unbind" else [size, self._term(how)], form), parts, False, place)

    def _keep(self, choice: Choice) -> None:
        """An axis of size 1 makes a copy needless, and so does a view that leaves nothing out."""
        source, sign = choice.source, "==" if choice.view else "!="
        if choice.swapped:
            pairs = [" and ".join(f"{self._size(source, axis).text} != 1" for axis in pair) for pair in choice.swapped]
            self._found.append(Condition(Formula(" or ".join(pairs)), choice.place, hidden=True))
            return
        texts = [
            f"{self._size(source, axis).text} {sign} 1"
            for axis, size in enumerate(source.example.shape)
            if (size == 1) == choice.view
        ]
        for seam, places in choice.seams:
            before = self._product(source, range(seam)).text
            texts += [f"{before} {sign} {self._product(choice.result, range(place)).text}" for place in places]
        for base, view, axis in choice.cuts:
            tensors = base, view
            axes = [range(x.example.dim()) if axis is None else [axis] for x in tensors]
            whole, part = (self._product(x, each).text for x, each in zip(tensors, axes, strict=True))
            if Formula(text := f"{part} {sign} {whole}").at(self._examples):
                texts.append(text)
        self._found += [Condition(Formula(text), choice.place, hidden=True) for text in texts]

    def _product(self, x: Value, axes: Sequence[int]) -> _Term:
        form = "{}" if len(axes) == 1 else "(" + " * ".join(["{}"] * len(axes) or "1") + ")"
        return _joined([self._size(x, axis) for axis in axes], form)

    def _size(self, x: Value, axis: int) -> _Term:
        name = self._sizes.setdefault((x, axis % x.example.dim()), f"size{len(self._sizes)}")
        self._examples[name] = x.example.shape[axis]
        return _Term(frozenset([name]), name)

    def _term(self, x: Any) -> _Term:
        term, example = (self._terms.get(x, _Term()), x.example) if isinstance(x, Value) else (_Term(), x)
        if isinstance(example, torch.Tensor):
            written = self._written.get(_private.storage_id(example), term)
            term = term if written is term else _joined([term, written])
        number = None if term.sizes or term.data else _integer(example)
        return term if number is None else _Term(text=str(number) if number >= 0 else f"(0 - {-number})")

    def _require(self, term: _Term, value: Any, truth: bool, place: Place) -> None:
        if term.data:
            raise on_data("the data of a tensor", place)
        if not term.sizes:
            return
        text = f"{term.text} == {_integer(value)}"
        if getattr(value, "dtype", None) == torch.bool:
            text = f"{term.text}" if _integer(value) else term.opposite or f"not {term.text}"
        elif truth:
            text = f"{term.text} {'!=' if _integer(value) else '=='} 0"
        if term.text and Formula(text).at(self._examples):
            self._found.append(Condition(Formula(text), place))
        else:  # It stays the same if all that it is computed from does.
            self._found += [Condition(Formula(f"{n} == {self._examples[n]}"), place) for n in sorted(term.sizes)]


def _joined(terms: list[_Term], form: str | None = None) -> _Term:
    texts = [term.text for term in terms]
    text = form.format(*texts) if form and all(texts) else None
    return _Term(frozenset().union(*(term.sizes for term in terms)), text, any(term.data for term in terms))


def _integer(x: Any) -> int | None:
    if isinstance(x, torch.Tensor) and x.dim() == 0 and not x.is_quantized:
        x = x.item()
    return int(x) if isinstance(x, int) else None


def _is_random(op: str) -> bool:
    namespace, _, name = op.partition("::")
    name, _, overload = name.partition(".")
    found = getattr(getattr(getattr(torch.ops, namespace), name, None), overload or "default", None)
    return torch.Tag.nondeterministic_seeded in getattr(found, "tags", ())


def on_data(what: str, place: Place) -> OpdockError:
    """Returns the refusal of a reading that no guard can cover."""
    details = [*place.describe(), "a trace would keep the example's value, and the branch or the loop count it led to"]
    fix = "compute it with tensors, as with torch.where; or use torch.cond or torch.while_loop, and do not trace"
    return OpdockError(Diagnostic(f"cannot trace Python code that reads {what}", details, fix))
