"""Exporting a model of 5 GB, beside copying its file."""

import os
import subprocess
from pathlib import Path

import torch

from bench.timing import Figures, peak_memory, seconds

_WIDTH, _LAYERS = 8192, 19


def measure(folder: Path) -> Figures:
    """A Linear on a matrix keeps its weight as it is. On a batch of sequences, the weight is transposed."""
    model = torch.nn.Sequential(*(torch.nn.Linear(_WIDTH, _WIDTH, device="meta") for _ in range(_LAYERS)))
    noise = torch.randn(_WIDTH, _WIDTH)
    for i, layer in enumerate(model):
        layer.weight, layer.bias = torch.nn.Parameter(noise + i), torch.nn.Parameter(noise[i].clone())
    source, figures = folder / "large.pt2", {}
    for name, dims in (("weights as they are", (2, _WIDTH)), ("weights transposed", (2, 3, _WIDTH))):
        torch.export.save(torch.export.export(model, (torch.zeros(dims),)), source)
        os.sync()
        figures[name] = _measure(source, folder / "large")
        print(name, figures[name], flush=True)
    source.unlink()
    return figures


def _measure(source: Path, folder: Path) -> dict[str, float]:
    figures = {"bytes": float(source.stat().st_size)}

    def copy() -> None:
        subprocess.run(["cp", "--reflink=never", source, folder / "copy"], check=True)
        subprocess.run(["sync", folder / "copy"], check=True)

    def export() -> None:
        figures["memory"] = peak_memory("export", source, "-o", folder / "model.onnx")

    folder.mkdir(exist_ok=True)
    for name, work in (("cp", copy), ("command", export)):
        figures[name] = seconds(work)
        for path in folder.iterdir():
            path.unlink()
        os.sync()
    return figures
