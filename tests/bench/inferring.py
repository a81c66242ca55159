"""Shape inference through each interface, file to file with the weights external, beside three other tools."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import onnx_ir
from onnx_shape_inference import infer_symbolic_shapes
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

import opdock
from bench.timing import Figures, command, in_turns, request, seconds, time_peer
from oracle.daemon import Daemon
from oracle.foreign import foreign_model


def measure(names: list[str], folder: Path) -> Figures:
    """Times each of the files that `oracle.foreign` knows by these names. The first also warms every tool up."""
    # Making the files in this process would slow the peers.
    subprocess.run([sys.executable, "-m", "oracle.foreign", *names], check=True, stdout=subprocess.DEVNULL)
    # When ONNX Runtime's script fails, it leaves a file in the working folder.
    with Daemon() as daemon, contextlib.chdir(folder):
        _measure(foreign_model(names[0]), daemon, folder)
        return {name: _measure(foreign_model(name), daemon, folder) for name in names}


def _measure(cached: Path, daemon: Daemon, folder: Path) -> dict[str, float]:
    # Every tool writes beside the input, so that none has weights to move.
    source, output = folder / cached.name, folder / "inferred.onnx"
    for path in cached.parent.glob(cached.name + "*"):
        (folder / path.name).unlink(missing_ok=True)
        shutil.copy(path, folder)
    os.sync()

    def load() -> onnx.ModelProto:
        return onnx.load(source, load_external_data=False)

    def plain() -> None:
        onnx.shape_inference.infer_shapes_path(source, output, data_prop=True)

    def synced() -> None:
        plain()
        with output.open("rb") as file:
            os.fsync(file)

    figures = {
        **in_turns({"daemon": lambda: request(daemon, "infer", source, output), "onnx": plain, "onnx, synced": synced}),
        "command": seconds(lambda: command("infer", source, "-o", output)),
        "python": seconds(lambda: onnx.save(opdock.infer_shapes(load(), socket=daemon.socket), output)),
        "nodes": len(load().graph.node),
    }
    time_peer(figures, "onnxruntime", lambda: onnx.save(SymbolicShapeInference.infer_shapes(load()), output))
    time_peer(
        figures, "onnx-shape-inference", lambda: onnx_ir.save(infer_symbolic_shapes(onnx_ir.load(source)), output)
    )
    print(figures, flush=True)
    return figures
