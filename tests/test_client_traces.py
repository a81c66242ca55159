"""Python code in a trace: what it follows of numbers, checks and prints, and what it refuses."""

import functools

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim

from oracle.compare import compare
from oracle.runtime import Session
from oracle.sizes import right_at

pytestmark = pytest.mark.filterwarnings("ignore::opdock.OpdockWarning", "ignore::DeprecationWarning")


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
    with pytest.raises(client.OpdockError, match=r"(?s)x.shape\[1\] was asked to be dynamic.*== 5.*test_client_traces"):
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
    with pytest.raises(client.OpdockError, match=r"(?s)cannot trace Python code that reads.*test_client_traces.py"):
        client.export(function, (randn(4),), tmp_path / "m.onnx", dynamo=False)


def test_a_trace_may_check_data_and_read_constants(client, tmp_path):
    scale = torch.tensor([3.0])

    def function(x):
        if not torch.isfinite(x).all():
            raise ValueError("not finite")
        return x * float(scale * 2)

    result = client.export(function, (randn(4),), tmp_path / "m.onnx", dynamo=False, opset=9, verify=True)
    assert result.nodes == 1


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


@pytest.mark.parametrize(
    "function", [lambda x: x * (2 if x.size(0) in {20, 40} else 1), lambda x: x * {20: 2}.get(x.size(0), 1)]
)
def test_a_trace_that_looked_up_a_size_is_refused(client, tmp_path, function):
    with pytest.raises(client.OpdockError, match=r"(?s)asked to be dynamic.*== 3.*test_client_traces"):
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
