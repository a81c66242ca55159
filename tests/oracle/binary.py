"""Finds and runs the opdock binary."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path


class Refused(AssertionError):
    """opdock failed the way it should: exit status 1, and the cause on stderr."""


class Invalid(AssertionError):
    """opdock crashed, or wrote a file that is not valid ONNX of the opset asked for."""


def opdock() -> Path:
    """Returns $OPDOCK_BIN, or else the binary that `make build` wrote in this checkout."""
    path = Path(os.environ.get("OPDOCK_BIN") or Path(__file__).resolve().parents[2] / "build" / "bin" / "opdock")
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; run `make build`, or set OPDOCK_BIN")
    return path


def export(program: Path, output: Path, opset: int, flags: Sequence[str] = ()) -> str:
    """Runs `opdock export` and returns what it wrote to stderr."""
    command = [opdock(), "export", program, "-o", output, "--opset", str(opset), *flags]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == 0:
        return done.stderr
    if done.returncode == 1 and done.stderr.strip() and "\ngoroutine " not in done.stderr:
        raise Refused(done.stderr.strip())
    raise Invalid(f"opdock ended with status {done.returncode}: {done.stderr.strip()}")
