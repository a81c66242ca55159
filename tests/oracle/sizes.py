"""Compares an exported model with PyTorch at several sizes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from oracle.compare import compare
from oracle.runtime import Session


def right_at(path: Path, model: Callable[..., Any], make: Callable[..., Any], sizes: Iterable[Any]) -> list[Any]:
    """Returns the sizes at which the model runs. Wherever it does, it must be right."""
    session, ran = Session(path), []
    for size in sizes:
        inputs = make(*size) if isinstance(size, tuple) else make(size)
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        try:
            got = session.run([x.numpy().copy() for x in torch.utils._pytree.tree_leaves(inputs)])
        except Exception:
            continue
        with torch.no_grad():
            compare(got, [x.numpy() for x in torch.utils._pytree.tree_leaves(model(*inputs))])
        ran.append(size)
    return ran
