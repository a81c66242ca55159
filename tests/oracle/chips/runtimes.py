"""The real runtimes and compilers, each in a process of its own."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import onnx

from oracle.compare import Tolerance, Wrong, compare_values
from oracle.runtime import WouldNotRun

_SECOND_PYTHON = Path(sys.prefix) / "rknn" / "bin" / "python"


class Kind(NamedTuple):
    """The target that describes a runtime, the Python that has it, and whether it computes in float16."""

    target: str
    python: Path = Path(sys.executable)
    half: bool = False


KINDS = {
    "qnn": Kind("qnn", half=True),
    "rknn": Kind("rknn", _SECOND_PYTHON, half=True),
    "opencv4": Kind("opencv", _SECOND_PYTHON),
    "opencv5": Kind("opencv"),
    "mnn": Kind("mnn"),
    "tract": Kind("tract"),
}


class Report(NamedTuple):
    """A run's outputs and, on a chip, the layers that were left to the CPU and the compiler's estimate."""

    outputs: list[np.ndarray]
    on_cpu: Sequence[str] = ()
    cycles: int = 0


class Runtime:
    """One of KINDS."""

    def __init__(self, name: str) -> None:
        self.name, self.kind = name, KINDS[name]
        command = [self.kind.python, Path(__file__).with_name("serve.py"), self.kind.target]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, folder: Path, inputs: Sequence[np.ndarray]) -> Report:
        """Runs the model.onnx in a folder, which also gets the runtime's files."""
        graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
        (folder / "names.json").write_text(json.dumps([[v.name for v in side] for side in (graph.input, graph.output)]))
        np.savez(folder / "inputs.npz", *inputs)
        (folder / "report.json").unlink(missing_ok=True)
        print(folder, file=self._server.stdin, flush=True)
        status = self._server.stdout.readline().strip()
        if not (folder / "report.json").exists():
            raise WouldNotRun(f"status {status}: " + (folder / "log.txt").read_text(errors="replace")[-1500:])
        return Report(
            list(np.load(folder / "outputs.npz").values()), **json.loads((folder / "report.json").read_text())
        )

    def compare(self, got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> None:
        """Raises Wrong unless the elements agree. Runtimes have their own element types, and add or drop axes of 1."""
        for index, (g, w) in enumerate(zip(got, want, strict=True)):
            if np.squeeze(g).shape != np.squeeze(w).shape:
                raise Wrong(f"output {index} is {list(g.shape)}, want {list(w.shape)}")
            whole, g, w = w.dtype.kind != "f", g.reshape(w.shape).astype(np.float32), w.astype(np.float32)
            if not self.kind.half:
                compare_values(f"output {index}", g, w, Tolerance(1e-3, 1e-3))
            elif whole:  # float16 turns some close decisions the other way
                if (share := np.mean(g != w)) > 0.05:
                    raise Wrong(f"output {index} differs in {share:.0%} of its elements")
            elif not (error := np.linalg.norm(g - w)) <= 0.03 * np.linalg.norm(w):
                raise Wrong(f"output {index} is off by {error / np.linalg.norm(w):.1%} of its norm")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.communicate()
