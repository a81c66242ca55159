"""ONNX's own node tests, cached in the forms that the tests of infer and of convert need."""

import copy
import json
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from oracle.store import cache_root, fill

SMALL = 16


def node_cases() -> Path:
    """Returns a folder with each case as NAME.onnx, and what their outputs really are in expected.json.

    The outputs' types are stripped, and small inputs are made constant.
    """
    folder = cache_root() / f"onnx-nodes-{onnx.__version__}"
    fill(folder, _write)
    return folder


def constant_cases() -> Path:
    """Returns a folder with the cases whose values are all tensors, as NAME.onnx.

    The inputs are initializers, and the expected outputs are the initializers of NAME.expected.
    """
    folder = cache_root() / f"onnx-constant-nodes-{onnx.__version__}"
    fill(folder, _write_constant)
    return folder


class RunnableCase(NamedTuple):
    """A case as it is, with its encoded inputs and the outputs that it expects."""

    name: str
    model: onnx.ModelProto
    inputs: list[bytes]
    outputs: list[bytes]


def runnable_cases(every: int) -> Iterator[RunnableCase]:
    """Yields one case in `every`."""
    folder = cache_root() / f"onnx-node-runs-{onnx.__version__}"
    fill(folder, _write_with_samples)
    for name, model, inputs, outputs in pickle.loads((folder / "cases").read_bytes())[::every]:
        yield RunnableCase(name, onnx.load_from_string(model), inputs, outputs)


def decode(sample: Sequence[bytes], declared: Iterable[onnx.ValueInfoProto]) -> list[Any]:
    """Reads the inputs or the outputs of a case."""
    readers: dict[str, Callable[[bytes], Any]] = {
        "tensor_type": lambda data: onnx.numpy_helper.to_array(onnx.TensorProto.FromString(data)),
        "sequence_type": lambda data: onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(data)),
        "optional_type": lambda data: onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(data)),
    }
    return [readers[value.type.WhichOneof("value")](data) for data, value in zip(sample, declared, strict=True)]


def frozen(model: onnx.ModelProto, sample: Sequence[bytes], chosen: Callable[[int, Any], bool]) -> list[bytes]:
    """Makes constants of the tensor inputs that are chosen by index and value, and returns the sample of the others."""
    rest = []
    for index, (data, value) in enumerate(zip(sample, list(model.graph.input), strict=True)):
        if not value.type.HasField("tensor_type") or not chosen(index, decode([data], [value])[0]):
            rest.append(data)
            continue
        model.graph.initializer.add().ParseFromString(data)
        model.graph.initializer[-1].name = value.name
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)
    return rest


def _encode(value: Any, declared: onnx.TypeProto) -> bytes:
    if declared.HasField("sequence_type"):
        value = onnx.numpy_helper.from_list(value)
    elif declared.HasField("optional_type"):
        value = onnx.numpy_helper.from_optional(value)
    elif not isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.from_array(np.asarray(value))
    return value.SerializeToString()


def _write_with_samples(folder: Path) -> None:
    cases = []
    for case in sorted(_all_cases(), key=lambda case: case.name):
        sides = zip(case.data_sets[0], (case.model.graph.input, case.model.graph.output), strict=True)
        samples = [[_encode(x, value.type) for x, value in zip(*side, strict=True)] for side in sides]
        cases.append((case.name, case.model.SerializeToString(), *samples))
    (folder / "cases").write_bytes(pickle.dumps(cases))


def _describe(value: Any, declared: onnx.TypeProto) -> dict[str, list[Any]]:
    """Returns what a value is as JSON: a tensor's type and dims, or those of a sequence's items."""
    kind = declared.WhichOneof("value")
    if kind == "optional_type":
        return {"optional_type": [] if value is None else [_describe(value, declared.optional_type.elem_type)]}
    if kind == "sequence_type":
        return {"sequence_type": [_describe(item, declared.sequence_type.elem_type) for item in value]}
    dims = value.dims if isinstance(value, onnx.TensorProto) else np.shape(value)
    return {"tensor_type": [declared.tensor_type.elem_type, list(dims)]}


def _tensor(value: Any) -> onnx.TensorProto:
    return value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))


def _freeze_inputs(graph: onnx.GraphProto, values: Sequence[Any], largest: float) -> None:
    for declared, value in zip(list(graph.input), values, strict=False):
        if not declared.type.HasField("tensor_type"):
            continue
        tensor = _tensor(value)
        if np.prod(tensor.dims) <= largest:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = declared.name
            graph.input.remove(declared)


def _all_cases() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def _standard_cases() -> list[Any]:
    return [case for case in _all_cases() if all(entry.domain in ("", "ai.onnx") for entry in case.model.opset_import)]


def _write_constant(folder: Path) -> None:
    for case in _standard_cases():
        model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
        if all(value.type.HasField("tensor_type") for value in (*model.graph.input, *model.graph.output)):
            _freeze_inputs(model.graph, inputs, np.inf)
            model.ir_version = max(model.ir_version, 4)
            onnx.save(model, folder / f"{case.name}.onnx")
            expected = onnx.GraphProto(initializer=[_tensor(value) for value in outputs])
            (folder / f"{case.name}.expected").write_bytes(expected.SerializeToString())


def _write(folder: Path) -> None:
    expected = {}
    for case in _standard_cases():
        model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
        expected[case.name] = [_describe(v, o.type) for v, o in zip(outputs, model.graph.output, strict=True)]
        _freeze_inputs(model.graph, inputs, SMALL)
        model.ir_version = max(model.ir_version, 4)
        del model.graph.value_info[:]
        for output in model.graph.output:
            output.ClearField("type")
        onnx.save(model, folder / f"{case.name}.onnx")
    (folder / "expected.json").write_text(json.dumps(expected))
