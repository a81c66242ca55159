"""Export of a live module with fixed sizes, beside the older exporter, in CPU time."""

import resource
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

import opdock
from bench.timing import Figures
from oracle.models.builders import build

_OPSET, _TURNS = 18, 3


def measure(names: list[str], folder: Path) -> Figures:
    """Times each architecture in turns. The first turn warms both exporters up, and does not count."""
    with warnings.catch_warnings(action="ignore"):
        return {name: _measure(name, folder / "model.onnx") for name in names}


def _measure(name: str, path: Path) -> dict[str, float]:
    module, inputs, *_ = build(name)
    works = {
        "python": lambda: opdock.export(module, inputs, path, opset=_OPSET),
        "older": lambda: torch.onnx.export(module, inputs, path, opset_version=_OPSET, dynamo=False),
    }
    works["python"]()
    try:
        works["older"]()
    except Exception:  # It lacks operators that some architectures use.
        del works["older"]
    turns = [{key: _cpu_seconds(work) for key, work in works.items()} for _ in range(_TURNS)]
    figures = {key: statistics.median(turn[key] for turn in turns) for key in works}
    print(name, figures, flush=True)
    return figures


def _cpu_seconds(work: Callable[[], object]) -> float:
    """Counts this process and those that it has waited for, which are the program and its plugins."""

    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start = used()
    work()
    return used() - start
