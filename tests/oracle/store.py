"""Captured programs on disk, in a form that loads without importing torch."""

import fcntl
import functools
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the names of bfloat16 and the float8 types)
import numpy as np

# A Python float that a program returns has no element type of its own, so it stays a float.
Output = np.ndarray | float


@dataclass(frozen=True)
class Run:
    """The inputs of an exported model, and the outputs that eager PyTorch gave for them."""

    inputs: list[np.ndarray]
    outputs: list[Output]


@functools.cache
def cache_root() -> Path:
    """Returns the folder that holds the captures of the installed PyTorch."""
    root = os.environ.get("OPDOCK_TEST_CACHE") or Path.home() / ".cache" / "opdock-tests"
    return Path(root) / f"torch-{version('torch')}"


def fill(entry: Path, write: Callable[[Path], None]) -> None:
    """Has `write` fill the folder `entry`, unless it exists. A folder that exists is complete."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with open(entry.with_name(f".{entry.name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if entry.exists():
            return
        draft = entry.with_name(f".{entry.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        write(draft)
        draft.rename(entry)


def save_runs(program: Path, runs: list[Run]) -> None:
    """Writes `runs` beside the .pt2 file `program`: a line of JSON, then the tensors' bytes."""
    data = bytearray()

    def describe(value: Output) -> object:
        if isinstance(value, float):
            return value
        start = len(data)
        data.extend(value.tobytes())
        return [value.dtype.name, value.shape, start, len(data)]

    header = [[[describe(v) for v in side] for side in (run.inputs, run.outputs)] for run in runs]
    program.with_suffix(".runs").write_bytes(json.dumps(header).encode() + b"\n" + data)


def load_runs(program: Path) -> list[Run]:
    """Reads what `save_runs` wrote for `program`."""
    header, data = program.with_suffix(".runs").read_bytes().split(b"\n", 1)

    def tensor(dtype: str, shape: list[int], start: int, end: int) -> np.ndarray:
        return np.frombuffer(data[start:end], dtype).reshape(shape).copy()

    return [
        Run([tensor(*v) for v in inputs], [v if isinstance(v, float) else tensor(*v) for v in outputs])
        for inputs, outputs in json.loads(header)
    ]
