"""Exports a captured program, and holds the result against its recorded runs."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from oracle.binary import Invalid, Refused, export
from oracle.compare import Wrong, compare
from oracle.dims import DimReport, check_dims
from oracle.runtime import Session, WouldNotRun, validate
from oracle.store import Run, load_runs
from oracle.worker import Crashed, Worker

Comparison = Callable[[Sequence[np.ndarray], Run], None]

RIGHT, REFUSED = "right", "refused"
_FAILURES = {Refused: REFUSED, Wrong: "wrong", Invalid: "invalid", WouldNotRun: "would-not-run"}
KINDS = (RIGHT, *_FAILURES.values())


class Verified(NamedTuple):
    """A model that is right, without its external data, and how its dims fared."""

    model: onnx.ModelProto
    dims: DimReport


class Verdict(NamedTuple):
    """One of KINDS, and the cause of a failure or a summary of a success."""

    kind: str
    detail: str


def same_outputs(got: Sequence[np.ndarray], run: Run) -> None:
    """The usual Comparison: each output within the tolerance of its element type."""
    compare(got, run.outputs)


def verify(
    program: Path, opset: int, flags: Sequence[str] = (), comparison: Comparison = same_outputs, dims: bool = True
) -> Verified:
    """Exports, validates and runs a program. Raises Refused, Invalid, WouldNotRun or Wrong."""
    runs = load_runs(program)
    with tempfile.TemporaryDirectory(prefix="opdock-") as folder:
        path = Path(folder) / "model.onnx"
        export(program, path, opset, flags)
        model = validate(path, opset)
        session = Session(path)
        for run in runs:
            try:
                comparison(session.run(run.inputs), run)
            except Wrong as error:
                raise Wrong(f"on {[list(tensor.shape) for tensor in run.inputs]}: {error}") from None
        report = check_dims(path, [run.inputs for run in runs]) if dims else DimReport()
    if report.wrong:
        raise Wrong("written dims: " + "\n".join(report.wrong[:5]))
    return Verified(model, report)


def judge(
    worker: Worker, program: Path, opset: int, flags: Sequence[str], comparison: Comparison, dims: bool
) -> Verdict:
    """Does what `verify` does, in `worker`, and returns the outcome. A crash is an outcome too."""
    try:
        return worker.call(_verdict, program, opset, flags, comparison, dims)
    except Crashed as error:
        return Verdict(_FAILURES[WouldNotRun], str(error))


def _verdict(program: Path, opset: int, flags: Sequence[str], comparison: Comparison, dims: bool) -> Verdict:
    try:
        model, report = verify(program, opset, flags, comparison, dims)
    except (Refused, Wrong, Invalid, WouldNotRun) as error:
        return Verdict(_FAILURES[type(error)], str(error))
    return Verdict(RIGHT, f"{len(model.graph.node)} nodes" + (f"; tensors: {report}" if dims else ""))
