"""Runs `opdock infer`, and reads what it wrote."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import onnx

from oracle.binary import opdock


@dataclass
class Inferred:
    """The model that a run wrote, without its external data, and what the run printed."""

    path: Path
    model: onnx.ModelProto
    stdout: str
    stderr: str

    def dims(self, name: str) -> list[int | str] | None:
        """Returns the dims written for a tensor of the main graph, or None if it has no rank."""
        return dims_in(self.model.graph, name)


def dims_in(graph: onnx.GraphProto, name: str) -> list[int | str] | None:
    """Returns the dims that a graph declares for a tensor, or None if it declares no rank."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.name == name and value.type.tensor_type.HasField("shape"):
            return [d.dim_value if d.HasField("dim_value") else d.dim_param for d in value.type.tensor_type.shape.dim]
    return None


def run(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    """Runs the command, which must end with `status` and without a Go trace."""
    done = subprocess.run([opdock(), "infer", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status and "goroutine " not in done.stderr, f"status {done.returncode}: {done.stderr}"
    return done


def infer(source: Path, output: Path, *flags: str) -> Inferred:
    """Infers a model, and checks that a second run, in place, changes no byte."""
    done = run(source, "-o", output, *flags)
    written = output.read_bytes()
    run(output, "-o", output)
    assert output.read_bytes() == written, "a second run changed the model"
    return Inferred(output, onnx.load_from_string(written), done.stdout, done.stderr)
