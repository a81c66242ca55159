"""Whole architectures, against eager PyTorch."""

import pytest

from oracle.marks import slow
from oracle.models.captures import captured
from oracle.models.catalog import FURTHER, NAMED, PRETRAINED
from oracle.models.comparison import same_model_outputs
from oracle.verify import verify

NEWEST_OPSET_THAT_RUNS = 28


def check(name, opset, static=False):
    verify(captured(name, static), opset, comparison=same_model_outputs)


@pytest.mark.parametrize("opset", [11, 18, NEWEST_OPSET_THAT_RUNS, slow(13), slow(17), slow(21)])
@pytest.mark.parametrize("name", NAMED)
def test_dynamic_shapes(name, opset):
    check(name, opset)


@pytest.mark.parametrize("opset", [9, slow(10), slow(12)])
@pytest.mark.parametrize("name", NAMED)
def test_static_shapes(name, opset):
    check(name, opset, static=True)


@pytest.mark.conformance
@pytest.mark.parametrize("opset", [11, 13, 17, 18, 21, NEWEST_OPSET_THAT_RUNS])
@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained(name, opset):
    check(name, opset)


@pytest.mark.conformance
@pytest.mark.parametrize("opset", [9, 10, 12])
@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_with_static_shapes(name, opset):
    check(name, opset, static=True)


@pytest.mark.conformance
@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", FURTHER)
def test_further(name, opset):
    check(name, opset)
