"""A damaged node is inferred or refused with a cause. It is never a fault of the plugin."""

import random

import onnx
import pytest

from oracle.daemon import Daemon
from oracle.marks import slow
from oracle.node_cases import node_cases

NUMBERS = [0, -1, 1, 2, -2, 7, -7, 100, 2**31, 2**63 - 1, -(2**63)]


def damage_tensor(rng, graph, name):
    """Replaces a value by an input or a constant of other dims, or of no known type."""
    kinds = [t.data_type for t in graph.initializer if t.name == name]
    kinds += [v.type.tensor_type.elem_type for v in graph.input if v.name == name]
    kind, new = kinds[0] if kinds and kinds[0] else onnx.TensorProto.FLOAT, f"damaged{rng.random()}"
    if kind in (onnx.TensorProto.INT64, onnx.TensorProto.FLOAT) and rng.random() < 0.6:
        dims = rng.choice([[], [0], [1], [1], [2], [4]])
        values = rng.choices(NUMBERS, k=dims[0] if dims else 1)
        graph.initializer.append(onnx.helper.make_tensor(new, kind, dims, values))
    else:
        dims = rng.choices([0, 1, 2, 3, "N", 2**62], k=rng.randint(0, 5)) if rng.random() < 0.8 else None
        graph.input.append(onnx.helper.make_tensor_value_info(new, kind, dims))
    return new


def damage(rng, model):
    node = rng.choice(model.graph.node)
    kind = rng.choice(["input", "input", "input", "arity", "attribute", "attribute", "opset"])
    if kind == "input" and node.input:
        i = rng.randrange(len(node.input))
        node.input[i] = damage_tensor(rng, model.graph, node.input[i]) if rng.random() < 0.9 else ""
    elif kind == "arity":
        names = rng.choice([node.input, node.output])
        if names and rng.random() < 0.5:
            model.graph.ClearField("output")
            names.pop()
        else:
            names.append(names[0] if names is node.input and names else "")
    elif kind == "opset":
        model.opset_import[0].version = rng.randint(1, 30)
    elif names := sorted(onnx.defs.get_schema(node.op_type).attributes):
        name = rng.choice(names)
        value = rng.choice([*NUMBERS, "x", None, *[rng.choices(NUMBERS, k=k) for k in (1, 2, 4)]])
        kept = [a for a in node.attribute if a.name != name]
        node.ClearField("attribute")
        node.attribute.extend(kept + ([] if value is None else [onnx.helper.make_attribute(name, value)]))


@pytest.mark.parametrize("rounds", [3, slow(60)])
def test_no_rule_faults(rounds, tmp_path):
    by_operator = {}
    for path in sorted(node_cases().glob("*.onnx")):
        if "expanded" not in path.name and path.stat().st_size < 10_000:
            model = onnx.load(path)
            by_operator.setdefault(model.graph.node[-1].op_type, []).append(model)
    rng, errors = random.Random(0), []
    with Daemon() as daemon:
        for models in list(by_operator.values()) * rounds:
            model = onnx.ModelProto()
            model.CopyFrom(rng.choice(models))
            for _ in range(rng.randint(1, 2)):
                damage(rng, model)
            onnx.save(model, tmp_path / "in.onnx")
            errors.append(daemon.infer(tmp_path / "in.onnx", tmp_path / "out.onnx"))
    assert sum(map(bool, errors)) > len(errors) / 10
    faults = {error for error in errors if "shape rule" in error or "panic" in error}
    assert not faults, "\n".join(faults)
