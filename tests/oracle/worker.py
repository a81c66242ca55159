"""A child process for work that may crash or hang in native code."""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Crashed(Exception):
    """The child died, or ran out of time."""


class Worker:
    """Calls functions in a child process, which starts on first use and again after a crash."""

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._pool: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Returns or raises what `function` does in the child."""
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pool.submit(_within, self._seconds, function, *arguments).result()
        except BrokenProcessPool:
            self._pool = None
            raise Crashed(f"the process crashed, or took more than {self._seconds} s") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown()


def _within(seconds: int, function: Callable[..., T], *arguments: Any) -> T:
    # With no handler the alarm ends the process, even inside native code.
    signal.alarm(seconds)
    try:
        return function(*arguments)
    finally:
        signal.alarm(0)
