"""PyTorch's own operator samples: each is right or clearly refused, and most are right."""

import random
import re

import pytest

from oracle.opdb.cases import SUITES
from oracle.opdb.sweep import operators, select, summary, sweep
from oracle.verify import REFUSED, RIGHT

LEAST_RIGHT = {11: 0.70, 18: 0.80}
EVERYDAY = r"cumprod|cummax|median|searchsorted|masked_select|.*adaptive_.*pool.d|cdist|bincount|index_reduce\..*"


def share_right(suites, names, opset):
    results = list(sweep(select(suites, names), [opset]))
    print(summary(results))
    assert_none([result for result in results if result.failed])
    return sum(result.verdict.kind == RIGHT for result in results) / len(results)


def assert_none(results):
    assert not results, "\n".join(f"{result}: {result.verdict.detail}" for result in results)


@pytest.mark.parametrize("opset", LEAST_RIGHT)
def test_a_few_operators_of_each_suite(opset):
    names = random.Random(0).sample(operators(), 12)
    # So few cases cannot be held to the whole sweep's share, but refusing them all must not pass.
    assert share_right([suite for suite in SUITES if suite != "all"], names, opset) >= 0.5


@pytest.mark.conformance
@pytest.mark.parametrize("opset", LEAST_RIGHT)
def test_three_samples_of_every_operator(opset):
    assert share_right(["core"], operators(), opset) >= LEAST_RIGHT[opset]


@pytest.mark.conformance
@pytest.mark.parametrize("opset", LEAST_RIGHT)
@pytest.mark.parametrize("suite", [suite for suite in SUITES if suite != "core"])
def test_no_sample_is_wrong(suite, opset):
    assert share_right([suite], operators(), opset) >= 0.5


@pytest.mark.conformance
def test_everyday_operators_are_not_refused():
    names = [name for name in operators() if re.fullmatch(EVERYDAY, name)]
    results = list(sweep(select(["core", "int64"], names), [18]))
    assert {result.case.operator for result in results} == set(names)
    assert_none([result for result in results if result.verdict.kind == REFUSED])
