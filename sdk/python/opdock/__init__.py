"""Exports PyTorch models to ONNX at any opset, simplifies ONNX models, and infers their symbolic shapes.

This is a client: the `opdock` program or its daemon does the work. PyTorch is imported only to export a live model.
"""

from opdock._convert import ConvertResult, convert
from opdock._diagnostics import Diagnostic, OpdockError, OpdockWarning, VerificationError
from opdock._export import ExportResult, export, trace
from opdock._infer import infer_shapes
from opdock._llm import LlmResult, export_llm

__all__ = [
    "ConvertResult",
    "Diagnostic",
    "ExportResult",
    "LlmResult",
    "OpdockError",
    "OpdockWarning",
    "VerificationError",
    "convert",
    "export",
    "export_llm",
    "infer_shapes",
    "trace",
]
