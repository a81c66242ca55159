import os
import sys

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def seeded():
    # Importing torch takes seconds, which tests that only read cached captures should not pay.
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def client(monkeypatch):
    """The package opdock, working with the binary under test and with no daemon."""
    import opdock
    from oracle import binary

    monkeypatch.setenv("OPDOCK_BIN", str(binary.opdock()))
    monkeypatch.delenv("OPDOCK_SOCKET", raising=False)
    return opdock
