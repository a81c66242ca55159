"""The suites, and their cached cases. One cache entry holds one operator's cases in one suite."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from oracle.opdb.ties import Ties
from oracle.store import cache_root, fill
from oracle.worker import Worker

# Raise this when a change to the sampling or to the recording changes what is captured.
_REVISION = 1


class Suite(NamedTuple):
    """Which samples of an operator are captured, and how. A `limit` of None takes them all."""

    dtype: str = "float32"
    limit: int | None = 3
    dynamic: bool = False
    decompose: bool = False


SUITES = {
    "core": Suite(),
    "dynamic": Suite(dynamic=True),
    "int64": Suite("int64"),
    "bool": Suite("bool"),
    "float16": Suite("float16"),
    "complex64": Suite("complex64"),
    "decomposed": Suite(decompose=True),
    "all": Suite(limit=None),
}


@dataclass(frozen=True)
class Case:
    """One captured sample."""

    suite: str
    operator: str
    program: Path
    arguments: str
    targets: list[str]
    ties: Ties | None


def operators(worker: Worker) -> list[str]:
    """Lists the operators of op_db that the sweep covers."""
    entry = _root() / "operators"
    if not entry.exists():
        worker.call(_list_operators, entry)
    return (entry / "names.txt").read_text().split()


def is_cached(suite: str, operator: str) -> bool:
    """Tells whether `load` can answer without capturing."""
    return (_root() / suite / operator).exists()


def load(suite: str, operator: str, worker: Worker) -> list[Case]:
    """Returns an operator's cases, which `worker` captures first if the cache lacks them."""
    entry = _root() / suite / operator
    if not entry.exists():
        worker.call(_capture, suite, operator, entry)
    return [
        Case(suite, operator, entry / c["file"], c["arguments"], c["targets"], c["ties"] and Ties(*c["ties"]))
        for c in json.loads((entry / "index.json").read_text())["cases"]
    ]


def _root() -> Path:
    return cache_root() / f"opdb-{_REVISION}"


def _list_operators(entry: Path) -> None:
    from oracle.opdb.samples import OPERATORS

    fill(entry, lambda folder: (folder / "names.txt").write_text("\n".join(OPERATORS)))


def _capture(suite: str, operator: str, entry: Path) -> None:
    from oracle.opdb.samples import capture_operator

    fill(entry, lambda folder: capture_operator(operator, SUITES[suite], folder))
