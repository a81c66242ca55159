"""Captures the samples of one op_db operator."""

import itertools
import json
import logging
import random
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

from oracle.capture import Function, export_program, record, targets
from oracle.compare import compare
from oracle.opdb.cases import Suite
from oracle.opdb.resize import Inputs, resized
from oracle.opdb.ties import Ties
from oracle.store import Run, save_runs

# Uninitialised, sparse, or for GPUs only. Random and complex samples are recognised by running them.
_LEFT_OUT = re.compile(r"empty|^resize_|sparse|^jiterator|triton")
OPERATORS = {op.full_name: op for op in database.op_db if not _LEFT_OUT.search(op.full_name)}

# New random elements would break the order that these need of an input.
_NEED_SORTED_INPUT = {"searchsorted", "bucketize", "histogram", "histogramdd"}
# These trust their indices, and read out of bounds when another input shrinks.
_UNCHECKED = {"_segment_reduce", "_unsafe_masked_index", "_unsafe_masked_index_put_accumulate"}
_TIES_OPEN = {"sort", "argsort", "topk", "max", "min", "median", "nanmedian", "mode", "kthvalue"}

# A suite with a limit takes a sample from each stretch of the list, and gives a stretch this many tries.
_TRIES = 4


class _LeftOut(Exception):
    """The sample is outside the sweep."""


def capture_operator(name: str, suite: Suite, folder: Path) -> None:
    """Writes an operator's cases into `folder`, with an index that also says why a sample was left out."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    # This wrapper restores the generator's state, which would hide that a sample is random.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    op, dtype = OPERATORS[name], getattr(torch, suite.dtype)
    samples = list(op.sample_inputs("cpu", dtype)) if dtype in op.supported_dtypes("cpu") else []
    cases, left_out = [], {}
    for stretch in _stretches(len(samples), suite.limit, random.Random(f"{name} {suite}")):
        for index in stretch:
            try:
                cases.append(_capture_sample(op, samples[index], suite, folder / f"{index}.pt2"))
                break
            except Exception as error:  # PyTorch fails in many ways, and none of them is opdock's to answer for.
                left_out[index] = f"{type(error).__name__}: {str(error)[:200]}"
                (folder / f"{index}.pt2").unlink(missing_ok=True)
    (folder / "index.json").write_text(json.dumps({"cases": cases, "left_out": left_out}))


def _stretches(count: int, limit: int | None, rng: random.Random) -> Iterator[list[int]]:
    parts = min(count, limit or count)
    for part in range(parts):
        stretch = range(part * count // parts, (part + 1) * count // parts)
        yield rng.sample(stretch, min(len(stretch), _TRIES))


def _capture_sample(op: Any, sample: Any, suite: Suite, path: Path) -> dict[str, Any]:
    function, inputs = _as_function(op, sample, suite)
    _screen(function, inputs, suite)
    dynamic = None
    if suite.dynamic:
        if not any(size > 1 for tensor in inputs for size in tensor.shape):
            raise _LeftOut("no dim can be dynamic")
        dynamic = (tuple(dict.fromkeys(range(tensor.dim()), Dim.AUTO) for tensor in inputs),)
    program = export_program(Function(function), inputs, dynamic)
    ties = _ties(op.name, program)
    if suite.decompose:
        program = program.run_decompositions()
    replay = program.module()

    def faithful_run(inputs: Inputs) -> Run:
        # Replaying checks the guards, and that the capture still computes what eager PyTorch does.
        replayed, run = record(replay, inputs, program), record(function, inputs, program)
        compare([torch.tensor(v).numpy() if isinstance(v, float) else v for v in replayed.outputs], run.outputs)
        return run

    runs = [faithful_run(inputs)]
    if suite.dynamic and op.name not in _UNCHECKED:
        for grow in (False,) if op.name in _NEED_SORTED_INPUT else (True, False):
            runs += itertools.islice(_successes(faithful_run, resized(program, inputs, grow)), 1)
    torch.export.save(program, path)
    save_runs(path, runs)
    return {"file": path.name, "arguments": _describe(sample), "targets": targets(program), "ties": ties}


def _successes(run: Callable[[Inputs], Run], candidates: Iterator[Inputs]) -> Iterator[Run]:
    for inputs in candidates:
        try:
            yield run(inputs)
        except Exception:  # The guards or the operator reject these sizes.
            continue


def _as_function(op: Any, sample: Any, suite: Suite) -> tuple[Callable[..., Any], Inputs]:
    """Makes the sample's tensors the inputs of a function, and its other arguments constants."""
    leaves, spec = pytree.tree_flatten(
        (sample.input, sample.args, sample.kwargs), is_leaf=lambda value: isinstance(value, torch.Size)
    )

    def function(*x: torch.Tensor) -> Any:
        tensors = iter(x)
        first, args, kwargs = pytree.tree_unflatten([next(tensors) if torch.is_tensor(v) else v for v in leaves], spec)
        return op.op(first, *args, **kwargs)

    _require_in_suite(leaves, suite)
    return function, tuple(
        v.detach().clone(memory_format=torch.contiguous_format) for v in leaves if torch.is_tensor(v)
    )


def _screen(function: Callable[..., Any], inputs: Inputs, suite: Suite) -> None:
    """Raises unless the call works, has a result that the suite takes, and draws no random numbers."""
    state = torch.get_rng_state()
    results = [v for v in pytree.tree_leaves(function(*(t.clone() for t in inputs))) if v is not None]
    if not torch.equal(state, torch.get_rng_state()):
        raise _LeftOut("random")
    if not results:
        raise _LeftOut("no result")
    _require_in_suite(results, suite)


def _require_in_suite(values: list[Any], suite: Suite) -> None:
    for value in values:
        if torch.is_tensor(value) and value.layout != torch.strided:
            raise _LeftOut("sparse")
        is_complex = value.is_complex() if torch.is_tensor(value) else isinstance(value, complex)
        if is_complex and not getattr(torch, suite.dtype).is_complex:
            raise _LeftOut("complex")


def _ties(name: str, program: ExportedProgram) -> Ties | None:
    if name not in _TIES_OPEN:
        return None
    for node in program.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.name == f"aten::{name}":
            schema = node.target._schema.arguments
            given = dict(zip((a.name for a in schema), node.args, strict=False)) | node.kwargs
            arguments = {a.name: a.default_value for a in schema} | given
            if "dim" in arguments and not arguments.get("stable"):
                return Ties(arguments["dim"], arguments.get("sorted", True))
    return None


def _describe(sample: Any) -> str:
    def show(value: Any) -> str:
        if torch.is_tensor(value):
            return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}".replace(" ", "")
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(show, value))}]"
        return " ".join(repr(value).split())

    positional = [show(value) for value in (sample.input, *sample.args)]
    return ", ".join(positional + [f"{key}={show(value)}" for key, value in sample.kwargs.items()])
