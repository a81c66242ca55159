"""Judges the cases of chosen suites and operators."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from oracle.opdb import cases
from oracle.opdb.cases import Case
from oracle.opdb.ties import compare_with_ties
from oracle.verify import KINDS, REFUSED, RIGHT, Verdict, judge, same_outputs
from oracle.worker import Worker

_CAPTURE_SECONDS = 1800
_CASE_SECONDS = 120


class Result(NamedTuple):
    """What became of one case at one opset."""

    case: Case
    opset: int
    verdict: Verdict

    @property
    def failed(self) -> bool:
        """Tells whether the case is neither right nor clearly refused."""
        return self.verdict.kind not in (RIGHT, REFUSED)

    def __str__(self) -> str:
        case = self.case
        return f"{self.verdict.kind} {case.suite}@{self.opset} {case.operator}({case.arguments}) {case.program}"


def operators() -> list[str]:
    """Lists the operators that the sweep covers."""
    with Worker(_CAPTURE_SECONDS) as worker:
        return cases.operators(worker)


def select(suites: Sequence[str], names: Sequence[str], aten: str = "", cached_only: bool = False) -> Iterator[Case]:
    """Yields the cases of the named operators; with `aten`, only those that call a target matching that regex."""
    with Worker(_CAPTURE_SECONDS) as worker:
        for suite in suites:
            for name in names:
                if cached_only and not cases.is_cached(suite, name):
                    continue
                for case in cases.load(suite, name, worker):
                    if not aten or any(re.search(aten, target) for target in case.targets):
                        yield case


def sweep(
    selected: Iterable[Case], opsets: Sequence[int], flags: Sequence[str] = (), dims: bool = True
) -> Iterator[Result]:
    """Exports, validates and runs each case at each opset."""
    with Worker(_CASE_SECONDS) as worker:
        for case in selected:
            comparison = functools.partial(compare_with_ties, ties=case.ties) if case.ties else same_outputs
            for opset in opsets:
                yield Result(case, opset, judge(worker, case.program, opset, flags, comparison, dims))


def summary(results: Sequence[Result]) -> str:
    """Lists the refusals by operator, then counts the verdicts of each suite and opset."""
    refusals: dict[int, Counter[str]] = {}
    counts: dict[tuple[str, int], Counter[str]] = {}
    for case, opset, verdict in results:
        counts.setdefault((case.suite, opset), Counter())[verdict.kind] += 1
        if verdict.kind == REFUSED:
            named = set(re.findall(r"cannot export (\S+::[\w.]*\w)", verdict.detail))
            refusals.setdefault(opset, Counter()).update(named or [f"({case.operator})"])
    lines = [
        f"refused at opset {opset}: " + ", ".join(f"{name} {count}" for name, count in refused.most_common())
        for opset, refused in refusals.items()
    ]
    for (suite, opset), count in counts.items():
        kinds = ", ".join(f"{count[kind]} {kind}" for kind in KINDS)
        lines.append(f"{suite}@{opset}: {kinds} ({count[RIGHT] / count.total():.1%} of {count.total()} right)")
    return "\n".join(lines)
