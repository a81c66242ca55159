"""The client compares a capture with the module at other sizes. A difference becomes a guard or a refusal."""

import functools
import itertools
import math
import random

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim

from oracle.compare import compare
from oracle.runtime import Session

pytestmark = pytest.mark.filterwarnings("ignore::opdock.OpdockWarning", "ignore::DeprecationWarning")

BOTH = pytest.mark.parametrize("dynamo", [True, False])


def right_at(path, model, make, sizes):
    """Returns the sizes at which the model runs. Wherever it does, it must be right."""
    session, ran = Session(path), []
    for size in sizes:
        inputs = make(*size) if isinstance(size, tuple) else make(size)
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        try:
            got = session.run([x.numpy().copy() for x in torch.utils._pytree.tree_leaves(inputs)])
        except Exception:
            continue
        with torch.no_grad():
            compare(got, [x.numpy() for x in torch.utils._pytree.tree_leaves(model(*inputs))])
        ran.append(size)
    return ran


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


def shortened(x):
    length = rest = x.shape[0]
    rest -= length // 100 * 50
    return x * length + rest


def updated(x):
    length = half = total = mixed = x.shape[0]
    half >>= 1
    total += length * 0.3
    mixed += x
    return mixed * length + half + total


def writes_to_tensors_of_sizes(x):
    n = x.shape[0]
    same, more, less = torch.as_tensor(n), torch.add(n, 2), torch.div(n, 10)
    alias = more
    same.sub_(n // 100)
    more += n // 100
    less.clamp_(max=10.0)
    return same * 1, alias * 1, less * 1, x * n


@pytest.mark.parametrize(
    "function",
    [
        shortened,
        updated,
        writes_to_tensors_of_sizes,
        lambda x: (torch.arange(x.shape[0]) < x.shape[0] * 0.3).sum(),
        lambda x: torch.arange(x.shape[0]) * (1 / x.shape[0]) + x.numel() ** -0.5,
        lambda x: x.double() * (x.size(0) / 3),
        lambda x: x * ((x.size(0) > 100) + (x.size(0) > 1) - (x.size(0) > 200)),
        lambda x: x * (((x.size(0) > 100) | False) + (x.size(0) > 4)),
        lambda x: (
            torch.as_tensor(x.size(0)) * 0.7 // 1,
            torch.mul(x.size(0), 0.7) // 1,
            +x.size(0) * 0.7 // np.int64(1) * x,
        ),
        lambda x: (x.norm().clamp(min=1 / x.size(0)), torch.arange(x.size(0)).clamp(max=x.size(0) / 3)),
        lambda x: (torch.arange(0, 1, 1 / x.size(0)), torch.tensor(x.size(0) * 0.7, dtype=torch.long)),
        lambda x: x.new_full((2,), x.size(0) * 0.7, dtype=torch.long),
    ],
)
def test_a_trace_computes_with_sizes_as_python_does(client, tmp_path, function):
    client.export(function, (randn(7),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert right_at(tmp_path / "m.onnx", function, randn, [2, 25, 90, 170, 180, 300]) == [2, 25, 90, 170, 180, 300]


def test_a_trace_returns_a_float_as_float32(client, tmp_path):
    client.export(lambda x: x.size(0) / 4, (randn(7),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    compare(Session(tmp_path / "m.onnx").run([np.zeros(9, "f")]), [np.array(2.25, "f")])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > 0) == False,  # noqa: E712
        lambda x: True ^ (x > 0) & True,
        lambda x: (x > 0).masked_fill(x > 1, value=False),
        lambda x: (x > 0).scatter_(0, x.argmin()[None], True),
        lambda x: torch.where(x > 0, False, True),
        lambda x: (torch.full(x.shape, True), torch.full_like(x, True), x.new_full(x.shape, False, dtype=torch.bool)),
    ],
)
def test_a_bool_is_traced_as_a_value(client, tmp_path, function):
    client.export(function, (randn(7),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert right_at(tmp_path / "m.onnx", function, randn, [2, 30]) == [2, 30]


def test_a_dynamic_number_is_not_traced(client):
    with pytest.raises(client.OpdockError, match="a trace keeps an int as a constant"):
        client.export(lambda x, n: x * n, (randn(3), 5), dynamic_shapes=(None, Dim.DYNAMIC), dynamo=False)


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


class Steps(nn.Module):
    def __init__(self, combine):
        super().__init__()
        self.rnn, self.combine = nn.LSTM(3, 4, batch_first=True), combine

    def forward(self, x):
        return self.combine(self.rnn(x)[0])


@pytest.mark.parametrize(
    "combine",
    [
        lambda y: sum(y.unbind(1)),
        lambda y: sum(y[:, i] for i in range(y.size(1))),
        lambda y: sum(step for step in y.transpose(0, 1)),
        lambda y: y.sum(1) / len(y[0]),
        lambda y: y.sum(1) / float(y.size(1)) ** 0.5,
        lambda y: y.sum(1) / torch.tensor([y.size(1)]),
    ],
)
def test_a_trace_that_counted_the_steps_is_refused(client, tmp_path, combine):
    model, x = Steps(combine).eval(), randn(2, 5, 3)
    with pytest.raises(client.OpdockError, match=r"(?s)x.shape\[1\] was asked to be dynamic.*== 5.*test_client_sizes"):
        client.export(model, (x,), tmp_path / "m.onnx", dynamic_axes={"x": {1: "time"}})
    assert list(tmp_path.iterdir()) == []
    client.export(model, (x,), tmp_path / "m.onnx", dynamic_axes={"x": {0: "batch"}}, dynamo=False, verify=True)


def through_a_view(x):
    flags = torch.zeros(2)
    flags[0] = x.sum()
    return x if flags.sum() > 0 else -x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x / x.max().item(),
        lambda x: x * int(x.nonzero().size(0)),
        lambda x: torch.from_numpy(x.numpy() + 1),
        lambda x: x if torch.equal(x, x.abs()) else -x,
        through_a_view,
    ],
)
def test_a_trace_that_read_data_is_refused(client, tmp_path, function):
    with pytest.raises(client.OpdockError, match=r"(?s)cannot trace Python code that reads.*test_client_sizes.py"):
        client.export(function, (randn(4),), tmp_path / "m.onnx", dynamo=False)


def test_a_trace_may_check_data_and_read_constants(client, tmp_path):
    scale = torch.tensor([3.0])

    def function(x):
        if not torch.isfinite(x).all():
            raise ValueError("not finite")
        return x * float(scale * 2)

    result = client.export(function, (randn(4),), tmp_path / "m.onnx", dynamo=False, opset=9, verify=True)
    assert result.nodes == 1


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


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.seen, self.table = 0, [], None
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.seen.append(random.random() + np.random.rand())
        if not torch.compiler.is_exporting() and not torch.jit.is_tracing():
            self.total += 1
        return x + torch.rand_like(x)


@BOTH
def test_the_model_and_the_generators_are_left_as_they_were(client, tmp_path, dynamo):
    def generators():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3][1]

    model, x = Counting(), randn(3, 4)
    before = generators()
    client.export(model, (x,), tmp_path / "m.onnx", dynamic_axes={"x": [0, 1]}, dynamo=dynamo)
    assert (model.calls, model.seen, model.total.item(), generators()) == (0, [], 0, before)


class Rescaling(nn.Module):
    def __init__(self, rescale):
        super().__init__()
        self.weight, self.rescale, self.rescaled = nn.Parameter(torch.ones(3)), rescale, False

    def forward(self, x):
        if not self.rescaled:
            with torch.no_grad():
                self.rescale(self.weight)
            self.rescaled = True
        return x * self.weight


@BOTH
@pytest.mark.parametrize(
    "rescale", [lambda w: w.div_(2), lambda w: w.data[1:].div_(2), lambda w: setattr(w, "data", w.data / 2)]
)
def test_a_large_weight_that_the_first_call_changes_is_put_back(client, tmp_path, monkeypatch, dynamo, rescale):
    monkeypatch.setattr("opdock._snapshot._PARAMETER_BYTES", 4)
    model = Rescaling(rescale)
    with pytest.raises(client.OpdockError):
        client.export(model, (randn(3),), tmp_path / "m.onnx", dynamo=dynamo)
    assert (model.weight.tolist(), model.rescaled) == ([1, 1, 1], False)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(3)

    def forward(self, x):
        self.last = self.last + x
        return self.last * 2


@BOTH
@pytest.mark.filterwarnings("ignore:.*assigned during export")
@pytest.mark.parametrize("make", [randn, torch.zeros])
def test_a_tensor_kept_between_calls_is_refused(client, tmp_path, dynamo, make):
    model = Remembering()
    with pytest.raises(client.OpdockError, match="from one call to the next"):
        client.export(model, (make(3),), tmp_path / "m.onnx", dynamo=dynamo)
    assert model.last.tolist() == [0, 0, 0]


class Stepping(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x * self.steps


@pytest.mark.parametrize("dynamo", [None, True, False])
def test_a_number_kept_between_calls_needs_a_reset(client, tmp_path, dynamo):
    model, x = Stepping(), randn(3)
    with pytest.raises(client.OpdockError, match=r'(?s)from one call to the next.*state="reset"'):
        client.export(model, (x,), tmp_path / "m.onnx", dynamo=dynamo)
    client.export(model, (x,), tmp_path / "m.onnx", dynamo=dynamo, state="reset")
    assert (Session(tmp_path / "m.onnx").run([x.numpy()])[0].tolist(), model.steps) == (x.tolist(), 0)


def parses_a_size(x):
    return x * 2 if int(f"{x.size(0)}") > 100 else x


def parses_data(x):
    return x * float(format(x.abs().max().clamp(max=0.5), ".2f"))


def looks_up_a_size(x):
    return x * {"size 100": 2}.get(f"size {x.size(0)}", 1)


@pytest.mark.parametrize("function", [parses_a_size, parses_data, looks_up_a_size])
def test_a_trace_keeps_no_number_that_went_through_text(client, tmp_path, function):
    with pytest.raises(client.OpdockError, match="holds at only one size|reads the data of a tensor"):
        client.export(function, (randn(4, 3),), tmp_path / "m.onnx", dynamic_shapes=({0: "n"},), dynamo=False)


def test_a_trace_may_print_sizes_and_data(client, tmp_path):
    def chatty(x):
        print(f"{x.size(0)} rows, of which the first starts with {x[0, 0]:.2f}")
        return x + 1

    result = client.export(chatty, (randn(4, 3),), tmp_path / "m.onnx", dynamic_shapes=({0: "n"},), dynamo=False)
    assert (list(result.inputs.values()), result.guards) == (["f32[n,3]"], [])


@BOTH
def test_a_random_python_number_is_refused(client, tmp_path, dynamo):
    with pytest.raises(client.OpdockError, match="not what the model does on the example"):
        client.export(lambda x: x * random.random(), (randn(3),), tmp_path / "m.onnx", dynamo=dynamo)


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
    "function", [lambda x: x * (2 if x.size(0) in {20, 40} else 1), lambda x: x * {20: 2}.get(x.size(0), 1)]
)
def test_a_trace_that_looked_up_a_size_is_refused(client, tmp_path, function):
    with pytest.raises(client.OpdockError, match=r"(?s)asked to be dynamic.*== 3.*test_client_sizes"):
        client.export(function, (randn(3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)


def test_a_trace_may_pass_a_size_to_a_cached_function(client, tmp_path):
    half = functools.cache(lambda n: n // 2)

    def function(x):
        return x[: half(x.size(0))]

    client.export(function, (randn(6),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert right_at(tmp_path / "m.onnx", function, randn, [4, 20]) == [4, 20]


def returns_before_it_raises(x):
    if x.abs().max() > 100:
        if x.dim() == 1:
            return x / 100
        raise ValueError
    return x * 1


def check_range(x):
    assert x.abs().max() < 100


def catches_its_check(x):
    try:
        check_range(x)
    except AssertionError:
        return x / 100
    return x * 1


def clipped(x):
    return x.div_(2) if x.abs().max() > 100 else x


def checks_a_branch(x):
    assert clipped(x).isfinite().all()
    return x * 1


def prints_in_a_branch(x):
    factor = 2
    if x.abs().max() > 100: print("large"); factor = 3  # fmt: skip  # noqa: E701, E702
    return x * factor


def writes_what_it_prints(x):
    print(x.div_(2) if x.abs().max() > 100 else None)
    return x * 1


def keeps_what_it_prints(x):
    print(peak := x.abs().max().item())
    return x * (2 if peak < 100 else 3)


@pytest.mark.parametrize(
    "function",
    [
        returns_before_it_raises,
        catches_its_check,
        checks_a_branch,
        prints_in_a_branch,
        writes_what_it_prints,
        keeps_what_it_prints,
    ],
)
def test_a_check_that_may_go_on_is_a_branch(client, tmp_path, function):
    with pytest.raises(client.OpdockError, match="cannot trace Python code that reads the data"):
        client.export(function, (randn(4),), tmp_path / "m.onnx", dynamo=False)


def test_what_is_only_checked_or_printed_is_traced(client, tmp_path):
    def function(x):
        print("mean", x.mean().item())
        return torch.distributions.Normal(x, x.exp()).log_prob(x * 2) + torch.distributions.Bernoulli(logits=x).mean

    client.export(function, (randn(4),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert right_at(tmp_path / "m.onnx", function, randn, [1, 4, 9]) == [1, 4, 9]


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
