"""Arguments, hooks and modes mean to the client what they mean to `torch.onnx.export`."""

import gc
import inspect
import io

import onnx
import pytest
import torch
from torch import nn, randn
from torch.utils._pytree import GetAttrKey
from torch.utils.checkpoint import checkpoint

from oracle.compare import compare
from oracle.marks import BOTH
from oracle.runtime import Session, validate

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def assert_gives(result, inputs, *wanted):
    compare(Session(result.path).run([x.numpy() for x in inputs]), [x.detach().resolve_neg().numpy() for x in wanted])


@BOTH
def test_a_last_dict_has_keywords(client, tmp_path, dynamo):
    def function(x, options=None, y=None):
        return x + (-options["y"] if options else y)

    x, y, path = randn(3), randn(3), tmp_path / "m.onnx"
    assert_gives(client.export(function, (x, {"y": y}), path, dynamo=dynamo), [x, y], x + y)
    assert_gives(client.export(function, (x, {"y": y}, {}), path, dynamo=dynamo), [x, y], x - y)
    assert_gives(client.export(lambda x, more: x * more["y"], (x, {"y": y}), path, dynamo=dynamo), [x, y], x * y)


@pytest.mark.parametrize(("dynamo", "order"), [(True, ["x", "b", "a"]), (False, ["x", "a", "b"])])
def test_keywords_are_in_the_order_of_that_exporter(client, tmp_path, dynamo, order):
    args = randn(3), {"b": randn(3), "a": randn(3)}
    result = client.export(lambda x, a, b: x * a - b, args, tmp_path / "m.onnx", dynamo=dynamo, verify=True)
    assert list(result.inputs) == order


@BOTH
def test_the_model_is_told_that_it_is_exported(client, tmp_path, dynamo):
    def function(x):
        captured = torch.compiler.is_exporting() or torch.jit.is_tracing()
        return x + torch.onnx.is_in_onnx_export() + 2 * captured

    x = randn(3)
    result = client.export(function, (x,), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=dynamo)
    assert_gives(result, [x], x + 3)
    assert not torch.onnx.is_in_onnx_export()


@BOTH
def test_hooks_are_part_of_the_model(client, tmp_path, dynamo):
    model, x = nn.Sequential(nn.Linear(3, 3)), randn(2, 3)
    for module in (model, model[0]):
        module.register_forward_pre_hook(lambda _, args: (args[0] * 2,))
        module.register_forward_hook(lambda _, args, result: result.sin())
    result = client.export(model, (x,), tmp_path / "m.onnx", dynamic_shapes=({0: "n"},), dynamo=dynamo)
    assert_gives(result, [x], model(x))


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, steps):
        ctx.save_for_backward(x)
        ctx.wanted = ctx.needs_input_grad[0]
        return (x * steps).round() / steps, x.new_ones(x.shape[0])


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(x, factor=3):
        return x * factor

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]


@BOTH
def test_a_function_without_a_symbolic_method_is_its_forward(client, tmp_path, dynamo):
    scaled, x = Scaled.apply, randn(5, 3)
    for function in (lambda x: (*Rounded.apply(x, 4), Scaled.apply(x)), lambda x: (scaled(x, 2),)):
        result = client.export(function, (x[:2],), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=dynamo)
        assert_gives(result, [x], *function(x))


def test_functions_around_a_layer_that_must_be_traced(client, tmp_path):
    model, x = nn.GRU(3, 4), randn(5, 2, 3)
    model.before = layer = nn.Linear(3, 3)
    model.register_forward_pre_hook(lambda _, args: checkpoint(layer, Scaled.apply(*args), use_reentrant=True))
    result = client.export(model, (x[:3],), tmp_path / "m.onnx", dynamic_axes={"input": [0]})
    assert_gives(result, [x], *model(x))


