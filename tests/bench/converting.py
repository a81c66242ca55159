"""Convert by the daemon, file to file with the weights external, beside onnxsim and onnxslim."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import onnxsim
import onnxslim

from bench.timing import Figures, command, request, seconds, time_peer
from oracle.conversion import nodes_of, sizes_of
from oracle.daemon import Daemon
from oracle.foreign import feeds_of, foreign_model


def measure(names: list[str], folder: Path) -> Figures:
    """Times each of the files that `oracle.foreign` knows by these names. The first also warms every tool up."""
    # Making the files in this process would slow the peers.
    subprocess.run([sys.executable, "-m", "oracle.foreign", *names], check=True, stdout=subprocess.DEVNULL)
    with Daemon() as daemon, contextlib.chdir(folder):
        _measure(foreign_model("vit-dynamo"), daemon, folder)
        return {name: _measure(foreign_model(name), daemon, folder) for name in names}


def _measure(cached: Path, daemon: Daemon, folder: Path) -> dict[str, float]:
    # The peers want every output to have a rank, which the cached files have lost.
    source, output = folder / cached.name, folder / "out" / "model.onnx"
    for path in cached.parent.glob(cached.name + "*"):
        shutil.copy(path, folder)
    request(daemon, "infer", source, folder / "inferred.onnx")
    model, inferred = (onnx.load(path, load_external_data=False) for path in (source, folder / "inferred.onnx"))
    for declared, known in zip(model.graph.output, inferred.graph.output, strict=True):
        declared.CopyFrom(known)
    source.write_bytes(model.SerializeToString())
    inputs = feeds_of(cached)[0]
    shapes = {value.name: list(x.shape) for value, x in zip(model.graph.input, inputs, strict=True)}
    output.parent.mkdir(exist_ok=True)
    os.sync()

    def simplify(fixed: bool) -> None:
        onnx.save(onnxsim.simplify(str(source), overwrite_input_shapes=shapes if fixed else None)[0], output)

    def slim(fixed: bool) -> None:
        flags = [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items()]
        onnx.save(onnxslim.slim(str(source), input_shapes=flags if fixed else None), output)

    figures = {
        "daemon": seconds(lambda: request(daemon, "convert", source, output)),
        "command": seconds(lambda: command("convert", source, "-o", output)),
        "source nodes": _nodes(source),
        "nodes": _nodes(output),
    }
    request(daemon, "convert", source, output, dims=sizes_of(source, inputs))
    figures["fixed nodes"] = _nodes(output)
    for peer, work in (("onnxsim", simplify), ("onnxslim", slim)):
        time_peer(figures, peer, lambda work=work: work(False))
        if peer in figures:
            figures[f"{peer} nodes"] = _nodes(output)
        once: dict[str, float] = {}
        time_peer(once, peer, lambda work=work: work(True), most_runs=1)
        if once:
            figures[f"{peer} fixed nodes"] = _nodes(output)
    shutil.rmtree(output.parent)
    print(figures, flush=True)
    return figures


def _nodes(path: Path) -> int:
    """Leaves out Constant nodes, which are another way to store an initializer."""
    return sum(node.op_type != "Constant" for node in nodes_of(onnx.load(path, load_external_data=False).graph))
