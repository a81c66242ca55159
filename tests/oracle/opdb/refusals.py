"""The committed list of expected refusals: how many of an operator's cases are refused, by suite and opset."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from oracle.opdb.cases import SUITES
from oracle.opdb.sweep import Result
from oracle.verify import REFUSED

LIST = Path(__file__).with_name("refusals.csv")

# An operator, an opset and a suite.
Cell = tuple[str, int, str]


def differences(results: Sequence[Result]) -> list[str]:
    """Describes each count of refusals that differs from the list's, in either direction."""
    expected = _read()
    return [
        f"{operator} in {suite}@{opset}: {count} refused, and {LIST.name} expects {expected[operator, opset, suite]}"
        for (operator, opset, suite), count in _count(results).items()
        if count != expected[operator, opset, suite]
    ]


def record(results: Sequence[Result]) -> None:
    """Rewrites the counts that the results cover, and keeps the others."""
    counts = Counter({**_read(), **_count(results)})
    with LIST.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["operator", "opset", *SUITES])
        for operator, opset in sorted({cell[:2] for cell in +counts}):
            table.writerow([operator, opset, *(counts[operator, opset, suite] for suite in SUITES)])


def _count(results: Sequence[Result]) -> Counter[Cell]:
    counts: Counter[Cell] = Counter()
    for case, opset, verdict in results:
        counts[case.operator, opset, case.suite] += verdict.kind == REFUSED
    return counts


def _read() -> Counter[Cell]:
    with LIST.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return Counter({(row["operator"], int(row["opset"]), suite): int(row[suite]) for row in rows for suite in SUITES})
