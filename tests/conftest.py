import os
import sys

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def seeded():
    # Importing torch takes seconds, which tests that only read cached captures should not pay.
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
