"""The functions that export a model and that write its traced graph."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opdock._diagnostics import Diagnostic, warn
from opdock._files import check_traced_output, workspace, write_traced
from opdock._host import Host, StrPath, absolute, target_fields, weight_errors
from opdock._runtime import open_session

if TYPE_CHECKING:
    from opdock._example import Example

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]

# The host's own default. A `symbolic` method may ask for the opset before the host has chosen one.
_DEFAULT_OPSET = 18


class ExportResult(NamedTuple):
    """What an export wrote. `inputs` and `outputs` give each name's type, such as "f32[batch,3]"."""

    path: Path
    data_files: list[Path]
    opset: int
    nodes: int
    inputs: dict[str, str]
    outputs: dict[str, str]
    guards: list[str]
    # With `weights`, the relative errors of the tensors that lost the most, by name.
    weight_errors: dict[str, float]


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
    target: StrPath | None = None,
    forbid: Sequence[str] = (),
    plain: bool = False,
    weights: str | None = None,
    unchecked: bool = False,
    training: Any = False,
    dims: Mapping[str, int] | None = None,
    socket: StrPath | None = None,
    config: StrPath | None = None,
    plugin_dirs: Sequence[StrPath] = (),
) -> ExportResult:
    """Writes a model to the ONNX file `f`.

    `model` is a module or a function with its example `args` and `kwargs`, an `ExportedProgram`, a TorchScript module,
    or the path of a `.pt2` or a traced graph. The arguments that `torch.onnx.export` has mean what they do there, and
    `opset` is short for `opset_version`. With `dynamo=None`, what `torch.export` cannot capture is traced.

    `verify` runs the file in ONNX Runtime on the example and at other sizes, and raises `VerificationError` if it is
    further from PyTorch than `tolerance`. `contrib` allows ONNX Runtime's fused operators, and `dims` fixes dynamic
    dims by name. `unchecked` leaves the checks of the guards out of the model, and `training` allows active dropout.
    `target`, `forbid` and `plain` fit the model to what will run it. `weights` stores large weights as "int4", "int8"
    or "float16"; `verify` then holds the model to PyTorch before that step, unless a `tolerance` is given.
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
        **target_fields(target, forbid, plain),
        "weights": weights,
        "unchecked": unchecked or None,
        # torch.onnx.export takes a TrainingMode, all of whose members are true.
        "training": (bool(training) and getattr(training, "name", "") != "EVAL") or None,
        "dims": dims and dict(dims),
    }
    if isinstance(model, str | os.PathLike):
        if verify or dynamic_shapes or dynamic_axes:
            raise ValueError("verify, dynamic_shapes and dynamic_axes take a module or a program, not a path")
        reply = host.run("export", {**request, "input": absolute(model)})
    else:
        from opdock._example import Example

        example = Example(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes, by_signature=dynamo is False)
        reply = _export_live(host, request, example, dynamo, verify, tolerance)
    # The host warns where it has no example inputs to check. A capture of ours and a checked program need none.
    if isinstance(model, str | os.PathLike) or getattr(model, "example_inputs", ()) is None:
        for diagnostic in reply.get("diagnostics", ()):
            warn(Diagnostic.from_json(diagnostic), 1)
    guards = reply.get("guards", [])
    if guards:
        summary = "the model holds only where the program's guards do, and does not check them"
        if reply.get("checked"):
            summary = "the model checks the program's guards, and a run outside them fails"
        warn(Diagnostic(summary, guards, severity="note"), 1)
    inputs, outputs = ({port["name"]: port["type"] for port in reply[side]} for side in ("inputs", "outputs"))
    data_files = [Path(name) for name in reply.get("data_files", ())]
    return ExportResult(
        Path(f), data_files, reply["opset"], reply["nodes"], inputs, outputs, guards, weight_errors(reply)
    )


def trace(
    model: Any,
    args: Any,
    f: StrPath,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: DynamicAxes | None = None,
    socket: StrPath | None = None,
    config: StrPath | None = None,
    plugin_dirs: Sequence[StrPath] = (),
) -> None:
    """Writes a model's traced graph to `f`, and its weights beside it, for `opdock export` to read without Python."""
    from opdock._capture import traced
    from opdock._example import Example
    from opdock._state import Snapshot, exporting

    check_traced_output(Path(f))
    example = Example(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes)
    rehearse = functools.partial(_rehearse, Host(socket, config, plugin_dirs), Path(f))
    with exporting():
        captured = traced(example, Snapshot(model), rehearse)
    write_traced(Path(f), lambda path: captured.graph.save(path, captured.guards))


def _export_live(
    host: Host, request: dict[str, Any], example: "Example", dynamo: bool | None, verify: bool, tolerance: float | None
) -> dict[str, Any]:
    from opdock._capture import capture
    from opdock._state import Snapshot, exporting
    from opdock._verify import check, check_reply

    output, state = Path(request["output"]), Snapshot(example.model)
    # Beside the output there is room for the weights, and a daemon can see them.
    with workspace(output) as folder, exporting():
        rehearse = functools.partial(_rehearse, host, output)
        captured = capture(example, state, dynamo, request["opset"] or _DEFAULT_OPSET, rehearse)
        request = {
            **request,
            "input": str(folder / "captured"),
            **captured.graph.save(folder / "captured", captured.guards),
        }
        if example.has_small_axis() and not request["dims"]:
            # A rule's guard may exclude size 1, or every other. That must be known before the output is replaced.
            with workspace(output) as scratch:
                trial = host.run("export", {**request, "output": str(scratch / "trial.onnx")})
            check_reply(trial, captured.graph, example)
        reply = host.run("export", request)
        if verify:
            if request["weights"] and tolerance is None:
                open_session(request["output"])
                request = {**request, "weights": None, "opset": reply["opset"], "output": str(folder / "exact.onnx")}
            verified = reply if request["output"] == str(output) else host.run("export", request)
            probing = {**request, "output": str(folder / "probed.onnx"), "probe": True}
            check(captured, example, state, verified, tolerance, lambda: host.run("export", probing))
    return reply


def _rehearse(host: Host, beside: Path, save: Callable[[Path], None]) -> dict[str, Any]:
    """Exports a traced graph only for the dims in the reply."""
    with workspace(beside) as folder:
        save(folder / "traced.onnx")
        files = {"input": str(folder / "traced.onnx"), "output": str(folder / "model.onnx")}
        return host.run("export", {**files, "opset": _DEFAULT_OPSET, "training": True})
