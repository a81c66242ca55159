"""Higher-order operators, regions, and nodes that a program spells out itself."""

import onnx
import pytest
import torch
import torchvision
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch._higher_order_ops.associative_scan import associative_scan
from torch.export import Dim

from oracle import binary
from oracle.assertions import assert_exports, assert_refused, op_types, save_program
from oracle.capture import Function, record
from oracle.marks import slow
from oracle.store import save_runs
from oracle.verify import verify

ROWS = ({0: Dim.DYNAMIC},)
OPSETS = (9, 11, 18)


class Branches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x):
        def inner(y):
            return torch.cond(y.max() > 5, lambda z: z * 2, lambda z: z.reshape(z.shape[0] * 3).cos().view(-1, 3), (y,))

        by_data = torch.cond(x.sum() > 0, inner, lambda y: self.linear(y), (x,))
        by_size = torch.cond(x.shape[0] > 3, lambda y: y.sum(0), lambda y: y.amax(0), (x,))
        return by_data, by_size


@pytest.mark.parametrize("decompose", [False, True])
def test_cond_is_if(decompose):
    others = [(-torch.rand(2, 3),), (torch.rand(5, 3) + 9,), (torch.rand(1, 3),)]
    models = assert_exports(
        Branches(), (torch.rand(4, 3),), dynamic_shapes=ROWS, other_inputs=others, opsets=OPSETS, decompose=decompose
    )
    assert all("If" in op_types(model) for model in models.values())


def test_while_loop_is_loop():
    def double_until_large(x):
        def body(steps, y):
            return steps + 1, y * 2 + x.mean()

        return torch.while_loop(lambda steps, y: y.sum() < 100, body, (torch.zeros((), dtype=torch.int64), x.clone()))

    others = [(torch.full((2, 3), 50.0),), (torch.rand(1, 3),)]
    models = assert_exports(
        double_until_large, (torch.rand(4, 3),), dynamic_shapes=ROWS, other_inputs=others, opsets=OPSETS
    )
    assert all("Loop" in op_types(model) for model in models.values())


def test_scan_and_map_are_scan():
    def recur(x):
        def step(state, row):
            state = (state + row).tanh()
            return state, state.sum()

        final, sums = scan(step, torch.zeros(3), x)
        _, backwards = scan(step, torch.ones(3), x, reverse=True)
        return final, sums, backwards, map_rows(lambda row, bias: row.sin() + bias, x, x.mean())

    others = [(torch.rand(7, 3),), (torch.rand(1, 3),)]
    models = assert_exports(recur, (torch.rand(4, 3),), dynamic_shapes=ROWS, other_inputs=others)
    assert all("Scan" in op_types(model) for model in models.values())


def test_a_refusal_inside_a_branch_names_the_operator():
    def branch(x):
        return torch.cond(x.sum() > 0, lambda y: torchvision.ops.nms(y, y[0], 0.5).sum(), lambda y: y.argmax(), (x,))

    assert_refused(branch, (torch.rand(4, 4),), match=r"torchvision::nms at opset 9[\s\S]*--opset 10", opsets=(9,))


def test_data_dependent_sizes_flow_on():
    def pick(x):
        chosen, others = x[x > 0.5], x[x < 0.2]
        count = (x > 0.7).sum().item()
        torch._check(count >= 0)
        return torch.cat([chosen, others]), torch.ones(chosen.shape[0], 2), torch.arange(count) * 2, x.new_zeros(count)

    others = [(torch.zeros(3, 3),), (torch.ones(1, 3),)]
    assert_exports(pick, (torch.rand(4, 3),), dynamic_shapes=ROWS, other_inputs=others, opsets=OPSETS)


