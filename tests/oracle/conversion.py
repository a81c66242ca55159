"""Runs `opdock convert`, and holds what it wrote against the original."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from oracle import binary
from oracle.binary import Invalid, Refused
from oracle.compare import Tolerance, Wrong, compare
from oracle.daemon import Daemon
from oracle.runtime import Session

Sizes = Mapping[str, int]


@dataclass
class Converted:
    """A model before and after, without external data."""

    source: Path
    path: Path
    original: onnx.ModelProto
    model: onnx.ModelProto

    def ops(self) -> list[str]:
        """Lists the operators that are left, with those of subgraphs."""
        return [node.op_type for node in nodes_of(self.model.graph)]

    def assert_same(self, feeds: Iterable[Sequence[Any]], tolerance: Tolerance | None = None) -> None:
        """Raises unless both models give the same results for each list of inputs."""
        before, after = Session(self.source), Session(self.path)
        for inputs in feeds:
            compare_nested(after.run_nested(inputs), before.run_nested(inputs), tolerance)

    def assert_same_at(self, *points: Sizes) -> None:
        """Compares them on random inputs, at each of the given sizes for the named dims."""
        self.assert_same(random_inputs(self.original, sizes, seed) for seed, sizes in enumerate(points))


def convert(source: Path, output: Path, dims: Sizes | None = None, daemon: Daemon | None = None) -> Converted:
    """Converts a model, and checks all that needs no run: what is kept, validity, and that a second run is idle."""
    _run(source, output, dims, daemon)
    written = output.read_bytes()
    _run(output, output, None, daemon)
    if output.read_bytes() != written:
        raise Invalid("a second run changed the model")
    result = _load_valid(source, output)
    _check_kept(result.original, result.model, bool(dims))
    return result


def _run(source: Path, output: Path, dims: Sizes | None, daemon: Daemon | None) -> None:
    if daemon is None:
        flags = [f"--dim={name}={size}" for name, size in (dims or {}).items()]
        assert json.loads(binary.run("convert", source, "-o", output, "--json", *flags).stdout)["output"] == str(output)
    elif error := daemon.post("convert", source, output, dims=dims):
        raise Refused(error)


def _load_valid(source: Path, output: Path) -> Converted:
    """Loads both models. The output must pass onnx's full check if the source does."""
    if (problem := _problem(output)) and not _problem(source):
        raise Invalid(f"onnx.checker: {problem}")
    return Converted(source, output, *(onnx.load_from_string(path.read_bytes()) for path in (source, output)))


def _problem(path: Path) -> str:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return str(error)
    return ""


def _check_kept(before: onnx.ModelProto, after: onnx.ModelProto, fixed: bool) -> None:
    def ports(model: onnx.ModelProto, values: Iterable[onnx.ValueInfoProto]) -> list[tuple[str, str]]:
        # Before IR version 4 every weight is listed as an input.
        weights = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
        listed = [v for v in values if v.name not in weights or v in model.graph.output]
        return [(v.name, re.sub(r"dim \{[^}]*\}", "dim", str(v.type)) if fixed else str(v.type)) for v in listed]

    for side in ("input", "output"):
        want, got = (ports(model, getattr(model.graph, side)) for model in (before, after))
        untyped = {name for name, declared in want if not declared}
        if [(name, "" if name in untyped else declared) for name, declared in got] != want:
            raise Invalid(f"the {side}s were {want}, and are {got}")
    for field in ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if getattr(after, field) != getattr(before, field):
            raise Invalid(f"{field} was {getattr(before, field)!r}, and is {getattr(after, field)!r}")
    if after.metadata_props != before.metadata_props or after.graph.name != before.graph.name:
        raise Invalid("the metadata has changed")
    if any(entry not in after.opset_import for entry in before.opset_import):
        raise Invalid("an opset has changed")


def fit(source: Path, output: Path, daemon: Daemon, **options: Any) -> Converted:
    """Converts a model for an opset or a target, and checks that it is valid and that a second run is idle."""
    if error := daemon.post("convert", source, output, **options):
        raise Refused(error)
    written = output.read_bytes()
    if daemon.post("convert", output, output, **options) or output.read_bytes() != written:
        raise Invalid("a second run changed the model")
    result = _load_valid(source, output)
    opsets = {entry.domain: entry.version for entry in result.model.opset_import}
    if opsets[""] != options.get("opset", opsets[""]) or set(result.ops()) & set(options.get("forbid", ())):
        raise Invalid(f"the model does not fit {options}")
    return result


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Yields the nodes of a graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def compare_nested(got: Any, want: Any, tolerance: Tolerance | None = None) -> None:
    """Raises Wrong unless two results agree. They are tensors, or lists and maps of them."""
    if type(got) is not type(want) or isinstance(want, list | dict) and len(got) != len(want):
        raise Wrong(f"got {got}, want {want}")
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            compare_nested(*pair, tolerance)
    elif isinstance(want, np.ndarray) and want.dtype != object:
        compare([got], [want], tolerance)
    elif not np.array_equal(got, want):
        raise Wrong(f"got {got}, want {want}")


def _fed(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in defaults]


def random_inputs(model: onnx.ModelProto, sizes: Sizes, seed: int = 0) -> list[np.ndarray]:
    """Returns inputs of halves, on which sums are exact, or of 0 and 1 where they are not floats."""
    rng, inputs = np.random.default_rng(seed), []
    for value in _fed(model):
        tensor = value.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        inputs.append(
            np.asarray(rng.integers(-6, 7, shape) / 2 if dtype.kind == "f" else rng.integers(0, 2, shape), dtype)
        )
    return inputs


def sizes_of(path: Path, inputs: Sequence[np.ndarray]) -> dict[str, int]:
    """Returns the sizes, by the names that `--dim` takes, that fix a model at those of some inputs."""
    sizes = {}
    for value, array in zip(_fed(onnx.load_from_string(path.read_bytes())), inputs, strict=True):
        for axis, (dim, size) in enumerate(zip(value.type.tensor_type.shape.dim, array.shape, strict=False)):
            if re.fullmatch(r"[A-Za-z_][\w.]*", dim.dim_param):
                sizes[dim.dim_param] = size
            elif dim.dim_param in ("", "?") and (dim.dim_value < 0 or not dim.HasField("dim_value")):
                sizes[re.sub(r"\W", "_", value.name) + f"_dim{axis}"] = size
    return sizes
