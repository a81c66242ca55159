"""The global settings and the modes in which a model runs during an export."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opdock import _private


@contextlib.contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute for a while."""
    own, before = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before) if own else delattr(owner, name)


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Makes `torch.onnx.is_in_onnx_export()` true, and puts the random generators back afterwards."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(patched(_private.onnx_flags, _private.name_in(_private.onnx_flags, "is_exporting"), True))
        # No capture takes the fast path of PyTorch's transformer layers, which gives other numbers under padding.
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        # Autocast would keep the casts of the weights from one capture or run for the next.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(seeded(0))
        yield


@contextlib.contextmanager
def in_mode(model: Any, training: bool | None) -> Iterator[None]:
    """Puts a module in training or evaluation mode for a while. None leaves it as it is."""
    with contextlib.ExitStack() as undo:
        if training is not None and isinstance(model, torch.nn.Module):
            for module in filter(lambda module: hasattr(module, "training"), model.modules()):  # Not a frozen one.
                undo.callback(setattr, module, "training", module.training)
            model.train(training)
        yield


def as_if_tracing() -> contextlib.AbstractContextManager[None]:
    """Makes `torch.jit.is_tracing()` true."""
    return patched(_private.core, _private.name_in(_private.core, "is_tracing"), lambda: True)


def uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Turns `torch.compile` off. It would give up for good on a function that it meets under a dispatch mode."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds PyTorch's generators for a while."""
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    with contextlib.ExitStack() as undo:
        for generator in (torch.default_generator, *gpus):
            undo.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield
