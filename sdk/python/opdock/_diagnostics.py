"""How failures and remarks reach the caller."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self


class Diagnostic(NamedTuple):
    """One message: the place, the cause and the fix. The last three fields describe an operator that was refused."""

    summary: str
    details: Sequence[str] = ()
    fix: str = ""
    severity: str = "error"
    operator: str | None = None
    nodes: int | None = None
    lowest_opset: int | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Reads one of the API's diagnostics."""
        return cls(**{name: fields[name] for name in cls._fields if name in fields}, nodes=fields.get("count"))

    def __str__(self) -> str:
        lines = [self.summary, *self.details, *([f"try: {self.fix}"] if self.fix else [])]
        return "\n  ".join(map(_printable, lines))


class OpdockError(RuntimeError):
    """A job failed. `diagnostics` says why."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class VerificationError(OpdockError):
    """The model was written, and ONNX Runtime's results are not those of PyTorch, or of the original file.

    The attributes describe the first node of the program that diverges. They are None if none was found.
    """

    node: str | None = None
    operator: str | None = None
    module: str | None = None
    source: str | None = None


class OpdockWarning(UserWarning):
    """A remark on a job that succeeded."""


def warn(diagnostic: Diagnostic, depth: int) -> None:
    """Issues a warning at the user's call, which is `depth` calls above the one to this function."""
    warnings.warn(str(diagnostic), OpdockWarning, stacklevel=depth + 2)


def _printable(text: str) -> str:
    # Names come from models and plugins, and must not steer a terminal.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
