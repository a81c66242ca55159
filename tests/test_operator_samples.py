"""PyTorch's own operator samples: each is right, or is refused as the committed list expects."""

import random

import pytest

from oracle.opdb import refusals
from oracle.opdb.cases import SUITES
from oracle.opdb.sweep import operators, select, summary, sweep

OPSETS = [11, 18]


def check(suites, names, opset, flags=()):
    results = list(sweep(select(suites, names), [opset], flags))
    print(summary(results))
    assert results
    assert not [f"{result}: {result.verdict.detail}" for result in results if result.failed]
    assert not refusals.differences(results), "if that is intended, run python -m oracle.opdb with --record"


@pytest.mark.parametrize("opset", OPSETS)
def test_a_few_operators_of_each_suite(opset):
    check([suite for suite in SUITES if suite != "all"], random.Random(0).sample(operators(), 12), opset)


@pytest.mark.conformance
@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize("suite", SUITES)
def test_every_operator(suite, opset, daemon):
    check([suite], operators(), opset, ["--socket", daemon.socket])
