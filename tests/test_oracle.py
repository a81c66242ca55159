"""The oracle must notice what is wrong, or every other test passes for nothing."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from oracle.binary import Invalid
from oracle.compare import Wrong, compare
from oracle.dims import check_dims
from oracle.opdb.ties import Ties, compare_with_ties
from oracle.runtime import Session, validate
from oracle.store import Run


def floats(*values):
    return np.array(values, np.float32)


def write_model(folder, graph):
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {graph}'), path)
    return path


@pytest.mark.parametrize(
    "got",
    [
        floats(1.001, 2, np.nan, np.inf, 1e9),
        floats(1, 2, 0, np.inf, 1e9),
        floats(1, 2, np.nan, -np.inf, 1e9),
        floats(1, 2, np.nan, np.inf, 1e9)[None],
        floats(1, 2, np.nan, np.inf, 1e9).astype(np.float64),
    ],
)
def test_a_difference_is_wrong(got):
    want = floats(1, 2, np.nan, np.inf, 1e9)
    compare([want * np.float32(1.000001)], [want])
    with pytest.raises(Wrong):
        compare([got], [want])


@pytest.mark.parametrize(
    ("values", "indices"), [((3, 3), (0, 0)), ((3, 3), (0, 1)), ((3, 1), (0, 1)), ((3, 3), (0, -1))]
)
def test_only_a_valid_order_of_ties_passes(values, indices):
    run, ties = Run([floats(3, 1, 3)], [floats(3, 3), np.array([0, 2])]), Ties(-1, ordered=True)
    compare_with_ties([floats(3, 3), np.array([2, 0])], run, ties)
    with pytest.raises(Wrong):
        compare_with_ties([floats(*values), np.array(indices)], run, ties)


def test_another_opset_is_invalid(tmp_path):
    path = write_model(tmp_path, "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    validate(path, 18)
    with pytest.raises(Invalid, match="imports opset"):
        validate(path, 11)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize(("name", "dtype"), [("bfloat16", ml_dtypes.bfloat16), ("float16", np.float16), ("bool", bool)])
def test_tensors_cross_the_runtime(tmp_path, name, dtype, shape):
    path = write_model(tmp_path, f"g ({name}[] x) => ({name}[] y) {{ y = Identity(x) }}")
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    compare(Session(path).run([x]), [x])


@pytest.mark.parametrize(
    ("claim", "counts"),
    [
        ('float["2*B"]', (2, 1, 0)),
        ("float[other]", (1, 2, 0)),
        ('float["B+2"]', (1, 1, 1)),
        ("float[found]", (1, 1, 1)),
        ('double["2*B"]', (1, 1, 1)),
        ('float["2*B",1]', (1, 1, 1)),
    ],
)
def test_written_dims_are_held_against_runs(tmp_path, claim, counts):
    body = "twice = Concat<axis=0>(x, x) y = Neg(x) z = NonZero(twice)"
    path = write_model(tmp_path, f"g (float[B] x) => (float[B] y, int64[1,found] z) <{claim} twice> {{ {body} }}")
    report = check_dims(path, [[floats(1, 0)], [floats(1, 0, 1)], [floats()]])
    assert (len(report.exact), len(report.inexact), len(report.wrong)) == counts
