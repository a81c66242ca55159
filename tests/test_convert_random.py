"""Seeded random graphs, converted with and without fixed dims, and run at small and empty sizes."""

import random

import onnx
import pytest

from oracle.binary import Refused
from oracle.conversion import compare_nested, convert, random_inputs
from oracle.daemon import Daemon
from oracle.random_graphs import RandomGraph
from oracle.random_layers import RandomLayers
from oracle.runtime import Session, WouldNotRun

SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 10]
# In these, an empty result of Reshape gets other dims. The first has both 0 and -1 under `allowzero`, which ONNX
# forbids. In the second, one computed element is 0 at some sizes and -1 at others.
DIFFERING = {RandomGraph: [402, 852], RandomLayers: []}


def runs(model, path, seed):
    """Yields the sizes at which the original runs, each with its inputs and results."""
    rng = random.Random(seed)
    names = sorted({dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim} - {""})
    try:
        session = Session(path)
    except WouldNotRun:
        return
    for _ in range(8):
        sizes = {name: rng.choice(SIZES) for name in names}
        inputs = random_inputs(model, sizes, seed)
        try:
            yield sizes, inputs, session.run_nested(inputs)
        except WouldNotRun:
            continue


def check_one(model, seed, folder, daemon):
    source = folder / "in.onnx"
    onnx.save(model, source)
    cases = list(runs(model, source, seed))
    for dims, chosen in [(None, cases), *((case[0], [case]) for case in cases[:2])]:
        try:
            converted = convert(source, folder / "out.onnx", dims, daemon)
        except Refused:
            if any(all(result.size for result in results) for *_, results in chosen):
                raise
            continue
        session = Session(converted.path) if chosen else None
        for sizes, inputs, results in chosen:
            try:
                compare_nested(session.run_nested(inputs), results)
            except AssertionError as error:
                raise AssertionError(f"at {sizes}, {'fixed' if dims else 'open'}: {error}") from None
    return bool(cases)


def check(generator, seeds, folder):
    """Fails on a difference that is not listed, and returns how many of the graphs ran."""
    ran, wrong = 0, {}
    with Daemon() as daemon:
        for seed in seeds:
            try:
                ran += check_one(generator(seed).model(), seed, folder, daemon)
            except AssertionError as error:
                wrong[seed] = f"{type(error).__name__}: {error}"
    assert list(wrong) == [seed for seed in DIFFERING[generator] if seed in seeds], wrong
    return ran


@pytest.mark.parametrize(("generator", "count", "running"), [(RandomGraph, 60, 53), (RandomLayers, 150, 144)])
def test_results_are_the_same(generator, count, running, tmp_path):
    assert check(generator, range(count), tmp_path) == running


@pytest.mark.conformance
@pytest.mark.parametrize(("generator", "running"), [(RandomGraph, 825), (RandomLayers, 977)])
def test_results_are_the_same_in_many(generator, running, tmp_path):
    assert check(generator, range(1000), tmp_path) == running
