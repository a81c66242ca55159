"""`opdock convert` on ONNX's own node tests: as they are, and with every input made a constant."""

import onnx
import pytest

from oracle.conversion import compare_nested, convert
from oracle.daemon import Daemon
from oracle.node_cases import decode, frozen, runnable_cases
from oracle.runtime import Session, WouldNotRun

RANDOM = ("bernoulli", "training_dropout")


def check(every, folder):
    """Fails if a case is refused or changes, and returns how many were compared in ONNX Runtime."""
    source, compared, wrong = folder / "in.onnx", 0, []
    with Daemon() as daemon:
        for name, model, sample, _ in runnable_cases(every):
            for constant in (False, True):
                sample = frozen(model, sample, lambda *_: True) if constant else sample
                onnx.save(model, source)
                try:
                    converted = convert(source, folder / "out.onnx", daemon=daemon)
                    inputs = decode(sample, model.graph.input)
                    try:
                        want = Session(source).run_nested(inputs)
                    except WouldNotRun:
                        continue
                    if not any(word in name for word in RANDOM):
                        compare_nested(Session(converted.path).run_nested(inputs), want)
                        compared += 1
                except AssertionError as error:
                    wrong.append(f"{name}{', constant' * constant}: {type(error).__name__}: {error}")
    assert not wrong, "\n".join(wrong)
    return compared


def test_a_share_of_them(tmp_path):
    assert check(11, tmp_path) == 336


@pytest.mark.conformance
def test_all_of_them(tmp_path):
    assert check(1, tmp_path) == 3633
