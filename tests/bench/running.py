"""The CPU time of an exported model in ONNX Runtime, beside that of the default exporter's file."""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort

from bench.timing import Figures, command
from oracle.foreign import feeds_of, foreign_model
from oracle.models.captures import captured
from oracle.store import load_runs

OPSETS = (18, 23)
# A turn lasts at least so many seconds, and a pair of sessions gets so many turns.
_TURN, _TURNS = 0.004, 15


def measure(names: list[str], folder: Path) -> Figures:
    """Times each model at each opset. A row lacks "default" if that exporter fails, or its file does not run."""
    figures: Figures = {}
    for name in names:
        for opset in OPSETS:
            command("export", captured(name), "-o", folder / "model.onnx", "--opset", opset)
            figures[f"{name}-{opset}"] = row = _compare(name, opset, folder / "model.onnx")
            print(name, opset, row, flush=True)
    return figures


def _compare(name: str, opset: int, ours: Path) -> dict[str, float]:
    models = {"opdock": (ours, load_runs(captured(name))[0].inputs)}
    try:
        theirs = foreign_model(f"{name}-dynamo{opset}")
        _runner(theirs, feeds_of(theirs)[0])
        models["default"] = theirs, feeds_of(theirs)[0]
    except Exception as error:  # Neither the exporter's errors nor ONNX Runtime's share a narrower base.
        print(f"{name}: {str(error)[:200]}", file=sys.stderr)
    times: dict[str, list[float]] = {who: [] for who in models}
    # Where the weights land in memory moves the time, so each is loaded first once.
    for order in (list(models), list(models)[::-1]):
        runners = {who: _runner(*models[who]) for who in order}
        runs = 1 + int(_TURN / _cpu_seconds(runners["opdock"], 1))
        for _ in range(_TURNS):
            for who, run in runners.items():
                times[who].append(_cpu_seconds(run, runs))
    row = {"opdock": statistics.median(times["opdock"])}
    if "default" in times:  # Neighbouring turns share the machine's state, so their ratio is steadier than either time.
        row["default"] = row["opdock"] * float(np.median(np.divide(times["default"], times["opdock"])))
    return row


def _runner(path: Path, inputs: list[np.ndarray]) -> Callable[[], object]:
    """Loads a model as a user would, with ONNX Runtime's graph optimisation, on one thread."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feeds = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    run = functools.partial(session.run, None, feeds)
    run()
    run()
    return run


def _cpu_seconds(run: Callable[[], object], runs: int) -> float:
    start = time.thread_time()
    for _ in range(runs):
        run()
    return (time.thread_time() - start) / runs
