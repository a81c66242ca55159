"""How time and memory grow from graphs of 10,000 nodes to 100,000."""

import functools
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.timing import RUNS, Figures, peak_memory, request, seconds
from oracle.daemon import Daemon

# A chain takes turns between two operators. A concatenation adds a column, so no later question repeats.
_CHAINS = {
    "export": {"repeated": ("relu", "tanh"), "no repeats": ("relu", "cat"), "alternating": ("flip", "cat")},
    "infer": {"repeated": ("Relu", "Tanh"), "no repeats": ("Relu", "Concat"), "alternating": ("Round", "Concat")},
    "convert": {"repeated": ("Relu", "Tanh"), "no repeats": ("Relu", "Concat"), "rewritten": None},
}


def measure(jobs: list[str], folder: Path) -> Figures:
    """Times each of the jobs, or all, on each kind of chain."""
    figures: Figures = {}
    output = folder / "chain.out.onnx"
    for job in jobs or _CHAINS:
        for kind, operators in _CHAINS[job].items():
            row = figures[f"{job}, {kind}"] = {}
            for size, count in (("small", 10_000), ("large", 100_000)):
                make = _program if job == "export" else _model
                source = make(operators, count, folder) if operators else _blocks(count, folder)
                with Daemon() as daemon:
                    # Both sizes get as many runs, since the first ones pay for growing a new daemon's heap.
                    row[size] = seconds(functools.partial(request, daemon, job, source, output), least_runs=RUNS)
                row[size + " memory"] = peak_memory(job, source, "-o", output)
            print(job, kind, row, flush=True)
    return figures


def _model(operators: tuple[str, str], count: int, folder: Path) -> Path:
    nodes = []
    for i in range(count):
        joins = operators[i % 2] == "Concat"
        inputs, attributes = ([f"v{i}", "v0"], {"axis": 1}) if joins else ([f"v{i}"], {})
        nodes.append(helper.make_node(operators[i % 2], inputs, [f"v{i + 1}"], **attributes))
    return _save(nodes, ["batch", 1], [], folder)


def _blocks(count: int, folder: Path) -> Path:
    """Writes blocks of ten nodes, each with weights of its own, that rewrite rules turn into a Conv and a Tanh."""
    rng, nodes = np.random.default_rng(0), []
    weights = [numpy_helper.from_array(np.int64([0, 0, 1, 0, 0, 1]), "pads")]
    for i in range(count // 10):
        for name, dims in (("w", (2, 2, 3)), ("n", (2,))):
            weights.append(numpy_helper.from_array(rng.random(dims, np.float32), f"{name}{i}"))
        steps = [
            ("Pad", ["pads"], {}),
            ("Conv", [f"w{i}"], {}),
            ("BatchNormalization", [f"n{i}"] * 4, {}),
            *[("Transpose", [], {"perm": [0, 2, 1]})] * 2,
            ("Cast", [], {"to": onnx.TensorProto.FLOAT}),
            ("Tanh", [], {}),
            ("Identity", [], {}),
            ("Reshape", [f"shape{i}"], {}),
        ]
        nodes.append(helper.make_node("Shape", [f"v{9 * i}"], [f"shape{i}"]))
        for at, (op, rest, attributes) in enumerate(steps, 9 * i):
            nodes.append(helper.make_node(op, [f"v{at}", *rest], [f"v{at + 1}"], **attributes))
    return _save(nodes, ["batch", 2, 8], weights, folder)


def _save(nodes: list[onnx.NodeProto], dims: list[int | str], weights: list[onnx.TensorProto], folder: Path) -> Path:
    first = helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, dims)
    last = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), folder / "chain.onnx")
    return folder / "chain.onnx"


def _program(operators: tuple[str, str], count: int, folder: Path) -> Path:
    """Writes the .pt2 directly, since PyTorch would take many minutes to capture so many nodes."""

    def tensor(i: int) -> dict[str, Any]:
        return {"as_tensor": {"name": f"v{i}"}}

    def recorded(columns: int) -> dict[str, Any]:
        sizes, strides = ([{"as_int": n} for n in pair] for pair in ((2, columns), (columns, 1)))
        return {"dtype": 7, "sizes": sizes, "strides": strides, "storage_offset": {"as_int": 0}, "layout": 7}

    nodes, values, columns = [], {"v0": recorded(1)}, 1
    for i in range(count):
        arguments: dict[str, Any] = {"self": tensor(i)}
        if operators[i % 2] == "flip":
            arguments["dims"] = {"as_ints": [1]}
        elif operators[i % 2] == "cat":
            arguments = {"tensors": {"as_tensors": [{"name": f"v{i}"}, {"name": "v0"}]}, "dim": {"as_int": 1}}
            columns += 1
        inputs = [{"name": name, "arg": arg, "kind": 1} for name, arg in arguments.items()]
        target = f"torch.ops.aten.{operators[i % 2]}.default"
        nodes.append({"target": target, "inputs": inputs, "outputs": [tensor(i + 1)], "metadata": {}})
        values[f"v{i + 1}"] = recorded(columns)
    graph = {"inputs": [tensor(0)], "outputs": [tensor(count)], "nodes": nodes, "tensor_values": values}
    signature = {
        "input_specs": [{"user_input": {"arg": tensor(0)}}],
        "output_specs": [{"user_output": {"arg": tensor(count)}}],
    }
    document = {"graph_module": {"graph": graph, "signature": signature}, "schema_version": {"major": 8, "minor": 20}}
    with zipfile.ZipFile(folder / "chain.pt2", "w") as archive:
        archive.writestr("chain/archive_format", "pt2")
        archive.writestr("chain/archive_version", "0")
        archive.writestr("chain/byteorder", "little")
        archive.writestr("chain/models/model.json", json.dumps(document))
        archive.writestr("chain/data/weights/model_weights_config.json", '{"config": {}}')
        archive.writestr("chain/data/constants/model_constants_config.json", '{"config": {}}')
    return folder / "chain.pt2"
