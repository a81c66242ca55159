"""Exporting and converting models whose weights set the time, beside copying their files."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.timing import Figures, peak_memory, request, seconds
from oracle.daemon import Daemon
from oracle.foreign import foreign_model
from oracle.large import LAYERS, WIDTH, large_model
from oracle.models.captures import captured

_TURNS = 3


def measure_published(names: list[str], folder: Path) -> Figures:
    """Times both jobs on each model. Convert reads what PyTorch's default exporter wrote."""
    figures: Figures = {}
    for name in names:
        subprocess.run(
            [sys.executable, "-m", "oracle.foreign", f"{name}-dynamo"], check=True, stdout=subprocess.DEVNULL
        )
        model = foreign_model(f"{name}-dynamo")
        for job, files in (("export", [captured(name)]), ("convert", [model, model.with_name("model.onnx.data")])):
            figures[f"{name}, {job}"] = _measure(job, files, folder, _TURNS)
    return figures


def measure_large(folder: Path) -> Figures:
    """A Linear on a matrix keeps its weight as it is. On a batch of sequences, the weight is transposed."""
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, device="meta") for _ in range(LAYERS)))
    noise = torch.randn(WIDTH, WIDTH)
    for i, layer in enumerate(model):
        layer.weight, layer.bias = torch.nn.Parameter(noise + i), torch.nn.Parameter(noise[i].clone())
    source, figures = folder / "large.pt2", {}
    for name, dims in (("weights as they are", (2, WIDTH)), ("weights transposed", (2, 3, WIDTH))):
        torch.export.save(torch.export.export(model, (torch.zeros(dims),)), source)
        figures[f"{name}, export"] = _measure("export", [source], folder, 1)
    source.unlink()
    source = large_model(folder / "large.onnx")
    figures["weights transposed, convert"] = _measure("convert", [source, folder / "large.onnx.data"], folder, 1)
    return figures


def _measure(job: str, files: Sequence[Path], folder: Path, turns: int) -> dict[str, float]:
    """Times a job on the first of the files in turns with a copy of them all, since a disk's speed drifts."""
    folder = folder / "written"
    folder.mkdir(exist_ok=True)
    figures = {"bytes": float(sum(file.stat().st_size for file in files))}

    def copy() -> None:
        subprocess.run(["cp", "--reflink=never", *files, folder], check=True)
        subprocess.run(["sync", *(folder / file.name for file in files)], check=True)

    def clear() -> None:
        for path in folder.iterdir():
            path.unlink()
        os.sync()

    def once(work: Callable[[], object]) -> float:
        clear()
        return seconds(work, most_runs=1)

    # This run also brings the input into the page cache, for both sides.
    figures["memory"] = peak_memory(job, files[0], "-o", folder / "model.onnx")
    with Daemon() as daemon:
        times = [
            (once(copy), once(lambda: request(daemon, job, files[0], folder / "model.onnx"))) for _ in range(turns)
        ]
    clear()
    figures["cp"], figures["daemon"] = map(statistics.median, zip(*times, strict=True))
    print(job, figures, flush=True)
    return figures
