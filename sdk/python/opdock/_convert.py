"""The function that simplifies an ONNX model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opdock._diagnostics import Diagnostic, OpdockError, warn
from opdock._files import workspace
from opdock._host import Host, StrPath, absolute, target_fields, weight_errors
from opdock._infer import fields_of
from opdock._runtime import open_session

if TYPE_CHECKING:
    import onnx

# The bytes of weights that a file holds at most, which leaves the graph room below protobuf's 2 GiB.
_LARGEST_INLINE = 2**31 - 2**28
# Some tools look for the elements of small tensors only in the model.
_SMALLEST_EXTERNAL = 2**16


class ConvertResult(NamedTuple):
    """What a conversion wrote. `operators` gives the counts before and after, of those whose count has changed."""

    path: Path
    data_files: list[Path]
    opset: int
    nodes_before: int
    nodes: int
    operators: dict[str, tuple[int, int]]
    changes: dict[str, int]
    # With `weights`, the relative errors of the tensors that lost the most, by name.
    weight_errors: dict[str, float]


def convert(
    model: onnx.ModelProto | StrPath,
    f: StrPath,
    *,
    dims: Mapping[str, int] | None = None,
    opset: int | None = None,
    target: StrPath | None = None,
    forbid: Sequence[str] = (),
    plain: bool = False,
    weights: str | None = None,
    external_data: bool = False,
    verify: bool = False,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    tolerance: float | None = None,
    socket: StrPath | None = None,
    config: StrPath | None = None,
    plugin_dirs: Sequence[StrPath] = (),
) -> ConvertResult:
    """Simplifies a model, or the model in a file, and writes it to the ONNX file `f`. `dims` fixes input dims by name.
    `opset`, `target`, `forbid` and `plain` fit it to what will run it. `weights` stores large weights as "int4",
    "int8" or "float16"; `verify` then compares the model before that step, unless a `tolerance` is given.

    `verify` runs both models in ONNX Runtime, and raises `VerificationError` if they are further apart than
    `tolerance`. It makes inputs of a few sizes, unless `inputs` gives arrays by name, or a list of such dicts.
    """
    if not isinstance(f, str | os.PathLike):
        raise TypeError('f must be the path to write, as in opdock.convert(model, "simpler.onnx")')
    if inputs is not None and not verify:
        raise ValueError("inputs are only for verify=True")
    host = Host(socket, config, plugin_dirs)
    with contextlib.ExitStack() as folders:

        def scratch() -> Path:
            # Beside the output there is room for the weights, and a daemon can see them.
            return folders.enter_context(workspace(Path(f))) / "model.onnx"

        source = Path(model) if isinstance(model, str | os.PathLike) else _save(model, scratch())
        request = {
            "input": absolute(source),
            "dims": dims and dict(dims),
            "opset": opset,
            **target_fields(target, forbid, plain),
            "weights": weights,
            "external_data": external_data,
        }
        in_place = source.exists() and Path(f).exists() and source.samefile(f)
        rounded = bool(weights) and tolerance is None
        if verify and (in_place or rounded):  # The original must outlive a failure.
            _convert_and_verify(
                host, {**request, "weights": None} if rounded else request, scratch(), inputs, tolerance
            )
        if verify and not (in_place or rounded):
            reply = _convert_and_verify(host, request, Path(f), inputs, tolerance)
        else:
            reply = host.run("convert", {**request, "output": absolute(f)})
        if verify and rounded:
            open_session(absolute(f))
    for diagnostic in reply.get("diagnostics") or ():
        warn(Diagnostic.from_json(diagnostic), 1)
    operators = {row["op"]: (row["before"], row["after"]) for row in reply["operators"]}
    data_files = [Path(name) for name in reply.get("data_files", ())]
    counts = reply["opset"], reply["nodes_before"], reply["nodes"]
    return ConvertResult(Path(f), data_files, *counts, operators, reply["changes"], weight_errors(reply))


def _convert_and_verify(
    host: Host, request: Mapping[str, Any], output: Path, inputs: Any, tolerance: float | None
) -> dict[str, Any]:
    from opdock._compare_files import compare_files

    reply = host.run("convert", {**request, "output": absolute(output)})
    given = [inputs] if isinstance(inputs, Mapping) else inputs
    compare_files(request["input"], absolute(output), request["dims"] or {}, given, tolerance)
    return reply


def _save(model: onnx.ModelProto, path: Path) -> Path:
    """Writes a model without changing it. Its weights go beside it if they would pass protobuf's limit."""
    import onnx

    tensors = model.graph.initializer
    if unloaded := next((t for t in tensors if t.data_location == onnx.TensorProto.EXTERNAL), None):
        fix = "pass the model's path, or load it with its external data"
        raise OpdockError(Diagnostic(f"the external data of tensor {unloaded.name!r} is not loaded", fix=fix))
    if sum(len(tensor.raw_data) for tensor in tensors) <= _LARGEST_INLINE:
        path.write_bytes(model.SerializeToString())
        return path
    outline = onnx.ModelProto(**fields_of(model, but={"graph"}), graph=fields_of(model.graph, but={"initializer"}))
    with open(path.with_name("weights"), "wb") as weights:
        for tensor in tensors:
            if len(data := tensor.raw_data) < _SMALLEST_EXTERNAL:
                outline.graph.initializer.append(tensor)
                continue
            moved = outline.graph.initializer.add(**fields_of(tensor, but={"raw_data"}))
            moved.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", weights.tell()), ("length", len(data))):
                moved.external_data.add(key=key, value=str(value))
            weights.write(data)
    path.write_bytes(outline.SerializeToString())
    return path
