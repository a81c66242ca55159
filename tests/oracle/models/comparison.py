"""How close a whole architecture must come to eager PyTorch."""

from collections.abc import Sequence

import numpy as np

from oracle.compare import Tolerance, compare
from oracle.store import Run

# Rounding error grows through dozens of layers, and folding BatchNorm rounds the weights once more.
MODEL_TOLERANCE = Tolerance(1e-3, 2e-4)


def same_model_outputs(got: Sequence[np.ndarray], run: Run) -> None:
    """Raises Wrong unless the outputs are those of the recorded run."""
    compare(got, run.outputs, MODEL_TOLERANCE)
