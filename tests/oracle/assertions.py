"""One-call checks of an export."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from oracle.binary import Refused, export
from oracle.capture import Function, export_program, record
from oracle.compare import Tolerance, compare
from oracle.runtime import validate
from oracle.store import save_runs
from oracle.verify import verify

# For a test of rules at sizes that PyTorch's guards exclude for reasons of its own, such as a stride or a parity.
UNCHECKED = ("--unchecked",)


def assert_exports(
    subject: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    dynamic_shapes: Any = None,
    other_inputs: Sequence[Sequence[Any]] = (),
    opsets: Sequence[int] = (11, 18),
    decompose: bool = False,
    flags: Sequence[str] = (),
    tolerance: Tolerance | None = None,
) -> dict[int, onnx.ModelProto]:
    """Asserts that a function or module exports at each opset, and returns the models by opset.

    Each model must be valid, match eager PyTorch on `inputs` and on each of `other_inputs`, and have
    no wrong dim written. A module is captured in the mode it is in, so call `eval()` on it first.
    """
    with tempfile.TemporaryDirectory(prefix="opdock-") as folder:
        path = Path(folder) / "model.pt2"
        program = save_program(subject, inputs, path, dynamic_shapes=dynamic_shapes, decompose=decompose)
        save_runs(path, [record(subject, each, program) for each in (inputs, *other_inputs)])
        models = {}
        for opset in opsets:
            try:
                models[opset] = verify(path, opset, flags, lambda got, run: compare(got, run.outputs, tolerance)).model
            except AssertionError as error:
                raise type(error)(f"at opset {opset}: {error}\n{program.graph}") from None
        return models


def assert_exports_images(
    subject: Callable[..., Any],
    opsets: Sequence[int],
    channels: int = 2,
    sizes: Sequence[tuple[int, int, int]] = ((3, 11, 7), (1, 6, 14), (1, 6, 6)),
    flags: Sequence[str] = (),
) -> dict[int, onnx.ModelProto]:
    """Does the same for one image with a dynamic batch, height and width, which `sizes` gives for further runs."""
    first, *others = ([torch.randn(n, channels, h, w)] for n, h, w in ((2, 8, 10), *sizes))
    dynamic = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    return assert_exports(subject, first, dynamic_shapes=(dynamic,), other_inputs=others, opsets=opsets, flags=flags)


def assert_refused(
    subject: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    match: str,
    dynamic_shapes: Any = None,
    opsets: Sequence[int] = (18,),
    decompose: bool = False,
    flags: Sequence[str] = (),
) -> None:
    """Asserts that the export fails at each opset, writes nothing, and gives a message that holds the regex `match`."""
    with tempfile.TemporaryDirectory(prefix="opdock-") as folder:
        path, output = Path(folder) / "model.pt2", Path(folder) / "model.onnx"
        save_program(subject, inputs, path, dynamic_shapes=dynamic_shapes, decompose=decompose)
        for opset in opsets:
            try:
                export(path, output, opset, flags)
            except Refused as refusal:
                assert re.search(match, str(refusal)), f"at opset {opset}, {match!r} is not in:\n{refusal}"
                assert not output.exists(), f"at opset {opset}, the refused export left a file"
            else:
                raise AssertionError(f"at opset {opset}, the export was not refused")


def op_types(model: onnx.ModelProto) -> list[str]:
    """Lists the operators of the main graph's nodes, in order."""
    return [node.op_type for node in model.graph.node]


def guards(model: onnx.ModelProto) -> list[str]:
    """Lists the guards in a model's metadata."""
    return {p.key: p.value for p in model.metadata_props}.get("opdock.guards", "").splitlines()


def export_all_dynamic(
    folder: Path, subject: Callable[..., Any], inputs: Sequence[Any], opset: int = 18, flags: Sequence[str] = ()
) -> Path:
    """Exports with every axis and every number dynamic, and returns the path of the validated model."""
    dim = torch.export.Dim
    dynamic = [dict.fromkeys(range(x.dim()), dim.AUTO) if torch.is_tensor(x) else dim.DYNAMIC for x in inputs]
    save_program(subject, inputs, folder / "model.pt2", dynamic_shapes=dynamic)
    export(folder / "model.pt2", folder / "model.onnx", opset, flags)
    validate(folder / "model.onnx", opset)
    return folder / "model.onnx"


def save_program(
    subject: Callable[..., Any],
    inputs: Sequence[Any],
    path: Path,
    *,
    dynamic_shapes: Any = None,
    decompose: bool = False,
) -> torch.export.ExportedProgram:
    """Captures a function or module into the .pt2 file `path`."""
    module = subject if isinstance(subject, torch.nn.Module) else Function(subject)
    program = export_program(module, inputs, dynamic_shapes, decompose)
    torch.export.save(program, path)
    return program
