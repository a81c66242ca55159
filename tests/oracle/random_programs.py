"""Seeded random programs of views, writes, broadcasting and sizes used as numbers, and their runs at many sizes."""

import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from oracle.capture import Function, to_numpy
from oracle.compare import Wrong, compare
from oracle.runtime import Session, WouldNotRun

Shapes = Sequence[tuple[int, ...]]

# t and u are earlier tensors, a and b axes of t, and k and j small numbers.
_VIEWS = (
    "{t}.transpose({a}, {b})",
    "{t}.mT",
    "{t}.select({a}, -1)",
    "{t}.select({a}, 0)",
    "{t}.narrow({a}, 0, {j})",
    "{t}[{lead}:{k}]",
    "{t}[{lead}{j}:]",
    "{t}[{lead}-{k}:]",
    "{t}[{lead}:-{j}]",
    "{t}[{lead}::2]",
    "{t}.unsqueeze({a})",
    "{t}.squeeze({a})",
    "{t}.squeeze()",
    "{t}.flatten({a})",
    "{t}.reshape(-1, {t}.shape[{a}])",
    "{t}.contiguous()",
    "{t}.transpose({a}, {b}).contiguous()",
    "{t}.transpose({a}, {b}).flatten()",
    "{t}.chunk(2, {a})[-1]",
    "{t}.split({k}, {a})[-1]",
    "{t}.unbind({a})[-1]",
    "{t}.unfold({a}, 2, {j})",
    "{t}.diagonal(0, {a}, {b})",
)
_WRITES = (
    "{t}.add_({k})",
    "{t}.neg_()",
    "{t}.mul_({t}.shape[{a}])",
    "{t}.sub_({u}.mean())",
    "{t}.add_({u}.clone())",
    "{t}.copy_({t}.flip({a}))",
    "{t}.select({a}, 0).fill_({k})",
)
_ARITHMETIC = (
    "{t} * 2",
    "{t} + {u}",
    "{t} - {t}.mean({a}, keepdim=True)",
    "{t}.unsqueeze({a}) * {t}.unsqueeze({b})",
    "{t}.softmax({a})",
    "{t}.cumsum({a})",
    "{t}.mean({a})",
    "{t}.roll({j}, {a})",
    "{t} @ {t}.mT",
    "torch.cat([{t}, {t}.flip({a})], {a})",
    "torch.cat([part.softmax({a}) for part in {t}.split({k}, {a})], {a})",
    "torch.nn.functional.pad({t}, (0, -{t}.shape[-1] % {k}))",
)
_SIZES = (
    "{t} / {t}.shape[{a}]",
    "{t} + {u}.numel()",
    "{t}[{lead}:{t}.shape[{a}] // 2]",
    "{t}[{lead}:{u}.shape[0]]",
    "{t}[{lead}:int({t}.shape[{a}] * 0.7)]",
    "{t} + torch.arange({t}.shape[-1])",
    "{t}.expand({u}.shape[0], *{t}.shape)",
    "{t} + 1 if {t}.shape[{a}] > {k} + 1 else {t} - 1",
    "{t} + 1 if {t}.shape[{a}] % 2 else {t} - 1",
    "{t} + 1 if {t}.shape[{a}] < {u}.shape[0] else {t} - 1",
)
_MAX_ELEMENTS = 5000


class Program(NamedTuple):
    """A function of two tensors, with its source and the shapes of its example."""

    source: str
    module: torch.nn.Module
    example: Shapes


def generate(seed: int, steps: int = 7) -> Program:
    """Returns a program that runs on its example. Every axis of its inputs is meant to be dynamic."""
    rng = random.Random(seed)
    sizes = rng.sample(range(2, 11), 4)
    example = [tuple(sizes[: rng.randint(2, 3)]), (sizes[3], rng.choice(sizes[1:]))]
    lines = ["t0 = x * 1", "t1 = y * 1"]
    tensors = _tensors(lines, example)
    while len(lines) < 2 + steps:
        t, u = (rng.randrange(max(len(lines) - recent, 0), len(lines)) for recent in (3, steps))
        a, b = (rng.randrange(max(tensors[t].dim(), 1)) for _ in range(2))
        step = rng.choice(rng.choice((_VIEWS, _VIEWS, _WRITES, _ARITHMETIC, _SIZES)))
        text = step.format(t=f"t{t}", u=f"t{u}", a=a, b=b, lead=":, " * a, k=rng.randint(2, 6), j=rng.randint(1, 2))
        try:
            longer = _tensors([*lines, f"t{len(lines)} = {text}"], example)
        except (RuntimeError, IndexError):
            continue
        if 0 < longer[-1].numel() <= _MAX_ELEMENTS:
            lines, tensors = [*lines, f"t{len(lines)} = {text}"], longer
    source = _source(lines, sorted({len(lines) - 1, *rng.sample(range(len(lines)), 3)}))
    return Program(source, Function(_compiled(source)), example)