def test_symbolic_nodes_come_out_as_declared(tmp_path):
    attrs = {"i": 3, "f": 0.5, "s": "é", "is": [1, 2], "fs": [0.25], "ss": ["a", "b"], "flag": True}

    def custom(x):
        rows = x.shape[0]
        y = torch.onnx.ops.symbolic(
            "acme::Twice", (x, None, x), attrs, dtype=x.dtype, shape=(2 * rows, 3), version=4, metadata_props={"k": "v"}
        )
        a, b = torch.onnx.ops.symbolic_multi_out(
            "acme::Pair", (y,), dtypes=(torch.float16, torch.int64), shapes=((2, 3), (5,)), version=4
        )
        return y.flatten(), a, b

    save_program(custom, (torch.rand(4, 3),), tmp_path / "m.pt2", dynamic_shapes=ROWS)
    binary.export(tmp_path / "m.pt2", tmp_path / "m.onnx", 13)
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {entry.domain: entry.version for entry in model.opset_import} == {"": 13, "acme": 4}
    node = model.graph.node[0]
    assert (node.op_type, node.input[1], node.metadata_props[0].value) == ("Twice", "", "v")
    written = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    assert written == {**attrs, "s": "é".encode(), "ss": [b"a", b"b"]}
    flat, a, b = (output.type.tensor_type for output in model.graph.output)
    assert flat.shape.dim[0].dim_param == "6*" + model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    assert (a.elem_type, b.elem_type, b.shape.dim[0].dim_value) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.INT64, 5)


def test_a_symbolic_node_of_a_later_opset_is_refused():
    def gelu(x):
        return torch.onnx.ops.symbolic("Gelu", (x,), dtype=x.dtype, shape=x.shape, version=20)

    assert_refused(gelu, (torch.rand(3),), match="--opset 20")


def test_onnx_operators():
    def attend(q, k, v, past, cos, sin):
        turned = torch.onnx.ops.rotary_embedding(q, cos, sin, interleaved=True)
        plain = torch.onnx.ops.attention(turned, k, v, is_causal=True, scale=0.3)[0]
        return plain, *torch.onnx.ops.attention(q, k, v, None, past, past)[:3]

    q, k, v, past = torch.rand(2, 4, 3, 8), torch.rand(2, 2, 3, 8), torch.rand(2, 2, 3, 8), torch.rand(2, 2, 5, 8)
    inputs = (q, k, v, past, torch.rand(2, 3, 4), torch.rand(2, 3, 4))
    models = assert_exports(attend, inputs, opsets=(23,))
    assert {"Attention", "RotaryEmbedding"} <= set(op_types(models[23]))
    assert_refused(attend, inputs, match="--opset 23")


def test_vmap_becomes_a_loop_over_its_axis():
    def function(x, y):
        def of_row(row, column):
            products = torch.vmap(lambda a: a * y.mean(1))(row) + column.repeat(x.shape[0])[:2]
            return products.softmax(0).add_(y[0, 0]), y.sum()

        return *torch.vmap(of_row, in_dims=(0, 1))(x, y), x.reshape(x.shape[0] * 3)

    first, other = ([torch.randn(n, 3), torch.randn(2, n)] for n in (4, 5))
    dynamic = {0: Dim("n")}, {1: Dim("n")}
    assert_exports(function, first, opsets=OPSETS)
    assert_exports(function, first, dynamic_shapes=dynamic, other_inputs=[other])


@pytest.mark.parametrize("mode", ["pointwise", slow("generic")])
def test_associative_scan(mode):
    def function(a, b):
        def combine(p, q):
            return p[0] * q[0], p[1] * q[0] + q[1]

        return associative_scan(combine, (a, b), 1, reverse=True, combine_mode=mode)

    assert_exports(function, [torch.randn(2, 5), torch.randn(2, 5)])


def test_a_repeated_region_is_inlined(tmp_path):
    @torch.compiler.nested_compile_region
    def block(x):
        return x.sin() + 1

    x, path = torch.randn(2, 3), tmp_path / "model.pt2"
    program = torch.export.export(Function(lambda x: block(block(x))), (x,), strict=True)
    assert "higher_order.invoke_subgraph" in str(program.graph)
    torch.export.save(program, path)
    save_runs(path, [record(lambda x: block(block(x)), [x], program)])
    assert op_types(verify(path, 18).model) == ["Sin", "Add"] * 2
