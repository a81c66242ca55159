"""Export through each interface, beside PyTorch's two exporters."""

import warnings
from pathlib import Path

import onnx
import torch
from torch.utils._pytree import tree_leaves

import opdock
from bench.timing import Figures, command, request, seconds, time_peer
from oracle.capture import export_program
from oracle.daemon import Daemon
from oracle.foreign import dynamic_axes
from oracle.models.builders import Model, build

_OPSET = 18


def measure(names: list[str], folder: Path) -> Figures:
    """Times each architecture, after a small model has warmed every exporter up."""
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(144, 2)).eval()
    images = [(torch.randn(batch, 3, 8, 8),) for batch in (2, 3)]
    with Daemon() as daemon, warnings.catch_warnings(action="ignore"):
        _measure(Model(layers, images[0], ({0: torch.export.Dim.DYNAMIC},), images[1:]), daemon, folder)
        return {name: _measure(build(name), daemon, folder) for name in names}


def _measure(model: Model, daemon: Daemon, folder: Path) -> dict[str, float]:
    source, ours, theirs = folder / "model.pt2", folder / "ours.onnx", folder / "theirs.onnx"
    module, inputs, shapes = model.module, model.inputs, model.dynamic_shapes
    program = export_program(module, inputs, shapes)
    torch.export.save(program, source)
    figures = {
        "daemon": seconds(lambda: request(daemon, "export", source, ours)),
        "command": seconds(lambda: command("export", source, "-o", ours)),
        "python": seconds(lambda: opdock.export(module, inputs, ours, opset=_OPSET, dynamic_shapes=shapes)),
        "nodes": _nodes(ours),
    }
    time_peer(figures, "default", lambda: torch.onnx.export(program, f=theirs, opset_version=_OPSET, verbose=False))
    if "default" in figures:
        figures["default nodes"] = _nodes(theirs)
    options = {"opset_version": _OPSET, "verbose": False}
    time_peer(
        figures, "default live", lambda: torch.onnx.export(module, inputs, theirs, dynamic_shapes=shapes, **options)
    )
    feeds = [tree_leaves(each) for each in (inputs, *model.other_inputs)]
    axes = {f"input_{i}": varying for i, varying in enumerate(dynamic_axes(feeds))}
    options |= {"dynamo": False, "input_names": list(axes), "dynamic_axes": axes}
    time_peer(figures, "older", lambda: torch.onnx.export(module, inputs, theirs, **options))
    print(figures, flush=True)
    return figures


def _nodes(path: Path) -> int:
    return len(onnx.load(path, load_external_data=False).graph.node)
