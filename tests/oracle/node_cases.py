"""ONNX's own node tests, cached with the outputs' types stripped and small inputs made constant."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from oracle.store import cache_root, fill

SMALL = 16


def node_cases() -> Path:
    """Returns a folder with each case as NAME.onnx, and what their outputs really are in expected.json."""
    folder = cache_root() / f"onnx-nodes-{onnx.__version__}"
    fill(folder, _write)
    return folder


def _describe(value: Any, declared: onnx.TypeProto) -> dict[str, list[Any]]:
    """Returns what a value is as JSON: a tensor's type and dims, or those of a sequence's items."""
    kind = declared.WhichOneof("value")
    if kind == "optional_type":
        return {"optional_type": [] if value is None else [_describe(value, declared.optional_type.elem_type)]}
    if kind == "sequence_type":
        return {"sequence_type": [_describe(item, declared.sequence_type.elem_type) for item in value]}
    dims = value.dims if isinstance(value, onnx.TensorProto) else np.shape(value)
    return {"tensor_type": [declared.tensor_type.elem_type, list(dims)]}


def _freeze_small_inputs(graph: onnx.GraphProto, values: Sequence[Any]) -> None:
    for declared, value in zip(list(graph.input), values, strict=False):
        if not declared.type.HasField("tensor_type"):
            continue
        tensor = value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))
        if np.prod(tensor.dims) <= SMALL:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = declared.name
            graph.input.remove(declared)


def _write(folder: Path) -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    expected = {}
    for case in cases:
        model, (inputs, outputs) = case.model, case.data_sets[0]
        if any(entry.domain not in ("", "ai.onnx") for entry in model.opset_import):
            continue
        expected[case.name] = [_describe(v, o.type) for v, o in zip(outputs, model.graph.output, strict=True)]
        _freeze_small_inputs(model.graph, inputs)
        model.ir_version = max(model.ir_version, 4)
        del model.graph.value_info[:]
        for output in model.graph.output:
            output.ClearField("type")
        onnx.save(model, folder / f"{case.name}.onnx")
    (folder / "expected.json").write_text(json.dumps(expected))
