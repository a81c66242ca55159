"""Parameters that tests share, and the marks that leave some to `make conformance`."""

from collections.abc import Container, Iterable
from typing import Any

import pytest


def slow(*values: Any) -> Any:
    """Returns one set of parameters that only the conformance run tries."""
    return pytest.param(*values, marks=pytest.mark.conformance)


def slow_except(quick: Container[Any], values: Iterable[Any]) -> list[Any]:
    """Returns the values of one parameter, of which the quick run tries only those in `quick`."""
    return [value if value in quick else slow(value) for value in values]


# Runs a test of the client with torch.export and with a trace.
BOTH = pytest.mark.parametrize("dynamo", [True, False])
