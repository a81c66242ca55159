"""Runs `opdock infer`, and reads what it wrote."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from oracle import binary
from oracle.dims import check_dims
from oracle.runtime import Session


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

    def assert_holds(self, *sizes: dict[str, int]) -> None:
        """Runs the model on ones, at each of the given sizes for the named dims."""

        def ones(value: onnx.ValueInfoProto, named: dict[str, int]) -> np.ndarray:
            dims = [named.get(d, d) for d in self.dims(value.name)]
            return np.ones(dims, onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))

        feeds = [[ones(value, named) for value in self.model.graph.input] for named in sizes]
        wrong = check_dims(self.path, feeds).wrong
        assert not wrong, wrong
        for inputs in feeds:
            Session(self.path).run(inputs)


def parse(text: str, opset: int = 18, ir: int = 10) -> onnx.ModelProto:
    """Returns the model of a graph in ONNX's text form. The domain `x` is for operators that opdock does not know."""
    imports = f'"": {opset}, "com.microsoft": 1, "x": 1'
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")


def dims_in(graph: onnx.GraphProto, name: str) -> list[int | str] | None:
    """Returns the dims that a graph declares for a tensor, or None if it declares no rank."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.name == name and value.type.tensor_type.HasField("shape"):
            return [d.dim_value if d.HasField("dim_value") else d.dim_param for d in value.type.tensor_type.shape.dim]
    return None


def run(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    """Runs `opdock infer`, which must end with `status`."""
    return binary.run("infer", *arguments, status=status)


def infer(source: Path, output: Path, *flags: str) -> Inferred:
    """Infers a model, and checks that a second run, in place, changes no byte."""
    done = run(source, "-o", output, *flags)
    written = output.read_bytes()
    run(output, "-o", output)
    assert output.read_bytes() == written, "a second run changed the model"
    return Inferred(output, onnx.load_from_string(written), done.stdout, done.stderr)
