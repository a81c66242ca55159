"""Seeded random graphs of shape-changing operators, held against ONNX Runtime at small and empty sizes."""

import random

import numpy as np
import onnx
import pytest

from oracle.daemon import Daemon
from oracle.dims import check_dims
from oracle.random_graphs import RandomGraph
from oracle.runtime import Session, WouldNotRun

SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 10, 12]
# Of the first 120 seeds, the graphs that run at none of their sizes, and those with a dim that stays unknown.
NEVER_RUN = [3, 6, 16, 19, 41, 43, 44, 52, 69, 72, 79, 85, 102, 109, 114]
INEXACT = [
    5, 9, 13, 14, 15, 17, 18, 21, 24, 25, 26, 27, 31, 32, 35, 39, 40, 42, 45, 47, 48, 49, 53, 56, 58, 59, 61, 63,
    77, 89, 91, 94, 95, 96, 98, 99, 103, 104, 106, 107, 112, 117, 118,
]  # fmt: skip


def feeds(model, seed, count=8):
    rng = random.Random(seed)
    for _ in range(count):
        sizes = {name: rng.choice(SIZES) for name in "ABC"}
        shapes = [
            [sizes.get(dim.dim_param, dim.dim_value) for dim in value.type.tensor_type.shape.dim]
            for value in model.graph.input
        ]
        yield [np.random.default_rng(seed).integers(0, 3, shape).astype(np.float32) for shape in shapes]


def runs(path, feed):
    try:
        return all(output.size for output in Session(path).run(feed))
    except WouldNotRun:
        return False


def check(seeds, folder):
    """Fails on a wrong claim. Returns the seeds that never ran, and those with a tensor that is not exact."""
    source, inferred = folder / "in.onnx", folder / "out.onnx"
    ran, inexact, wrong = set(), set(), []
    with Daemon() as daemon:
        for seed in seeds:
            model = RandomGraph(seed).model()
            onnx.save(model, source)
            if error := daemon.infer(source, inferred):
                if any(runs(source, feed) for feed in feeds(model, seed)):
                    wrong.append(f"seed {seed} runs, but: {error}")
                continue
            for feed in feeds(model, seed):
                try:
                    report = check_dims(inferred, [feed])
                except WouldNotRun:
                    continue
                ran.add(seed)
                if report.inexact:
                    inexact.add(seed)
                if report.wrong:
                    wrong.append(f"seed {seed}: {report.wrong[0]}")
                    break
    assert not wrong, "\n".join(wrong)
    return sorted(set(seeds) - ran), sorted(inexact)


def test_no_claim_is_wrong(tmp_path):
    assert check(range(120), tmp_path) == (NEVER_RUN, INEXACT)


@pytest.mark.conformance
def test_no_claim_is_wrong_in_many(tmp_path):
    never_run, _ = check(range(3000), tmp_path)
    assert [seed for seed in never_run if seed < 120] == NEVER_RUN
