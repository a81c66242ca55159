"""Exports PyTorch models to ONNX at any opset, and infers the symbolic shapes of ONNX models.

This is a client: the `opdock` program or its daemon does the work. PyTorch is imported only to export a live model.
"""

from opdock._diagnostics import Diagnostic, OpdockError, OpdockWarning, VerificationError
from opdock._export import ExportResult, export, trace
from opdock._infer import infer_shapes

__all__ = [
    "Diagnostic",
    "ExportResult",
    "OpdockError",
    "OpdockWarning",
    "VerificationError",
    "export",
    "infer_shapes",
    "trace",
]
