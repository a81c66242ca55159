"""The cached capture of each architecture."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from oracle.models.catalog import SPECS
from oracle.store import cache_root, fill, save_runs

# Raise this when a change to the builders or to the recording changes what is captured.
_REVISION = 1


def program_path(name: str, static: bool = False) -> Path:
    """Returns where the capture of an architecture is cached, whether or not it is there."""
    libraries = [version(library) for library in ("torchvision", "transformers", "timm")]
    key = hashlib.sha256(repr((_REVISION, libraries, SPECS[name])).encode()).hexdigest()[:8]
    return cache_root() / "models" / f"{name}-{'static' if static else 'dynamic'}-{key}" / "model.pt2"


def captured(name: str, static: bool = False) -> Path:
    """Returns the .pt2 file of an architecture, capturing it first if the cache lacks it."""
    path = program_path(name, static)
    fill(path.parent, lambda folder: _capture(name, static, folder / path.name))
    return path


def _capture(name: str, static: bool, path: Path) -> None:
    import torch

    from oracle.capture import export_program, record
    from oracle.models.builders import build

    model = build(name)
    program = export_program(model.module, model.inputs, None if static else model.dynamic_shapes)
    torch.export.save(program, path)
    inputs = [model.inputs] if static else [model.inputs, *model.other_inputs]
    save_runs(path, [record(model.module, each, program) for each in inputs])
