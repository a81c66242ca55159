"""Leaves some of a test's parameters to `make conformance`."""

from collections.abc import Container, Iterable
from typing import Any

import pytest


def slow(*values: Any) -> Any:
    """Returns one set of parameters that only the conformance run tries."""
    return pytest.param(*values, marks=pytest.mark.conformance)


def slow_except(quick: Container[Any], values: Iterable[Any]) -> list[Any]:
    """Returns the values of one parameter, of which the quick run tries only those in `quick`."""
    return [value if value in quick else slow(value) for value in values]
