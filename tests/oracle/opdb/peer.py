"""Finds the samples that opdock refuses and PyTorch's default exporter gets right."""

import contextlib
import io
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from oracle.compare import compare
from oracle.opdb.sweep import Result
from oracle.runtime import Session
from oracle.store import load_runs
from oracle.verify import REFUSED
from oracle.worker import Crashed, Worker

_CASE_SECONDS = 120


def lost(results: Iterable[Result]) -> Iterator[Result]:
    """Yields those of the refusals that the other exporter gets right at the same opset."""
    with Worker(_CASE_SECONDS) as worker:
        for result in results:
            with contextlib.suppress(Crashed):
                if result.verdict.kind == REFUSED and worker.call(_is_right, result.case.program, result.opset):
                    yield result


def _is_right(program: Path, opset: int) -> bool:
    import torch

    logging.disable(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory(prefix="opdock-") as folder,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        path = Path(folder) / "model.onnx"
        try:
            torch.onnx.export(torch.export.load(program), f=path, opset_version=opset, verbose=False)
            session = Session(path)
            for run in load_runs(program):
                # It gives no output for an input that is written to.
                got = session.run(run.inputs)
                compare(got, run.outputs[: max(len(got), 1)])
        except Exception:  # The exporter and the runtime fail in many ways.
            return False
    return True
