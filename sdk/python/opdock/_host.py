"""Sends a job to the daemon, if one is named, or else to the program."""

import json
import operator
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opdock._diagnostics import Diagnostic, OpdockError

StrPath = str | os.PathLike[str]

# From the package up to the prefix that it was installed under: opdock, site-packages, python3.N, lib, the prefix.
_PREFIX_DEPTH = 5


class Host(NamedTuple):
    """Who does the jobs. A daemon has its own configuration and plugins."""

    socket: StrPath | None
    config: StrPath | None
    plugin_dirs: Sequence[StrPath]

    def run(self, job: str, request: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the reply to `POST /v1/<job>`, or raises its diagnostics."""
        given = {key: value for key, value in request.items() if value is not None}
        body = json.dumps(given, default=operator.index).encode()  # The default is for NumPy's integers.
        socket = self.socket or os.environ.get("OPDOCK_SOCKET")
        if socket and (self.config or self.plugin_dirs):
            raise ValueError(f"config and plugin_dirs cannot apply: the daemon at {socket} uses its own")
        reply = _post(os.fspath(socket), job, body) if socket else self._spawn(job, body)
        if "error" in reply:
            raise OpdockError(*map(Diagnostic.from_json, reply["diagnostics"]))
        return reply

    def _spawn(self, job: str, body: bytes) -> dict[str, Any]:
        command = [_program(), "request", job, *(f"--plugin-dir={os.fspath(folder)}" for folder in self.plugin_dirs)]
        if self.config:
            command.append(f"--config={os.fspath(self.config)}")
        try:
            done = subprocess.run(command, input=body, capture_output=True, check=False)
        except OSError as error:
            raise OpdockError(Diagnostic(f"cannot run {command[0]}: {error.strerror}")) from None
        try:
            return dict(json.loads(done.stdout))
        except ValueError:
            said = done.stderr.decode(errors="replace").splitlines()
            raise OpdockError(Diagnostic(f"{command[0]} ended with status {done.returncode}", said)) from None


def absolute(path: StrPath) -> str:
    """Spells a path for a daemon, which has another working folder."""
    return str(Path(path).absolute())


def _program() -> str:
    if named := os.environ.get("OPDOCK_BIN"):
        return named
    for prefix in Path(__file__).parents[:_PREFIX_DEPTH]:
        if (prefix / "libexec" / "opdock").is_dir() and (prefix / "bin" / "opdock").is_file():
            return str(prefix / "bin" / "opdock")
    if found := shutil.which("opdock"):
        return found
    fix = "install this package with pip, put opdock on the PATH, or set OPDOCK_BIN"
    raise OpdockError(Diagnostic("cannot find the opdock program", fix=fix))


def _post(path: str, job: str, body: bytes) -> dict[str, Any]:
    import http.client
    import socket

    connection = http.client.HTTPConnection("opdock")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.connect(path)
        connection.request("POST", f"/v1/{job}", body, {"Content-Type": "application/json"})
        return dict(json.load(connection.getresponse()))
    except (OSError, ValueError, http.client.HTTPException) as error:
        fix = "start it with opdock serve, or name no socket and unset OPDOCK_SOCKET"
        raise OpdockError(Diagnostic(f"no answer from a daemon at {path}: {error}", fix=fix)) from None
    finally:
        connection.close()


def weight_errors(reply: dict[str, Any]) -> dict[str, float]:
    """Returns the relative errors that a reply lists, by the weight's name."""
    return {loss["name"]: loss["error"] for loss in reply.get("weights", {}).get("worst", ())}


def target_fields(target: StrPath | None, forbid: Sequence[str], plain: bool) -> dict[str, Any]:
    """Returns the fields of a request that say what will run the model."""
    name = target and os.fspath(target)
    return {
        "target": absolute(name) if name and name.lower().endswith(".toml") else name,
        "forbid": (forbid.split(",") if isinstance(forbid, str) else list(forbid)) or None,
        "plain": plain or None,
    }
