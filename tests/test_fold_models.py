"""With every input dim fixed, `opdock convert` leaves nothing constant in the files of other producers."""

import onnx
import pytest

from oracle import binary
from oracle.folded import same
from oracle.foreign import NAMES, feeds_of, foreign_model
from oracle.marks import slow_except
from oracle.runtime import Session

QUICK = ["bert-traced", "gpt2-dynamo"]


@pytest.mark.parametrize("name", slow_except(QUICK, NAMES))
def test_no_node_has_only_constant_inputs(name, tmp_path):
    source, output = foreign_model(name), tmp_path / "out.onnx"
    original, inputs = Session(source), feeds_of(source)[0]
    sizes = {
        f"--dim={dim}={size}"
        for dims, x in zip(original.input_dims, inputs, strict=True)
        for dim, size in zip(dims, x.shape, strict=True)
        if isinstance(dim, str) and dim.isidentifier()
    }
    binary.run("convert", source, "-o", output, *sorted(sizes))
    graph = onnx.load(output, load_external_data=False).graph
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    left = [node.op_type for node in graph.node if constants.issuperset(node.input) or node.op_type == "Shape"]
    assert [op for op in left if op != "DequantizeLinear"] == []
    for got, want in zip(Session(output).run(inputs), original.run(inputs), strict=True):
        assert same(got, want, 1e-3, 1e-4)