def _source(lines: Sequence[str], results: Sequence[int]) -> str:
    return "\n    ".join(["def program(x, y):", *lines, f"return {', '.join(f't{i}' for i in results)},"])


def _compiled(source: str) -> Callable[..., Any]:
    scope: dict[str, Any] = {"torch": torch}
    exec(source, scope)
    return scope["program"]


def _tensors(lines: Sequence[str], shapes: Shapes) -> Sequence[torch.Tensor]:
    with warnings.catch_warnings(action="ignore"):
        return _compiled(_source(lines, range(len(lines))))(*inputs(shapes))


def inputs(shapes: Shapes) -> tuple[torch.Tensor, ...]:
    """Returns tensors of these shapes, the same on every call."""
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator) for shape in shapes)


def other_shapes(program: Program, declared: Sequence[Sequence[int | str]], seed: int) -> Iterator[Shapes]:
    """Yields the example, each dim at 1, and sizes near and far. Axes that the model gives one name stay equal."""
    rng = random.Random(seed)
    axes = zip(declared, program.example, strict=True)
    example = {dim: size for dims, shape in axes for dim, size in zip(dims, shape, strict=True)}
    names = [dim for dim in example if isinstance(dim, str)]
    changes = [{}, *({name: 1} for name in names), *({name: example[name] + rng.choice((-1, 1, 2))} for name in names)]
    changes += [{name: rng.randint(1, 14) for name in names if rng.random() < 0.6} for _ in range(8)]
    for change in changes:
        yield [tuple((example | change)[dim] for dim in dims) for dims in declared]


def results(function: Callable[..., Any], shapes: Shapes) -> list[np.ndarray] | None:
    """Returns what a function gives, or None if it fails at these shapes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return [to_numpy(tensor) for tensor in function(*inputs(shapes))]
    except Exception:  # A loaded program reports a broken guard in many ways.
        return None


def agree(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> bool:
    """Reports whether outputs are right. They may keep axes of 1 that PyTorch squeezes."""
    try:
        pairs = list(zip(got, want, strict=True))
        compare(
            [g.reshape(w.shape) if g.ndim > w.ndim and g.squeeze().shape == w.squeeze().shape else g for g, w in pairs],
            want,
        )
    except Wrong:
        return False
    return True


def judge(
    program: Program, model: Path, unchecked: Path, seed: int, saved: Sequence[Callable[..., Any]] = ()
) -> Counter[str]:
    """Runs a model at many sizes, and counts the outcomes. Raises Wrong for a run that is silently wrong.

    `unchecked` is the same model without its checks. Runs on which one of `saved` gives other results than the
    module are left out, since the file does not hold what the module does there.
    """
    checked, outcomes = Session(model), Counter[str]()
    for shapes in other_shapes(program, checked.input_dims, seed):
        if (want := results(program.module, shapes)) is None:
            continue
        if any((got := results(loaded, shapes)) is not None and not agree(got, want) for loaded in saved):
            outcomes["left out"] += 1
        elif (got := _run(checked, shapes)) is None:
            assert list(shapes) != list(program.example), f"it fails on its example:\n{program.source}"
            without = _run(Session(unchecked), shapes)
            kind = (
                "failed before" if without is None else "would be right" if agree(without, want) else "would be wrong"
            )
            outcomes[f"fails, {kind}"] += 1
        elif agree(got, want):
            outcomes["right"] += 1
        elif is_ill_conditioned(program.module, shapes):
            outcomes["lost in rounding"] += 1
        else:
            raise Wrong(f"captured at {program.example}, silently wrong at {shapes}:\n{program.source}")
    return outcomes


def is_ill_conditioned(function: Callable[..., Any], shapes: Shapes) -> bool:
    """Reports whether rounding alone moves PyTorch's own results by more than the tolerance.

    They are computed again in float64, and with each sum one step up or down, as another order of its terms may give.
    """

    def in_float64(*given: torch.Tensor) -> list[torch.Tensor]:
        return [y.float() if y.is_floating_point() else y for y in function(*(x.double() for x in given))]

    others = [results(in_float64, shapes)]
    for direction in (-torch.inf, torch.inf):
        with _NudgedSums(direction):
            others.append(results(function, shapes))
    return not all(agree(results(function, shapes), other) for other in others)


class _NudgedSums(torch.overrides.TorchFunctionMode):
    def __init__(self, direction: float) -> None:
        super().__init__()
        self._direction = direction

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.__name__ in ("mean", "cumsum", "matmul"):
            return result.nextafter(result.new_tensor(self._direction))
        return result


def _run(session: Session, shapes: Shapes) -> list[np.ndarray] | None:
    try:
        return session.run([tensor.numpy() for tensor in inputs(shapes)])
    except WouldNotRun:
        return None
