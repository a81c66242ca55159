"""`opdock infer` on ONNX's own node tests."""

import json
from pathlib import Path

import onnx

from oracle.daemon import Daemon
from oracle.node_cases import node_cases

INEXACT = Path(__file__).with_name("infer_inexact_nodes.txt")


def judge(claim, actual):
    """Yields "wrong" for each claim that is false, and "inexact" for each that is missing."""
    kind = claim.WhichOneof("value")
    if kind is None:
        yield "inexact"
    elif kind not in actual:
        yield "wrong"
    elif kind != "tensor_type":
        for item in actual[kind]:
            yield from judge(getattr(claim, kind).elem_type, item)
    else:
        tensor, (elem_type, dims) = claim.tensor_type, actual[kind]
        if tensor.elem_type != elem_type:
            yield "wrong" if tensor.elem_type else "inexact"
        if not tensor.HasField("shape"):
            yield "inexact"
        elif len(tensor.shape.dim) != len(dims):
            yield "wrong"
        else:
            for dim, size in zip(tensor.shape.dim, dims, strict=True):
                if not dim.HasField("dim_value"):
                    yield "inexact"
                elif dim.dim_value != size:
                    yield "wrong"


def test_none_is_wrong_and_all_but_the_listed_are_exact(tmp_path):
    folder = node_cases()
    expected = json.loads((folder / "expected.json").read_text())
    verdicts = {}
    with Daemon() as daemon:
        for name, outputs in expected.items():
            if error := daemon.infer(folder / f"{name}.onnx", tmp_path / "out.onnx"):
                verdicts[f"{name}: {error}"] = "wrong"
                continue
            claims = onnx.load(tmp_path / "out.onnx").graph.output
            found = {v for claim, actual in zip(claims, outputs, strict=True) for v in judge(claim.type, actual)}
            verdicts[name] = "wrong" if "wrong" in found else "inexact" if found else "exact"
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == []
    listed = [line for line in INEXACT.read_text().splitlines() if not line.startswith("#")]
    assert sorted(name for name, verdict in verdicts.items() if verdict == "inexact") == listed
