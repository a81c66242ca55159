"""The functions that export a model and that write its traced graph."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opdock._diagnostics import Diagnostic, OpdockError, warn
from opdock._host import Host, StrPath, absolute

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


class ExportResult(NamedTuple):
    """What an export wrote. `inputs` and `outputs` give each name's type, such as "f32[batch,3]"."""

    path: Path
    data_files: list[Path]
    opset: int
    nodes: int
    inputs: dict[str, str]
    outputs: dict[str, str]
    guards: list[str]


def export(
    model: Any,
    args: Any = (),
    f: StrPath | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    opset: int | None = None,
    opset_version: int | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: DynamicAxes | None = None,
    dynamo: bool | None = None,
    external_data: bool = False,
    verify: bool = False,
    tolerance: float | None = None,
    contrib: bool = False,
    dims: Mapping[str, int] | None = None,
    socket: StrPath | None = None,
    config: StrPath | None = None,
    plugin_dirs: Sequence[StrPath] = (),
) -> ExportResult:
    """Writes a model to the ONNX file `f`.

    `model` is a module or a function with its example `args` and `kwargs`, an `ExportedProgram`, a TorchScript module,
    or the path of a `.pt2` or a traced graph. The arguments that `torch.onnx.export` has mean what they do there, and
    `opset` is short for `opset_version`. With `dynamo=None`, what `torch.export` cannot capture is traced.

    `verify` runs the file in ONNX Runtime on the example, and raises `VerificationError` if it is further from PyTorch
    than `tolerance`. `contrib` allows ONNX Runtime's fused operators, and `dims` fixes dynamic dims by name.
    """
    if not isinstance(f, str | os.PathLike):
        raise TypeError('f must be the path to write, as in opdock.export(model, args, "model.onnx")')
    if None not in (opset, opset_version) and opset != opset_version:
        raise ValueError(f"opset is {opset} and opset_version is {opset_version}; give only one")
    host = Host(socket, config, plugin_dirs)
    request: dict[str, Any] = {
        "output": absolute(f),
        "opset": opset_version if opset is None else opset,
        "input_names": input_names and list(input_names),
        "output_names": output_names and list(output_names),
        "external_data": external_data,
        "contrib": contrib,
        "dims": dims and dict(dims),
    }
    if isinstance(model, str | os.PathLike):
        if verify or dynamic_shapes or dynamic_axes:
            raise ValueError("verify, dynamic_shapes and dynamic_axes take a module or a program, not a path")
        reply = host.run("export", {**request, "input": absolute(model)})
    else:
        from opdock._capture import capture

        with _workspace(Path(f)) as folder:
            path = Path(folder).absolute()
            captured = capture(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes, dynamo, path)
            request |= {"input": str(captured.path), "axis_names": captured.axis_names}
            reply = host.run("export", request)
            if verify:
                from opdock._verify import check

                probing = {**request, "output": str(path / "probed.onnx"), "probe": True}
                check(captured, reply, tolerance, lambda: host.run("export", probing))
    guards = reply.get("guards", [])
    if guards:
        warn(Diagnostic("the model holds only where the program's guards do", guards, severity="note"), 1)
    inputs, outputs = ({port["name"]: port["type"] for port in reply[side]} for side in ("inputs", "outputs"))
    data_files = [Path(name) for name in reply.get("data_files", ())]
    return ExportResult(Path(f), data_files, reply["opset"], reply["nodes"], inputs, outputs, guards)


def trace(
    model: Any,
    args: Any,
    f: StrPath,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: DynamicAxes | None = None,
) -> None:
    """Writes a model's traced graph to `f`, and its weights beside it, for `opdock export` to read without Python."""
    from opdock._example import Example
    from opdock._tracing import Trace

    example = Example(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes)
    Trace(example).save(Path(f))


def _workspace(output: Path) -> tempfile.TemporaryDirectory[str]:
    # Beside the output there is room for the weights, and a daemon can see them.
    try:
        return tempfile.TemporaryDirectory(prefix=".opdock-", dir=output.parent)
    except OSError as error:
        raise OpdockError(Diagnostic(f"cannot write {output}: {error.strerror}")) from None