def test_a_function_that_computes_outside_pytorch_is_refused(client, tmp_path):
    class Outside(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return torch.from_numpy(x.numpy().cumsum())

    with pytest.raises(client.OpdockError, match="reads the data of a tensor"):
        client.export(lambda x: Outside.apply(x), (randn(3),), tmp_path / "m.onnx", dynamo=False)


def function_with(symbolic, forward=lambda x: torch.zeros_like(x)):
    members = {"forward": staticmethod(lambda _, x, *rest: forward(x)), "symbolic": staticmethod(symbolic)}
    return type("Spelled", (torch.autograd.Function,), members).apply


@pytest.mark.parametrize("dynamo", [None, False])
def test_a_symbolic_method_is_exported_and_not_its_dummy(client, tmp_path, dynamo):
    def symbolic(g, x, alpha):
        doubled = g.op("Mul", x, g.op("Constant", value_t=torch.tensor(2.0)))
        return g.op("LeakyRelu", doubled, alpha_f=alpha)

    leaky, path = function_with(symbolic), tmp_path / "m.onnx"
    result = client.export(lambda x: leaky(x, 0.5) + 1, (randn(2, 3),), path, dynamic_axes={"x": [0]}, dynamo=dynamo)
    x = randn(5, 3)
    assert_gives(result, [x], nn.functional.leaky_relu(2 * x, 0.5) + 1)

    custom = function_with(lambda g, x: g.op("acme::Pool", x, sizes_i=[2, 3]).setType(x.type()), lambda x: x[:, :2])
    result = client.export(lambda x: custom(x), (randn(2, 3),), path, dynamic_axes={"x": {0: "n"}}, dynamo=dynamo)
    (node,) = validate(path, 18).graph.node
    assert (node.domain, node.op_type, node.attribute[0].ints) == ("acme", "Pool", [2, 3])
    assert result.outputs == {"output": "f32[n,2]"}


@pytest.mark.parametrize("symbolic", [lambda g, x: g.op("NonZero", x), lambda g, x: x.node().kind()])
def test_a_symbolic_method_that_cannot_be_followed_is_refused(client, tmp_path, symbolic):
    spelled = function_with(symbolic)
    with pytest.raises(client.OpdockError, match="symbolic method of Spelled"):
        client.export(lambda x: spelled(x), (randn(2, 3),), tmp_path / "m.onnx")
    with pytest.raises(client.OpdockError, match="symbolic method of Spelled"):
        client.trace(lambda x: spelled(x), (randn(2, 3),), tmp_path / "m.onnx")


@BOTH
@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr"])
def test_a_sparse_tensor_is_refused_by_name(client, tmp_path, dynamo, layout):
    dense, path = torch.eye(3), tmp_path / "m.onnx"
    model, sparse = nn.Linear(3, 3), dense.to_sparse(layout=getattr(torch, layout))
    with pytest.raises(client.OpdockError, match=f"{layout} layout\n  it is the input input"):
        client.export(model, (sparse,), path, dynamo=dynamo)
    with pytest.raises(client.OpdockError, match="layout\n  it is a result of aten::to_sparse"):
        client.export(lambda x: x.to_sparse() @ x, (dense,), path, dynamo=dynamo)
    model.register_buffer("edges", sparse)
    model.register_forward_hook(lambda module, _, result: module.edges @ result)
    with pytest.raises(client.OpdockError, match=f"{layout} layout\n  it is the weight edges"):
        client.export(model, (dense,), path, dynamo=dynamo)


class Negated(nn.Module):
    def __init__(self, size):
        super().__init__()
        first, second, third, fourth = (randn(size, dtype=torch.cfloat).conj().imag for _ in range(4))
        self.register_buffer("saved", first)
        self.register_buffer("unsaved", second, persistent=False)
        self.plain, self.weight = third, nn.Parameter(fourth)

    def forward(self, x):
        return x + self.saved, x + self.unsaved, x + self.plain, x + self.weight


@BOTH
@pytest.mark.parametrize("size", [1, 20_000])
def test_tensors_that_are_negated_by_a_bit(client, tmp_path, dynamo, size):
    model, x = Negated(size), randn(size, dtype=torch.cfloat).conj().imag
    result = client.export(model, (x,), tmp_path / "m.onnx", dynamo=dynamo, verify=True)
    assert_gives(result, [x.resolve_neg()], *model(x))


@BOTH
@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.Dropout1d(0.5), nn.LSTM(4, 4, 2, dropout=0.5)], ids=type)
def test_active_dropout_must_be_asked_for(client, tmp_path, dynamo, layer):
    args, path = (randn(2, 3, 4),), tmp_path / "m.onnx"
    with pytest.raises(client.OpdockError, match=r"eval\(\)"):
        client.export(layer, args, path, dynamo=dynamo)
    if isinstance(layer, nn.Dropout):
        client.export(layer, args, path, dynamo=dynamo, training=True)
        assert 0 in Session(path).run([args[0].numpy()])[0]


@BOTH
@pytest.mark.parametrize("layer", [nn.BatchNorm1d(3), nn.InstanceNorm1d(3, track_running_stats=True)], ids=type)
def test_a_norm_that_is_training_is_refused_and_left_as_it_was(client, tmp_path, dynamo, layer):
    with pytest.raises(client.OpdockError, match=r"eval\(\)"):
        client.export(layer, (randn(2, 3, 4),), tmp_path / "m.onnx", dynamo=dynamo)
    assert layer.running_mean.tolist() == [0, 0, 0] and layer.num_batches_tracked == 0


def test_unchecked_leaves_out_the_checks(client, tmp_path):
    def export(**options):
        with pytest.warns(client.OpdockWarning, match="n <= 8"):
            shapes = ({0: torch.export.Dim("n", max=8)},)
            return client.export(nn.ReLU(), (randn(3),), tmp_path / "m.onnx", dynamic_shapes=shapes, **options).nodes

    assert export(unchecked=True) == 1 < export()


@pytest.mark.filterwarnings("error::opdock.OpdockWarning")
def test_an_unread_input_is_suspect_only_without_example_inputs(client, tmp_path):
    class Second(nn.Module):
        def forward(self, a, b, other):
            return b * 2

    args = randn(3), randn(3), randn(4)
    program = torch.export.export(Second(), args)
    client.export(Second(), args, tmp_path / "m.onnx")
    client.export(program, f=tmp_path / "m.onnx")
    program.example_inputs = None
    torch.export.save(program, tmp_path / "m.pt2")
    with pytest.warns(client.OpdockWarning, match="(?s)never reads its input a.*both a and b") as found:
        client.export(tmp_path / "m.pt2", f=tmp_path / "m.onnx")
    assert sum(warning.category is client.OpdockWarning for warning in found) == 1


