"""Runs a converted model against the original. It needs NumPy and ONNX Runtime, and not PyTorch."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from opdock._diagnostics import Diagnostic, OpdockError, VerificationError
from opdock._formula import Formula
from opdock._runtime import allowed_error, open_session

Feeds = Mapping[str, Any]

_RUNS = 3
# The sizes that are tried, for the first axis of an input and for the others. Many models take only the larger ones.
_SIZES = ((2, 5), (1, 1), (3, 8), (1, 32), (2, 64), (1, 96), (1, 224), (2, 256), (1, 512), (1, 4096), (1, 16384))
_MOST_ELEMENTS = 2**24
_GIVE_INPUTS = "pass inputs that it takes, as inputs={name: array}"


def compare_files(
    original: str, converted: str, dims: Mapping[str, int], given: Sequence[Feeds] | None, tolerance: float | None
) -> None:
    """Raises unless both models give the same results on the given inputs, or else on random ones of a few sizes."""
    try:
        before = open_session(original)
    except VerificationError as error:
        raise _unverified(converted, ["ONNX Runtime cannot load the original", *error.diagnostics[0].details]) from None
    after = open_session(converted)
    runs, failures = 0, []
    for feeds in _random_feeds(before, after, dims) if given is None else given:
        where = ", ".join(f"{name} is {list(x.shape)}" for name, x in feeds.items() if hasattr(x, "shape"))
        try:
            wanted = before.run(None, feeds)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            failures.append([f"the original does not run where {where}", *str(error).splitlines()])
            if given is None:
                continue
            raise _unverified(converted, failures[0], _GIVE_INPUTS) from None
        try:
            results = zip(before.get_outputs(), after.run(None, feeds), wanted, strict=True)
            problems = [f"output {port.name}: {p}" for port, *pair in results for p in _problems(pair, tolerance)]
        except Exception as error:
            problems = ["ONNX Runtime cannot run it", *str(error).splitlines()]
        if problems and any(_problems([before.run(None, feeds), wanted], tolerance)):
            raise _unverified(converted, ["two runs of the original differ, so it is random"])
        if problems:
            summary = f"{converted} does not give the original's results" + (f" where {where}" if where else "")
            raise VerificationError(Diagnostic(summary, problems))
        runs += 1
        if given is None and runs == _RUNS:
            return
    if not runs:
        raise _unverified(converted, failures[0] if failures else ["there are no inputs to run it on"], _GIVE_INPUTS)


def _unverified(path: str, details: Sequence[str], fix: str = "") -> OpdockError:
    return OpdockError(Diagnostic(f"cannot verify {path}", details, fix))


def _random_feeds(before: Any, after: Any, fixed: Mapping[str, int]) -> Iterator[Feeds]:
    """Yields inputs of distinct sizes, as far as the converted model leaves them open."""
    rng, ports = np.random.default_rng(0), after.get_inputs()
    seen: set[tuple[tuple[int, ...], ...]] = set()
    guards = [
        Formula(text) for text in before.get_modelmeta().custom_metadata_map.get("opdock.guards", "").splitlines()
    ]
    # The sizes near a guard's numbers are those most likely to meet it.
    near = [
        (n, n) for guard in guards for word in re.findall(r"\b\d+\b", guard.text) for n in (int(word), int(word) + 1)
    ]
    # Different sizes show dims that were mixed up. Some models need equal ones.
    for spread, (first, other) in itertools.product((1, 0), [*_SIZES, *near]):
        point, shapes = dict(fixed), []
        for port in ports:
            shape = []
            for axis, dim in enumerate(port.shape):
                size = first if axis == 0 and len(port.shape) > 1 else other + spread * (other == 5) * len(point)
                shape.append(_size(dim, size, point))
            shapes.append(tuple(shape))
        too_large = any(np.prod(shape, dtype=float) > _MOST_ELEMENTS for shape in shapes) and bool(seen)
        if too_large or tuple(shapes) in seen or any(guard.fails(point) for guard in guards):
            continue
        seen.add(tuple(shapes))
        yield {port.name: _random(rng, port, shape) for port, shape in zip(ports, shapes, strict=True)}


def _size(dim: int | str | None, free: int, point: dict[str, int]) -> int:
    """Returns the size of a declared dim. A name that `point` lacks is added to it."""
    if isinstance(dim, int):
        return dim
    if not dim or not re.search(r"\w", dim) or dim == "None":
        return free
    if dim not in point and (formula := Formula(dim)).at(dict.fromkeys(formula.names, 1)) and re.search("[+*]", dim):
        for name in sorted(formula.names):
            point.setdefault(name, free)
        return max(int(formula.at(point) or 0), 0)
    return point.setdefault(dim, free)


def _random(rng: np.random.Generator, port: Any, shape: tuple[int, ...]) -> Any:
    element = re.fullmatch(r"tensor\((\w+)\)", port.type)
    if element is None:
        raise OpdockError(Diagnostic(f"cannot make an input {port.name} of type {port.type}", fix=_GIVE_INPUTS))
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element[1].upper()))
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    # Token ids, masks and indices all take 0 and 1.
    values = np.asarray(rng.integers(0, 256 if dtype == np.uint8 and len(shape) > 2 else 2, shape))
    return values.astype(str).astype(dtype) if dtype.kind == "O" else values.astype(dtype)


def _problems(pair: Sequence[Any], tolerance: float | None) -> Iterator[str]:
    """Describes how a result differs from the wanted one. They are tensors, or lists and maps of them."""
    got, want = pair
    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, list) and isinstance(got, list):
        if len(got) != len(want):
            yield f"it has {len(got)} items where the original has {len(want)}"
        for items in zip(got, want, strict=False):
            yield from _problems(items, tolerance)
        return
    # The floats in a map are single precision.
    got, want = (np.asarray(x, np.float32 if isinstance(x, float) else None) for x in (got, want))
    if got.shape != want.shape or got.dtype != want.dtype:
        yield f"it is {got.dtype}{list(got.shape)} where the original has {want.dtype}{list(want.shape)}"
    elif want.dtype.kind == "f":
        limit = allowed_error(want.dtype.name, float(np.abs(want[np.isfinite(want)]).max(initial=0)), tolerance)
        got, want = got.astype(np.float64), want.astype(np.float64)
        if (off := ~np.isclose(got, want, rtol=0, atol=limit, equal_nan=True)).any():
            worst = np.abs(got[off] - want[off]).max()
            yield f"{off.sum()} of {off.size} elements differ, by up to {worst:.3g} where {limit:.3g} is allowed"
    elif count := np.count_nonzero(got != want):
        yield f"{count} of {want.size} elements differ"
