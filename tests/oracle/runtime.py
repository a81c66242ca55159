"""Validates ONNX files, and runs them on ONNX Runtime."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from oracle.binary import Invalid
from oracle.compare import Wrong


class WouldNotRun(AssertionError):
    """ONNX Runtime could not load or run the model."""


def validate(path: Path, opset: int) -> onnx.ModelProto:
    """Returns the model, without external data, if it passes onnx's full check and imports `opset`."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Invalid(f"onnx.checker: {error}") from None
    model = onnx.load(path, load_external_data=False)
    written = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if written != [opset]:
        raise Invalid(f"the model imports opset {written}, want [{opset}]")
    return model


class Session:
    """A model on one CPU thread. Graph optimisation is off: it has bugs of its own, and can hide ours."""

    def __init__(self, path: Path) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise WouldNotRun(f"loading: {error}") from None
        self.input_names: list[str] = [value.name for value in self._session.get_inputs()]
        self.input_dims: list[list[int | str]] = [value.shape for value in self._session.get_inputs()]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the model's outputs, which must all be tensors."""
        outputs = self.run_all(inputs)
        tensors = [output for output in outputs if output is not None]
        if len(tensors) != len(outputs):
            raise Wrong("an output is not a tensor")
        return tensors

    def run_all(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray | None]:
        """Returns the model's outputs, with None for a sequence, a map or an absent optional."""
        if len(inputs) != len(self.input_names):
            raise Wrong(f"the model has {len(self.input_names)} inputs, want {len(inputs)}")
        arrays = [np.asarray(array, order="C") for array in inputs]
        try:
            if any(array.dtype == object for array in arrays):  # Strings have no OrtValue form.
                results = self._session.run(None, dict(zip(self.input_names, arrays, strict=True)))
                return [result if isinstance(result, np.ndarray) else None for result in results]
            feeds = dict(zip(self.input_names, map(_to_ort, arrays), strict=True))
            values = self._session.run_with_ort_values(None, feeds)
        except Exception as error:
            raise WouldNotRun(f"running on {[list(array.shape) for array in arrays]}: {error}") from None
        return [_from_ort(value) if value.has_value() and value.is_tensor() else None for value in values]

    def run_nested(self, inputs: Sequence[Any]) -> list[Any]:
        """Takes and returns sequences as lists, maps as dicts and absent optionals as None, beside tensors."""
        ports = [*self._session.get_inputs(), *self._session.get_outputs()]
        if all(port.type.startswith("tensor(") and port.type != "tensor(string)" for port in ports):
            return self.run_all(inputs)
        try:
            return self._session.run(None, dict(zip(self.input_names, inputs, strict=True)))
        except Exception as error:
            raise WouldNotRun(f"running: {error}") from None


def _to_ort(array: np.ndarray) -> ort.OrtValue:
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


def _from_ort(value: ort.OrtValue) -> np.ndarray:
    if value.element_type() == onnx.TensorProto.STRING:
        return value.numpy()
    # OrtValue.numpy knows neither bfloat16 nor the float8 types.
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return onnx.numpy_helper.to_array(tensor)
