"""A model is right inside its guards, and fails outside them at a node that names the condition."""

import functools
import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from torch.export import Dim

from oracle.assertions import assert_exports, assert_refused, export_all_dynamic, guards, op_types
from oracle.binary import export
from oracle.capture import Function, to_numpy
from oracle.compare import compare

LEVELS = (ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL)


def tensors(shapes, dtype=torch.float32):
    return [(10 * torch.rand(shape)).to(dtype) for shape in shapes]


def run(path, inputs, level=LEVELS[0]):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 4
    session = ort.InferenceSession(path, options)
    return session.run(None, {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), inputs, strict=True)})


@pytest.fixture
def exported(tmp_path):
    """Exports a function with every axis dynamic, and returns the path."""
    return functools.partial(export_all_dynamic, tmp_path)


def assert_fails(path, inputs, condition):
    for level in LEVELS:
        with pytest.raises(Exception, match=re.escape(f"Name:'guard: {condition}'")):
            run(path, inputs, level)


def write_to_a_copy(x):
    y = x * 1
    y.mT.contiguous().add_(1)
    return y


def write_under_a_copy(x):
    y = x * 1
    flat = y[:, 1:].flatten()
    y.add_(1)
    return flat


# A function, the shapes of its example, others at which it is right, others at which it fails, and the guard there.
CASES = {
    "slice": (lambda x: x[:, :8].mean(1), [(2, 6)], [(1, 1)], [(2, 12)], "x_1 <= 7"),
    "split": (
        lambda x: torch.cat([part.softmax(1) for part in x.split(4, 1)], 1),
        *([(2, 10)], [(1, 9)], [(2, 14)], "x_1 <= 12"),
    ),
    "chunk": (lambda x: x.chunk(2)[-1], [(4, 3)], [(2, 1)], [(1, 3)], None),
    "squeeze": (lambda x: x.squeeze(0).softmax(0), [(2, 4)], [(3, 1)], [(1, 4)], "x_0 != 1"),
    "write to a copy": (write_to_a_copy, [(2, 4)], [(3, 2)], [(1, 4)], None),
    "write under a copy": (write_under_a_copy, [(3, 4)], [(2, 5)], [(1, 4)], None),
    "remainder": (lambda x: x + 1 if x.shape[1] % 3 else x, [(2, 4)], [(1, 5)], [(2, 6)], "x_1 % 3 != 0"),
    "floats": (
        lambda x: x + 1 if x.shape[0] * 0.75 > x.shape[1] ** 0.5 else x,
        *([(4, 3)], [(3, 5)], [(3, 6)], None),
    ),
    "two inputs": (
        lambda x, y: x.sum() + y.sum() if x.shape[0] < y.shape[0] else x.sum(),
        *([(2,), (5,)], [(1,), (2,)], [(5,), (5,)], "x_0 < y_0"),
    ),
    "equal dims that no operator joins": (
        lambda x, y: x.sum() + y.sum() if x.shape[0] == y.shape[0] else x.sum(),
        *([(3,), (3,)], [(1,), (1,)], [(3,), (4,)], "y.shape[0] == x_0"),
    ),
    "equal dims that broadcast": (
        lambda x, y: (x + y).sum(0) / y.shape[0],
        *([(3,), (3,)], [(1,), (1,)], [(1,), (5,)], "y.shape[0] == x_0"),
    ),
    "equal dims that are concatenated": (
        lambda x, y: torch.cat([x, y]) * (2 if x.shape[0] == y.shape[0] else 1),
        *([(3,), (3,)], [(1,), (1,)], [(2,), (5,)], "y.shape[0] == x_0"),
    ),
    "a computed size is not 1": (
        lambda x: y * 2 if (y := torch.nn.functional.avg_pool1d(x, 4)).shape[1] != 1 else y,
        *([(2, 12)], [(1, 8)], [(2, 4)], "x_1 >= 8"),
    ),
    "squeeze of an axis that is reduced": (
        lambda x: x.squeeze(1).sum(-1).softmax(-1),
        *([(2, 3, 4)], [(1, 2, 1)], [(2, 1, 4)], "x_1 != 1"),
    ),
    "no element is read": (
        lambda x: torch.arange(x.shape[0] + (x.shape[0] > 5 and 1 or 2)),
        [(7,)],
        [(9,)],
        [(3,)],
        "x_0 >= 6",
    ),
}


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize("name", CASES)
def test_right_inside_and_fails_outside(exported, name, opset):
    function, example, inside, outside, condition = CASES[name]
    path = exported(function, tensors(example), opset)
    for inputs in (tensors(example), tensors(inside)):
        for level in LEVELS:
            compare(run(path, inputs, level), [to_numpy(function(*inputs))])
    listed = guards(onnx.load(path))
    assert condition is None or condition in listed
    with pytest.raises(Exception, match="|".join(re.escape(f"Name:'guard: {guard}'") for guard in listed)):
        run(path, tensors(outside))
    if condition:
        assert_fails(path, tensors(outside), condition)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.float16, torch.float64])
@pytest.mark.parametrize("opset", [9, 18])
def test_an_input_of_any_type_carries_the_check(exported, dtype, opset):
    (x,) = tensors([(6,)], dtype)
    path = exported(lambda x: x[:8], [x], opset)
    compare(run(path, [x]), [to_numpy(x)])
    assert_fails(path, tensors([(9,)], dtype), "x_0 <= 7")


def test_a_guard_on_a_number(exported):
    path = exported(lambda x, n: x + n if n > 4 else x, [torch.ones(3), 7])
    compare(run(path, [torch.ones(3), 5]), [np.full(3, 6, np.float32)])
    assert_fails(path, [torch.ones(3), -4], "n >= 5")