def test_one_tensor_for_two_inputs(client, tmp_path):
    class Difference(nn.Module):
        def forward(self, a, b):
            return a - 2 * b

    a, b = randn(3), randn(3)
    assert_gives(client.export(Difference(), (a, a), tmp_path / "m.onnx"), [a, b], a - 2 * b)
    with pytest.raises(client.OpdockError, match="one tensor for both"):
        client.export(torch.export.export(Difference(), (a, a)), f=tmp_path / "m.onnx")


class Copying:
    def __init__(self, keys, values):
        self.keys, self.values = keys.clone(), values.clone()


torch.utils._pytree.register_pytree_node(
    Copying,
    lambda held: ([held.keys, held.values], None),
    lambda tensors, _: Copying(*tensors),
    serialized_type_name="tests.Copying",
    flatten_with_keys_fn=lambda held: ([(GetAttrKey(name), x) for name, x in vars(held).items()], None),
)


@BOTH
@pytest.mark.parametrize(
    "dynamic",
    [{"dynamic_axes": {"held_1": {0: "n"}}}, {"dynamic_shapes": (None, [None, {0: "n"}])}],
    ids=lambda d: [*d][0],
)
def test_a_container_that_copies_its_tensors(client, tmp_path, dynamo, dynamic):
    def function(x, held):
        return x * held.keys + held.values.sum()

    args = randn(3), Copying(randn(3), randn(4))
    result = client.export(function, args, tmp_path / "m.onnx", dynamo=dynamo, **dynamic)
    assert list(result.inputs.values()) == ["f32[3]", "f32[3]", "f32[n]"]
    x, keys, values = randn(3), randn(3), randn(6)
    assert_gives(result, [x, keys, values], x * keys + values.sum())


def test_a_training_mode_holds_for_the_export(client, tmp_path):
    model, x, modes = nn.Sequential(nn.Dropout(0.5), nn.Identity().eval()), torch.ones(99), torch.onnx.TrainingMode
    assert_gives(client.export(model, (x,), tmp_path / "m.onnx", training=modes.EVAL), [x], x)
    assert [module.training for module in model.modules()] == [True, True, False]
    result = client.export(model.eval(), (x,), tmp_path / "m.onnx", training=modes.TRAINING)
    assert 0 in Session(result.path).run([x.numpy()])[0] and not model.training


def test_each_argument_of_pytorch_is_taken_at_its_default(client, tmp_path):
    parameters = inspect.signature(torch.onnx.export).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}
    x = randn(3)
    assert_gives(client.export(nn.ReLU(), x, tmp_path / "m.onnx", **defaults), [x], x.relu())
    with pytest.warns(client.OpdockWarning, match="do_constant_folding=False has no effect"):
        client.export(nn.ReLU(), x, tmp_path / "m.onnx", verbose=True, do_constant_folding=False)
    with pytest.raises(TypeError, match="opset_verison"):
        client.export(nn.ReLU(), x, tmp_path / "m.onnx", opset_verison=11)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("export_params", False),
        ("keep_initializers_as_inputs", True),
        ("custom_translation_table", {torch.ops.aten.relu.default: abs}),
        ("operator_export_type", torch.onnx.OperatorExportTypes.ONNX_ATEN),
        ("export_modules_as_functions", {nn.ReLU}),
        ("report", True),
    ],
)
def test_an_argument_that_would_change_the_model_is_refused_by_name(client, tmp_path, name, value):
    with pytest.raises(client.OpdockError, match=f"{name}.* is not supported"):
        client.export(nn.ReLU(), randn(3), tmp_path / "m.onnx", **{name: value})


def test_dynamic_shapes_come_before_dynamic_axes(client, tmp_path):
    dynamic = {"dynamic_shapes": ({0: "n"},), "dynamic_axes": {"input": {0: "m"}}}
    assert client.export(nn.ReLU(), (randn(3),), tmp_path / "m.onnx", **dynamic).inputs == {"input": "f32[n]"}


def test_custom_opsets_give_a_domain_its_version(client, tmp_path):
    custom = function_with(lambda g, x: g.op("acme::Same", x))
    client.export(lambda x: custom(x), (randn(2),), tmp_path / "m.onnx", custom_opsets={"acme": 7})
    assert {entry.domain: entry.version for entry in onnx.load(tmp_path / "m.onnx").opset_import}["acme"] == 7


def test_an_export_without_a_path(client, tmp_path):
    model, x, file = nn.Linear(40, 30), randn(2, 40), io.BytesIO()
    client.export(model, (x,), file)
    result = client.export(model, (x,))
    assert result.model_proto.SerializeToString() == file.getvalue()
    saved = result.save(tmp_path / "m.onnx", external_data=True)
    folder = result.path.parent
    del result
    gc.collect()
    assert saved.data_files and not folder.exists()
    assert_gives(saved, [x], model(x))
