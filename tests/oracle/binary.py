"""Finds and runs the opdock binary."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "examples" / "demo.pt2"


class Refused(AssertionError):
    """opdock failed the way it should: exit status 1, and the cause on stderr."""


class Invalid(AssertionError):
    """opdock crashed, or wrote a file that is not valid ONNX of the opset asked for."""


def opdock() -> Path:
    """Returns $OPDOCK_BIN, or else the binary that `make build` wrote in this checkout."""
    path = Path(os.environ.get("OPDOCK_BIN") or ROOT / "build" / "bin" / "opdock")
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; run `make build`, or set OPDOCK_BIN")
    return path


def run(*arguments: str | Path, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs opdock, which must end with `status` and without a Go trace. The options are those of subprocess.run."""
    done = subprocess.run([opdock(), *arguments], capture_output=True, text=True, check=False, **options)
    assert done.returncode == status and "goroutine " not in done.stderr, f"status {done.returncode}: {done.stderr}"
    return done


def export(program: Path, output: Path, opset: int, flags: Sequence[str] = ()) -> str:
    """Runs `opdock export` and returns what it wrote to stderr."""
    command = [opdock(), "export", program, "-o", output, "--opset", str(opset), *flags]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == 0:
        return done.stderr
    if done.returncode == 1 and done.stderr.strip() and "\ngoroutine " not in done.stderr:
        raise Refused(done.stderr.strip())
    raise Invalid(f"opdock ended with status {done.returncode}: {done.stderr.strip()}")