def test_a_guard_on_a_size_that_depends_on_data(exported):
    path = exported(lambda x: x[x[:, 0] > 0].squeeze(0).softmax(0), [torch.ones(3, 4)])
    compare(run(path, [torch.ones(2, 4)]), [np.full((2, 4), 0.5, np.float32)])
    assert_fails(path, [torch.eye(4)], "size != 1")


def test_an_assertion_in_the_graph_is_a_guard(tmp_path):
    class Branch(torch.nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] * x.shape[1] != 12 else x

    dynamic = [{0: Dim("a"), 1: Dim("b")}]
    options = dict(dynamic_shapes=dynamic, prefer_deferred_runtime_asserts_over_guards=True)
    torch.export.save(torch.export.export(Branch(), (torch.ones(2, 5),), **options), tmp_path / "model.pt2")
    export(tmp_path / "model.pt2", tmp_path / "model.onnx", 18)
    assert_fails(tmp_path / "model.onnx", [torch.ones(3, 4)], "x_0*x_1 != 12")


def test_unchecked_and_fixed_models_have_no_check(exported):
    function, inputs = lambda x: x[:, :8].relu(), tensors([(2, 6)])
    unchecked = onnx.load(exported(function, inputs, flags=["--unchecked"]))
    assert op_types(unchecked) == ["Relu"] and guards(unchecked) == ["x_1 <= 7"]
    fixed = onnx.load(exported(function, inputs, flags=["--dim", "x_1=5"]))
    assert op_types(fixed) == ["Relu"] and not guards(fixed)


def unseen_write(x):
    y = (x * 1).mT.contiguous()
    y.relu_()
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze(),
        lambda x: (x.squeeze(0) * 2).sigmoid(),
        lambda x: x.squeeze(0).softmax(-1).argmax(-1),
        lambda x: torch.nn.functional.linear(x.squeeze(0), x.new_ones(3, x.shape[1])) + torch.arange(3.0),
        lambda x: torch.nn.functional.layer_norm(torch.stack([x, -x], 2)[..., None].squeeze(), [2]),
        unseen_write,
    ],
)
def test_what_is_right_at_batch_one_has_no_guard(exported, function):
    path, x = exported(function, tensors([(2, 4)])), torch.randn(1, 4)
    assert not guards(onnx.load(path))
    compare([run(path, [x])[0].squeeze()], [to_numpy(function(x).squeeze())])


@pytest.mark.parametrize("dynamo", [None, False])
@pytest.mark.parametrize("second", ["a", "b"])
def test_equal_axes_are_checked_unless_they_have_one_name(client, tmp_path, second, dynamo):
    function = Function(lambda x, y: x @ y.T - (1 if x.shape[0] == y.shape[0] else 0))
    path, axes = tmp_path / "model.onnx", {"x": {0: "a"}, "y": {0: second}}
    client.export(
        function, tuple(tensors([(3, 4)] * 2)), path, input_names=["x", "y"], dynamic_axes=axes, dynamo=dynamo
    )
    if second == "a":
        assert not guards(onnx.load(path))
    else:
        assert_fails(path, tensors([(2, 4), (5, 4)]), "y.shape[0] == a")


def test_axes_with_one_dim_have_no_check():
    models = assert_exports(lambda x, y: x + y, tensors([(3,), (3,)]), dynamic_shapes=[{0: Dim("a")}] * 2)
    assert op_types(models[18]) == ["Add"]


@pytest.mark.parametrize("rank", [3, 4])
def test_a_feature_map_may_shrink_to_one(rank):
    layer = torch.nn.Conv1d(2, 2, 4, 4) if rank == 3 else torch.nn.AvgPool2d(4)
    example, small = (tensors([(2, 2, *[size] * (rank - 2))]) for size in (12, 4))
    assert_exports(layer, example, dynamic_shapes=[dict.fromkeys(range(2, rank), Dim.DYNAMIC)], other_inputs=[small])


def test_fixed_sizes_at_which_the_program_differs_are_refused():
    dynamic, flags = [{0: Dim.DYNAMIC}], ["--dim", "batch=1"]
    match = "capture the program at those sizes"
    assert_refused(CASES["squeeze"][0], tensors([(2, 4)]), dynamic_shapes=dynamic, flags=flags, match=match)


def test_a_decoder_runs_on_one_token_and_on_either_end_of_its_cache():
    def decoder(new, past, mask):
        keys = torch.cat([past, new], 1)
        return (keys + torch.arange(16.0)[: keys.shape[1]]) * mask

    def inputs(new, past):
        return tensors([(2, new), (2, past), (2, new + past)])

    others = [inputs(1, 0), inputs(1, 1), inputs(15, 0), inputs(1, 14)]
    models = assert_exports(decoder, inputs(3, 5), dynamic_shapes=[{1: Dim.DYNAMIC}] * 3, other_inputs=others)
    assert all("+" in guard for guard in guards(models[18]))


@pytest.mark.conformance
def test_swin_has_a_handful_of_guards(exported):
    from torchvision.models.swin_transformer import SwinTransformer

    swin = SwinTransformer([4, 4], 8, [2, 2, 2, 2], [1, 1, 1, 1], [7, 7]).eval()
    path, x = exported(swin, tensors([(2, 3, 112, 112)])), torch.randn(1, 3, 113, 115)
    assert guards(onnx.load(path)) == ["x_2 >= 112", "x_2 <= 115", "x_3 >= 112", "x_3 <= 115"]
    compare(run(path, [x]), [to_numpy(swin(x))])
    assert_fails(path, tensors([(2, 3, 28, 112)]), "x_2 >= 112")
