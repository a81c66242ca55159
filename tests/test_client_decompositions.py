"""`decompositions` replaces an operator with a function written in PyTorch, in each way of capturing."""

import pytest
import torch
from torch import randn

from oracle.compare import TOLERANCES, compare
from oracle.runtime import Session, validate

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::opdock.OpdockWarning")

DYNAMIC = {"dynamic_axes": {"x": {0: "n"}}}
WAYS = {"recorded": {}, "exported": {"dynamo": True, **DYNAMIC}, "traced": {"dynamo": False, **DYNAMIC}}
EACH_WAY = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@torch.library.custom_op("decomposed::scaled", mutates_args=())
def scaled(x: torch.Tensor, count: int, shift: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(x.numpy() / count + shift), x.sum(1)


@scaled.register_fake
def _(x, count, shift=0.0):
    return torch.empty_like(x), x.new_empty(x.shape[0])


def model(x):
    first, second = scaled(x + 1, x.shape[0])
    return first * second[:, None]


def assert_gives(result, x, want):
    compare(Session(result.path).run([x.numpy()]), [want.numpy()])


def test_the_refusal_offers_it(client, tmp_path):
    with pytest.raises(client.OpdockError, match="decompositions={torch.ops.decomposed.scaled: function}") as refusal:
        client.export(model, (randn(3, 4),), tmp_path / "m.onnx")
    assert [diagnostic.operator for diagnostic in refusal.value.diagnostics] == ["decomposed::scaled"]
    with pytest.raises(TypeError, match="decompositions maps an operator"):
        client.export(model, (randn(3, 4),), tmp_path / "m.onnx", decompositions={torch.relu: abs})


@EACH_WAY
def test_a_custom_operator(client, tmp_path, way):
    table = {scaled: lambda x, count: (x / count, x @ torch.tensor([1.0] * 4))}
    result = client.export(model, (randn(3, 4),), tmp_path / "m.onnx", decompositions=table, verify=True, **way)
    x = randn(7 if way else 3, 4)
    assert_gives(result, x, model(x))


@torch.library.custom_op("decomposed::swish", mutates_args=())
def swish(x: torch.Tensor, beta: float = 2.0, *, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return (x * (beta * x).sigmoid()).to(dtype)


swish.register_fake(lambda x, beta=2.0, *, dtype=torch.float64: torch.empty_like(x, dtype=dtype))


@EACH_WAY
@pytest.mark.parametrize(
    "function",
    [
        lambda x, b, dtype: (x * (b * x).sigmoid()).to(dtype),
        lambda x, beta=1.0, *, dtype=torch.float32: (x * (beta * x).sigmoid()).to(dtype),
    ],
)
def test_the_function_gets_the_operators_defaults(client, tmp_path, way, function):
    x = randn(3, 4)
    result = client.export(lambda x: swish(x, 2.0), (x,), tmp_path / "m.onnx", decompositions={swish: function}, **way)
    (got,) = Session(result.path).run([x.numpy()])
    compare([got], [swish(x).numpy()], TOLERANCES["float32"])


@EACH_WAY
def test_a_vendors_node(client, tmp_path, way):
    def node(x, count):
        made = torch.onnx.ops.symbolic("acme::Scale", (x,), {"mode": "fast"}, dtype=x.dtype, shape=x.shape, version=3)
        return made, x.sum(1)

    table = {torch.ops.decomposed.scaled: node}
    result = client.export(model, (randn(3, 4),), tmp_path / "m.onnx", decompositions=table, **way)
    (found,) = [node for node in validate(result.path, 18).graph.node if node.domain == "acme"]
    assert (found.op_type, found.attribute[0].s) == ("Scale", b"fast")
    assert result.outputs == {"output": "f32[n,4]" if way else "f32[3,4]"}


@EACH_WAY
def test_a_function_may_differ_from_a_built_in_operator_and_call_it(client, tmp_path, way):
    def function(x):
        return torch.nn.functional.silu(x.mul_(2)) + x.cumsum(1) + x.cumsum(0)

    table = {
        torch.ops.aten.silu.default: lambda x: torch.nn.functional.silu(x) + 1,
        torch.ops.aten.cumsum.default: lambda x, dim: x if dim else NotImplemented,
    }
    result = client.export(function, (randn(3, 4),), tmp_path / "m.onnx", decompositions=table, **way)
    x = randn(3, 4)
    want = torch.nn.functional.silu(2 * x) + 1 + 2 * x + 2 * x.cumsum(0)
    compare(Session(result.path).run([x.numpy()]), [want.numpy(), 2 * x.numpy()])


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_branch_on_a_size_becomes_a_guard(client, tmp_path, dynamo):
    table = {torch.ops.aten.neg: lambda x: x * -1 if x.shape[0] < 9 else x}
    result = client.export(lambda x: -x, randn(3), tmp_path / "m.onnx", decompositions=table, dynamo=dynamo, **DYNAMIC)
    assert result.guards == ["n <= 8"]


def test_a_program_is_left_as_it_was(client, tmp_path):
    program, x = torch.export.export(torch.nn.Tanh(), (randn(3),)), randn(3)
    table = {torch.ops.aten.tanh: lambda x: x.clamp(-1, 1)}
    assert_gives(client.export(program, f=tmp_path / "m.onnx", decompositions=table), x, x.clamp(-1, 1))
    assert_gives(client.export(program, f=tmp_path / "m.onnx"), x, x.tanh())
