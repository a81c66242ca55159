"""Seeded random graphs of shape-changing operators, held against ONNX Runtime at small and empty sizes."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest

from oracle.daemon import Daemon
from oracle.dims import check_dims
from oracle.random_graphs import RandomGraph
from oracle.runtime import Session, WouldNotRun

SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 10, 12]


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
    source, inferred = folder / "in.onnx", folder / "out.onnx"
    counts, wrong = Counter(), []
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
                counts.update(runs=1, exact=len(report.exact), inexact=len(report.inexact))
                if report.wrong:
                    wrong.append(f"seed {seed}: {report.wrong[0]}")
                    break
    print(dict(counts))
    assert not wrong, "\n".join(wrong)
    assert counts["runs"] > 3 * len(seeds)
    assert counts["exact"] > 10 * counts["inexact"]


def test_no_claim_is_wrong(tmp_path):
    check(range(120), tmp_path)


@pytest.mark.conformance
def test_no_claim_is_wrong_in_many(tmp_path):
    check(range(120, 3000), tmp_path)
