"""`opdock convert` on ONNX's own node tests, with all their inputs made constant."""

from collections import defaultdict
from pathlib import Path

import onnx
from onnx.reference import ReferenceEvaluator

from oracle.daemon import Daemon
from oracle.folded import folded_outputs, same
from oracle.node_cases import constant_cases

FOLDED = Path(__file__).with_name("folded_operators.txt")
# ONNX's own tolerance, and two steps of the types for which that is less than one.
RTOL = defaultdict(lambda: 1e-3, float16=2**-9, bfloat16=2**-6)


def agree(results, expected):
    pairs = zip(results, expected, strict=True)
    return all(got is None or same(got, want, RTOL[got.dtype.name], 1e-6) for got, want in pairs)


def test_none_is_wrong_and_the_listed_operators_fold(tmp_path):
    wrong, folds = [], defaultdict(list)
    with Daemon() as daemon:
        for path in sorted(constant_cases().glob("*.onnx")):
            if error := daemon.post("convert", path, tmp_path / "out.onnx"):
                wrong.append(f"{path.stem}: {error}")
                continue
            results = folded_outputs(onnx.load(tmp_path / "out.onnx").graph)
            stored = onnx.GraphProto.FromString(path.with_suffix(".expected").read_bytes()).initializer
            right, model = agree(results, map(onnx.numpy_helper.to_array, stored)), onnx.load(path)
            if len(model.graph.node) == 1:
                folds[model.graph.node[0].op_type].append(all(got is not None for got in results))
            elif not right:
                # An expanded function expects its operator's result, though each of its nodes rounds to float16.
                right = agree(results, ReferenceEvaluator(model).run(None, {}))
            if not right:
                wrong.append(path.stem)
    assert wrong == []
    listed = [line for line in FOLDED.read_text().splitlines() if not line.startswith("#")]
    assert [f"{op} {sum(cases)}/{len(cases)}" for op, cases in sorted(folds.items()) if any(cases)] == listed
