"""How work is timed, and how the figures are held."""

import contextlib
import gc
import io
import logging
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from oracle.binary import opdock
from oracle.daemon import Daemon

# For each model or case, its figures by name. A peer that fails has none.
Figures = dict[str, dict[str, float]]

# Fast work is repeated, at most so often and until it has taken so many seconds.
RUNS, _BUDGET = 7, 0.7
_TURNS = 5


def seconds(work: Callable[[], object], least_runs: int = 1, most_runs: int = RUNS) -> float:
    """Returns the median wall time of `work`, which is run only `least_runs` times if it is slow."""
    times: list[float] = []
    gc.collect()
    while len(times) < least_runs or (len(times) < most_runs and sum(times) < _BUDGET):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turns(works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Times short works in turns, since a slow moment of the machine outlasts all the runs of one."""
    turns = [{name: seconds(work) for name, work in works.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in works}


def time_peer(figures: dict[str, float], name: str, work: Callable[[], object], most_runs: int = RUNS) -> None:
    """Adds the time of another tool, kept quiet, unless it fails."""
    logging.disable(logging.CRITICAL)
    quiet = io.StringIO()
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(quiet),
        contextlib.redirect_stderr(quiet),
        contextlib.suppress(Exception),
    ):
        figures[name] = seconds(work, most_runs=most_runs)


def command(*arguments: object) -> None:
    """Runs `opdock`, which must succeed."""
    subprocess.run([opdock(), *map(str, arguments)], check=True, capture_output=True)


def peak_memory(*arguments: object) -> float:
    """Runs `opdock`, and returns the most memory that it or a plugin had resident, in bytes."""
    # A child starts with its parent's peak on its account, so a bare interpreter stands between.
    script = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
    line = [sys.executable, "-IS", "-c", script, opdock(), *map(str, arguments)]
    return 1024 * float(subprocess.run(line, check=True, capture_output=True).stdout.split()[-1])


def request(daemon: Daemon, job: str, source: Path, output: Path, **options: object) -> None:
    """Has the daemon run a job, which must succeed."""
    if error := daemon.post(job, source, output, **options):
        raise RuntimeError(error)
