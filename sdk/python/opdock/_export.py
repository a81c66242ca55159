"""The functions that export a model and that write its traced graph."""

import contextlib
import functools
import os
import shutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

from opdock._diagnostics import Diagnostic, OpdockError, warn
from opdock._files import check_traced_output, temporary, workspace, write_traced
from opdock._host import Host, StrPath, absolute, target_fields, weight_errors
from opdock._options import check_options
from opdock._runtime import open_session

if TYPE_CHECKING:
    import onnx

    from opdock._capture import Captured, Settings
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
    # With state="io", the output that goes with each input of state, and the file that has their initial values.
    state: dict[str, str]
    state_file: Path | None


class _Owner:
    """Closes files when it is collected, since a tuple cannot be watched for that."""

    def __init__(self, files: contextlib.ExitStack) -> None:
        weakref.finalize(self, files.close)


class Unsaved(ExportResult):
    """An export that was given no path. Its files are temporary, and last as long as it does."""

    _host: Host
    _request: dict[str, Any]
    _files: _Owner

    @classmethod
    def of(cls, reply: dict[str, Any], host: Host, request: dict[str, Any], files: contextlib.ExitStack) -> Self:
        """Takes over the files of an export, and the capture among them."""
        result = cls(*_result(Path(request["output"]), reply))
        result._host, result._request, result._files = host, request, _Owner(files)
        return result

    @property
    def model_proto(self) -> "onnx.ModelProto":
        """The model, with its weights."""
        import onnx

        return onnx.load(self.path)

    def optimize(self) -> None:
        """Does nothing, as the model is simplified already. PyTorch's `ONNXProgram` has this method."""

    def save(self, destination: StrPath, *, external_data: bool | None = None) -> ExportResult:
        """Writes the model to a path, as `export` would have."""
        request = {**self._request, "output": absolute(destination)}
        if external_data is not None:
            request["external_data"] = external_data
        return _result(Path(destination), self._host.run("export", request))


