import os
import sys

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before NumPy is imported

import onnx
import pytest

from oracle import binary
from oracle.daemon import Daemon
from oracle.inference import infer, parse


@pytest.fixture(autouse=True)
def seeded():
    # Importing torch takes seconds, which tests that only read cached captures should not pay.
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def client(monkeypatch):
    """The package opdock, working with the binary under test and with no daemon."""
    import opdock

    monkeypatch.setenv("OPDOCK_BIN", str(binary.opdock()))
    monkeypatch.delenv("OPDOCK_SOCKET", raising=False)
    return opdock


@pytest.fixture(scope="module")
def daemon():
    with Daemon() as running:
        yield running


@pytest.fixture
def saved(tmp_path):
    """Saves a model, or a graph in ONNX's text form with the options of `parse`, and returns its path."""

    def save(model, **options):
        onnx.save(parse(model, **options) if isinstance(model, str) else model, tmp_path / "in.onnx")
        return tmp_path / "in.onnx"

    return save


@pytest.fixture
def inferred(saved, tmp_path):
    """Runs `opdock infer`, with any flags, on what `saved` takes."""
    return lambda model, *flags, **options: infer(saved(model, **options), tmp_path / "out.onnx", *flags)
