"""The client compares a capture with the module at other sizes. A difference becomes a guard or a refusal."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim

from oracle.marks import BOTH
from oracle.runtime import Session
from oracle.sizes import right_at

pytestmark = pytest.mark.filterwarnings("ignore::opdock.OpdockWarning", "ignore::DeprecationWarning")


def last_two(x):
    y = x[..., -2:]
    return y.sum(-1) / y.shape[-1]


def unless_single(x):
    return x if x.shape[1] == 1 else x - x.mean(1, keepdim=True)


def unless_pooled_to_one(x):
    y = nn.functional.avg_pool1d(x, 4)
    return y if y.shape[1] == 1 else y.softmax(1)


def same_either_way(x):
    return x if x.shape[1] == 1 else x.cumsum(1)


@pytest.mark.parametrize(
    ("function", "dynamo", "lengths"),
    [
        (last_two, True, range(1, 14)),
        (last_two, False, range(1, 14)),
        (unless_single, True, range(2, 14)),
        (unless_single, False, range(2, 14)),
        (unless_pooled_to_one, True, range(8, 14)),
        (unless_pooled_to_one, False, range(8, 14)),
        (same_either_way, True, range(1, 14)),
        (same_either_way, False, range(1, 14)),
    ],
)
def test_a_difference_at_a_small_size_becomes_a_guard(client, tmp_path, function, dynamo, lengths):
    path = tmp_path / "m.onnx"
    client.export(function, (torch.zeros(3, 12),), path, dynamic_axes={"x": [0, 1]}, dynamo=dynamo, verify=True)
    least = 4 if function is unless_pooled_to_one else 1
    ran = right_at(path, function, randn, itertools.product((1, 3), range(least, 14)))
    assert ran == list(itertools.product((1, 3), lengths))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (nn.functional.pad(x, (0, -x.shape[2] % 4)) * 2)[..., : x.shape[2]],
        lambda x: (x.mT * 2).reshape(x.shape),
        lambda x: x.reshape(x.shape[0], -1, 4) * 2,
    ],
)
def test_how_pytorch_lays_out_a_view_is_no_guard(client, tmp_path, function):
    client.export(function, (randn(2, 8, 7),), tmp_path / "m.onnx", dynamic_axes={"x": [0, 2]})
    assert right_at(tmp_path / "m.onnx", function, lambda n: randn(3, 8, n), range(2, 18)) == list(range(2, 18))


@pytest.mark.parametrize("batch", [1, 3])
def test_a_computed_size_that_is_squeezed_on_the_example(client, tmp_path, batch):
    def function(x):
        return x[:, 1:].squeeze(1).cumsum(-1)

    sizes = ({0: Dim.DYNAMIC, 1: Dim.AUTO},)
    client.export(function, (randn(batch, 2),), tmp_path / "m.onnx", dynamic_shapes=sizes, dynamo=True)
    assert right_at(tmp_path / "m.onnx", function, randn, [(1, 2), (3, 2), (3, 4)]) == [(1, 2), (3, 2)]


def test_a_view_that_pytorch_records_as_a_copy(client, tmp_path):
    def function(x, y):
        windows = y.unfold(0, 2, 1) + torch.arange(2)
        windows.mT.contiguous().add_(2)
        return x * 1, windows

    client.export(function, (randn(1), randn(4, 3)), tmp_path / "m.onnx", dynamic_axes={"x": [0], "y": [0, 1]})
    assert right_at(tmp_path / "m.onnx", function, lambda *size: (randn(1), randn(size)), [(4, 3), (6, 5)])


@BOTH
@pytest.mark.parametrize("windows", [lambda y: y.unfold(0, 2, 1), lambda y: y.as_strided((y.shape[0] - 1, 2), (1, 1))])
def test_a_write_to_windows_that_overlap_only_at_other_sizes(client, windows, dynamo):
    def function(x, y):
        view = windows(y * 1)
        view[0].add_(1)
        return x * 1, view + 0

    with pytest.raises(client.OpdockError, match="one place in memory"):
        client.export(function, (randn(1), randn(2)), dynamic_axes={"x": [0], "y": [0]}, dynamo=dynamo)


def test_only_the_conditions_that_fix_an_axis_are_blamed(client, tmp_path):
    def function(x):
        assert x.shape[0] == (x * 2).shape[0]
        return x * int(x.shape[0])

    with pytest.raises(client.OpdockError, match=r"holds only where x.shape\[0\] == 3") as failure:
        client.export(function, (randn(3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert str(failure.value).count("holds only where") == 1


@BOTH
def test_dims_that_are_small_together(client, tmp_path, dynamo):
    def function(x):
        return x + 1 if x.shape[0] * x.shape[1] == 1 else x

    client.export(function, (randn(3, 4),), tmp_path / "m.onnx", dynamic_axes={"x": [0, 1]}, dynamo=dynamo)
    ran = right_at(tmp_path / "m.onnx", function, randn, [(1, 1), (1, 2), (2, 1), (5, 5)])
    assert (1, 1) not in ran and (5, 5) in ran and (not dynamo or len(ran) == 3)


@BOTH
def test_a_branch_on_an_empty_cache(client, tmp_path, dynamo):
    def function(past, x):
        return x * 2 if past.shape[0] == 0 else x + past.sum()

    axes = {"past": [0]}
    client.export(function, (randn(3), randn(2)), tmp_path / "m.onnx", dynamic_axes=axes, dynamo=dynamo)
    assert right_at(tmp_path / "m.onnx", function, lambda n: (randn(n), randn(2)), range(4)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("function", "runs"),
    [
        (lambda x: x * 2 if x.size(0) > 100 else x, [2, 10, 12, 100]),
        (lambda x: x * 2 if x[::2].size(0) >= 6 else x, [2, 10]),
        (lambda x: x * 2 if x.numel() % 4 else x, [2, 10]),
        (lambda x: torch.cat([part.softmax(0) for part in x.split(4)]), [10, 12]),
        (lambda x: x.chunk(3)[-1], [10, 12, 100, 200]),
    ],
)
def test_a_trace_is_guarded_at_sizes_that_were_not_tried(client, tmp_path, function, runs):
    client.trace(function, (randn(10),), tmp_path / "traced.onnx", dynamic_axes={"x": [0]})
    client.export(tmp_path / "traced.onnx", f=tmp_path / "m.onnx")
    assert right_at(tmp_path / "m.onnx", function, randn, [2, 10, 12, 100, 200]) == runs


def writes_to_a_copy(x):
    y = x * 1
    y.mT.contiguous().add_(1)
    return y


def writes_to_a_view(x):
    y = x * 1
    y[:, :6].flatten().add_(1)
    return y


def writes_to_windows(x):
    y = x * 1
    y.unfold(1, 2, 2).contiguous().add_(1)
    return y


def writes_unseen(x):
    return (x * 1).mT.contiguous().add_(1)


@pytest.mark.parametrize(
    ("function", "runs"),
    [
        (writes_to_a_copy, [(2, 5), (3, 9)]),
        (writes_to_a_view, [(1, 4), (2, 5)]),
        (writes_to_windows, [(1, 4)]),
        (writes_unseen, [(1, 4), (2, 5), (3, 9)]),
    ],
)
def test_a_trace_is_guarded_where_strides_would_decide_otherwise(client, tmp_path, function, runs):
    client.export(function, (randn(3, 4),), tmp_path / "m.onnx", dynamic_axes={"x": [0, 1]}, dynamo=False)
    assert right_at(tmp_path / "m.onnx", function, randn, [(1, 4), (2, 5), (3, 9)]) == runs


@BOTH
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(0) / x.shape[0],
        lambda x: x.expand(x.shape[0], 4).reshape(-1),
        lambda x: x.cumsum(0) if x.shape[0] > 1 else x,
    ],
)
def test_an_example_of_size_1(client, tmp_path, function, dynamo):
    shapes = ({0: Dim("n")},)
    result = client.export(function, (randn(1, 4),), tmp_path / "m.onnx", dynamic_shapes=shapes, dynamo=dynamo)
    assert result.inputs == {"x": "f32[n,4]"}
    assert right_at(tmp_path / "m.onnx", function, lambda n: randn(n, 4), [1, 2, 7]) == [1, 2, 7]


@BOTH
@pytest.mark.parametrize(
    "function",
    [lambda x: x.squeeze(0).softmax(0), lambda x: x / len(x), lambda x: x + 1 if x.shape[0] == 1 else x],
)
def test_an_example_of_size_1_that_no_graph_shares_with_larger_ones(client, tmp_path, function, dynamo):
    with pytest.raises(client.OpdockError, match="asked to be dynamic|something else at the example's sizes"):
        client.export(function, (randn(1, 4),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=dynamo)
    assert list(tmp_path.iterdir()) == []


def test_an_axis_that_only_a_rule_fixes(client, tmp_path):
    def function(x):
        return torch.mv(x.squeeze(0), x.new_ones(3))

    with pytest.raises(client.OpdockError, match="asked to be dynamic"):
        client.export(function, (randn(1, 4, 3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert list(tmp_path.iterdir()) == []


def test_an_output_may_keep_an_axis_that_pytorch_squeezes(client, tmp_path):
    shapes = ({0: "n"},)
    client.export(
        lambda x: x.sum(1, True).squeeze(), (randn(3, 4),), tmp_path / "m.onnx", dynamic_shapes=shapes, verify=True
    )
    assert Session(tmp_path / "m.onnx").run([np.ones((1, 4), "f")])[0].item() == 4


@pytest.mark.parametrize("example", [(2, 1, 2), (1, 1, 0)])
def test_a_decoder_with_a_cache(client, tmp_path, monkeypatch, example):
    import transformers

    from oracle.models.builders import _CachedDecoder, _mask, _tokens

    config = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, vocab_size=128)
    model = _CachedDecoder(transformers.LlamaForCausalLM(transformers.LlamaConfig(initializer_range=0.3, **config)))

    def inputs(batch, length, past):
        return _tokens(batch, length), _mask(batch, past + length), [randn(batch, 2, past, 8) for _ in range(2)]

    shapes = ({0: "batch", 1: "new"}, {0: "batch", 1: "total"}, [{0: "batch", 2: "past"}] * 2)
    # Its shortcuts test nothing more, so they must not cost a second capture.
    monkeypatch.setattr("opdock._program.Program.space_at", lambda *_: pytest.fail("captured again"))
    client.export(model.eval(), inputs(*example), tmp_path / "m.onnx", dynamic_shapes=shapes, verify=True)
    sizes = [(1, 1, 0), (1, 1, 6), (1, 5, 0), (3, 1, 1), (2, 4, 7)]
    assert right_at(tmp_path / "m.onnx", model, inputs, sizes) == sizes


def test_a_number_that_is_a_size(client, tmp_path):
    def function(x, n):
        return unless_single(x.new_ones(1, n))

    result = client.export(function, (randn(3), 5), tmp_path / "m.onnx", dynamic_shapes=(None, Dim.DYNAMIC))
    session, x = Session(result.path), np.zeros(3, "f")
    assert session.run([x, np.array(7)])[0].tolist() == [[0] * 7]
    with pytest.raises(Exception, match="n != 1|n >= 2"):
        session.run([x, np.array(1)])


def test_verify_runs_other_sizes(client, tmp_path):
    def function(x):
        return x + torch.rand_like(x) * (x.shape[0] - 3)

    with pytest.raises(client.VerificationError, match=r"(?s)where x is \[2\].*rand_like"):
        client.export(function, (randn(3),), tmp_path / "m.onnx", dynamic_shapes=({0: "n"},), verify=True)


def long_and_single(x):
    return x * 2 if x.shape[0] == 1 and x.shape[1] > 16 else x + 1


def long_decided_first(x):
    batch, length = x.shape
    long = length > 16
    return x * 2 if batch == 1 and long else x + 1


def long_once_computed(x):
    return x * 2 if x.shape[0] == 1 and x.repeat(1, 2).size(1) > 32 else x + 1


def limit_by_batch(x):
    return x * 2 if x.size(1) > (16 if x.size(0) == 1 else 1000) else x + 1


@BOTH
@pytest.mark.parametrize("function", [long_and_single, long_decided_first, long_once_computed, limit_by_batch])
def test_a_test_behind_a_size_of_1_becomes_a_guard(client, tmp_path, function, dynamo):
    client.export(function, (randn(2, 8),), tmp_path / "m.onnx", dynamic_axes={"x": [0, 1]}, dynamo=dynamo, verify=True)
    runs = [(1, 1), (1, 16), (2, 1), (2, 17)]
    assert right_at(tmp_path / "m.onnx", function, randn, [*runs, (1, 17), (1, 500)]) == runs


@BOTH
def test_a_test_behind_several_sizes_of_1(client, tmp_path, dynamo):
    def function(x):
        a, b, c, d = x.shape
        return x * 2 if a == 1 and b == 1 and c == 1 and d > 16 else x + 1

    client.export(function, (randn(2, 3, 4, 5),), tmp_path / "m.onnx", dynamic_axes={"x": [0, 1, 2, 3]}, dynamo=dynamo)
    runs = [(1, 1, 1, 16), (1, 1, 2, 17), (2, 1, 1, 17)]
    assert right_at(tmp_path / "m.onnx", function, randn, [*runs, (1, 1, 1, 17)]) == runs


@BOTH
def test_a_branch_on_data_behind_a_size_of_1(client, tmp_path, dynamo):
    def function(x):
        return x * 2 if x.shape[0] == 1 and x.sum() > 100 else x + 1

    client.export(function, (randn(3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=dynamo)
    assert right_at(tmp_path / "m.onnx", function, lambda n: randn(n) + 200, [1, 2]) == [2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.pad(x, (0, math.ceil(x.shape[1] / 4) * 4 - x.shape[1])),
        lambda x: x * math.floor(x.shape[1] * 0.7) + round(x.shape[1] / 2),
        lambda x: x * abs(x.shape[0] - x.shape[1]) + abs(x.shape[0] - x.shape[1] / 2),
        lambda x: x.new_ones(torch.sym_sum([*x.shape, 1])),
        lambda x: torch.tensor(x.shape).to(torch.result_type(x, 1)) + torch.can_cast(x.dtype, torch.int),
    ],
)
def test_functions_of_sizes_and_types_in_a_program(client, tmp_path, function):
    client.export(function, (randn(3, 9),), tmp_path / "m.onnx", dynamic_axes={"x": [0, 1]}, dynamo=True)
    sizes = list(itertools.product([2, 7], [3, 5, 6, 7, 10, 30]))
    assert right_at(tmp_path / "m.onnx", function, randn, sizes) == sizes


def test_a_size_that_is_rounded_to_digits_is_refused(client, tmp_path):
    with pytest.raises(client.OpdockError, match="rounds to digits") as failure:
        client.export(lambda x: x * round(x.shape[0] / 3, 1), (randn(4),), dynamic_axes={"x": [0]}, dynamo=True)
    assert "decompositions" not in str(failure.value)


@BOTH
def test_a_reshape_that_copies_unless_the_sizes_agree(client, tmp_path, dynamo):
    def function(x):
        y = x + 0
        y.t().reshape_as(x).add_(1)
        return y

    client.export(function, (randn(3, 12),), tmp_path / "m.onnx", dynamic_axes={"x": [0, 1]}, dynamo=dynamo)
    assert (3, 12) in right_at(tmp_path / "m.onnx", function, randn, [(2, 2), (7, 7), (1, 4), (2, 5), (4, 2), (3, 12)])


@BOTH
@pytest.mark.filterwarnings("ignore:Using torch.cross")
def test_cross_takes_the_first_axis_of_3(client, tmp_path, dynamo):
    def function(x):
        return torch.cross(x, x.cumsum(1))

    client.export(function, (randn(8, 3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=dynamo)
    assert right_at(tmp_path / "m.onnx", function, lambda n: randn(n, 3), [2, 3, 4]) == [2, 4]


@pytest.mark.parametrize(("unchecked", "note"), [(False, "a run outside them fails"), (True, "does not check them")])
def test_the_note_says_whether_guards_are_checked(client, tmp_path, unchecked, note):
    with pytest.warns(client.OpdockWarning, match=note):
        client.export(unless_single, (randn(2, 3),), tmp_path / "m.onnx", dynamic_axes={"x": [1]}, unchecked=unchecked)