def export(
    model: Any,
    args: Any = (),
    f: StrPath | IO[bytes] | None = None,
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
    state: str | None = None,
    unchecked: bool = False,
    training: Any = False,
    dims: Mapping[str, int] | None = None,
    decompositions: Mapping[Any, Callable[..., Any]] | None = None,
    custom_opsets: Mapping[str, int] | None = None,
    socket: StrPath | None = None,
    config: StrPath | None = None,
    plugin_dirs: Sequence[StrPath] = (),
    **options: Any,
) -> ExportResult:
    """Writes a model to `f`, a path or an open file. Without `f`, the result has a `save` method.

    `model` is a module or a function with its example `args` and `kwargs`, an `ExportedProgram`, a TorchScript module,
    or the path of a `.pt2` or a traced graph. The arguments that `torch.onnx.export` has mean what they do there, and
    `opset` is short for `opset_version`. With `dynamo=None`, each way of capturing is tried in turn.

    `verify` runs the file in ONNX Runtime on the example and at other sizes, and raises `VerificationError` if it is
    further from PyTorch than `tolerance`. `contrib` allows ONNX Runtime's fused operators, and `dims` fixes dynamic
    dims by name. `unchecked` leaves the checks of the guards out of the model, and `training` allows active dropout.
    `target`, `forbid` and `plain` fit the model to what will run it. `weights` stores large weights as "int4", "int8"
    or "float16"; `verify` then holds the model to PyTorch before that step, unless a `tolerance` is given.
    `state` allows writes to buffers: "io" makes each an input and an output, and "reset" starts each run afresh.
    `decompositions` maps an operator to a function, written in PyTorch, that replaces it.
    """
    if not (f is None or isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise TypeError('f must be a path or an open file, as in opdock.export(model, args, "model.onnx")')
    check_options(options)
    if None not in (opset, opset_version) and opset != opset_version:
        raise ValueError(f"opset is {opset} and opset_version is {opset_version}; give only one")
    host = Host(socket, config, plugin_dirs)
    mode = getattr(training, "name", "")  # torch.onnx.export takes a TrainingMode, all of whose members are true.
    request: dict[str, Any] = {
        "opset": opset_version if opset is None else opset,
        "input_names": input_names and list(input_names),
        "output_names": output_names and list(output_names),
        "external_data": external_data,
        "contrib": contrib,
        **target_fields(target, forbid, plain),
        "weights": weights,
        "state": state,
        "unchecked": unchecked or None,
        "training": (bool(training) and mode != "EVAL") or None,
        "dims": dims and dict(dims),
    }
    path = f if isinstance(f, str | os.PathLike) else None
    with contextlib.ExitStack() as files:
        output = Path(path) if path is not None else files.enter_context(temporary()) / "model.onnx"
        request["output"] = absolute(output if path is None else path)
        if isinstance(model, str | os.PathLike):
            if verify or dynamic_shapes or dynamic_axes or decompositions:
                live = "verify, dynamic_shapes, dynamic_axes and decompositions"
                raise ValueError(f"{live} take a module or a program, not a path")
            request["input"] = absolute(model)
            reply = host.run("export", request)
        else:
            from opdock._caches import example_of
            from opdock._capture import Settings
            from opdock._decompositions import by_overload
            from opdock._state import exporting, in_mode

            example = example_of(request, model, args, kwargs, dynamic_shapes, dynamic_axes, dynamo is False)
            opsets = {**(custom_opsets or {}), "": request["opset"] or _DEFAULT_OPSET}
            rehearse = functools.partial(_rehearse, host, output)
            settings = Settings(opsets, rehearse, by_overload(decompositions or {}), resets=state == "reset")
            # Beside the output there is room for the weights, and a daemon can see them.
            request["input"] = str(files.enter_context(workspace(output)) / "captured")
            with exporting(), in_mode(model, {"EVAL": False, "TRAINING": True}.get(mode)):
                reply = _export_live(host, request, example, settings, dynamo, verify, tolerance)
        result = _result(output, reply) if path is not None else Unsaved.of(reply, host, request, files.pop_all())
    if hasattr(f, "write"):
        _write(result, f)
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
    return result


def _result(path: Path, reply: dict[str, Any]) -> ExportResult:
    inputs, outputs = ({port["name"]: port["type"] for port in reply[side]} for side in ("inputs", "outputs"))
    data_files = [Path(name) for name in reply.get("data_files", ())]
    guards, errors = reply.get("guards", []), weight_errors(reply)
    state = {port["input"]: port["output"] for port in reply.get("state", ())}
    initial = Path(reply["state_file"]) if state else None
    written = data_files, reply["opset"], reply["nodes"], inputs, outputs, guards, errors, state, initial
    return ExportResult(path, *written)


def _write(result: ExportResult, file: Any) -> None:
    if result.data_files or result.state_file:
        beside = "external data" if result.data_files else "initial state"
        raise OpdockError(Diagnostic(f"cannot write a model with {beside} to an open file", fix="give a path"))
    with open(result.path, "rb") as written:
        shutil.copyfileobj(written, file)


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
    from opdock._capture import Settings, traced
    from opdock._example import Example
    from opdock._state import exporting

    check_traced_output(Path(f))
    example = Example(model, args, kwargs, input_names, dynamic_shapes, dynamic_axes)
    rehearse = functools.partial(_rehearse, Host(socket, config, plugin_dirs), Path(f))
    with exporting():
        captured = traced(example, Settings({}, rehearse, {}))
    write_traced(Path(f), lambda path: captured.graph.save(path, captured.guards))


def _export_live(
    host: Host,
    request: dict[str, Any],
    example: "Example",
    settings: "Settings",
    dynamo: bool | None,
    verify: bool,
    tolerance: float | None,
) -> dict[str, Any]:
    """Captures a model into the request's input, adds the fields that go with that, and returns the reply."""
    from opdock._survey import require_state_in_buffers
    from opdock._verify import check, check_reply
    from opdock._ways import export_somehow

    source = Path(request["input"])

    def run(captured: "Captured") -> dict[str, Any]:
        if request["state"] == "io" and captured.points is not None:
            require_state_in_buffers(captured.graph, example, example.snapshot())
        fields = captured.graph.save(source, captured.guards)
        if example.has_small_axis() and not request["dims"]:
            # A rule's guard may exclude size 1, or every other. That must be known before the output is replaced.
            with workspace(Path(request["output"])) as scratch:
                trial = host.run("export", {**request, **fields, "output": str(scratch / "trial.onnx")})
            check_reply(trial, captured.graph, example)
        reply = host.run("export", request | fields)
        request.update(fields)
        return reply

    captured, reply = export_somehow(example, settings, dynamo, run)
    if verify:
        verified = reply
        if request["weights"] and tolerance is None:
            open_session(request["output"])
            exact = {"weights": None, "opset": reply["opset"], "output": str(source.with_name("exact.onnx"))}
            request = request | exact
            verified = host.run("export", request)
        probing = {**request, "output": str(source.with_name("probed.onnx")), "probe": True}
        check(captured, example, example.snapshot(), verified, tolerance, lambda: host.run("export", probing))
    return reply


def _rehearse(host: Host, beside: Path, save: Callable[[Path], None]) -> dict[str, Any]:
    """Exports a traced graph only for the dims in the reply."""
    with workspace(beside) as folder:
        save(folder / "traced.onnx")
        files = {"input": str(folder / "traced.onnx"), "output": str(folder / "model.onnx")}
        return host.run("export", {**files, "opset": _DEFAULT_OPSET, "training": True, "state": "reset"})
