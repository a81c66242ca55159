"""Where one way of capturing fails, the client tries the next."""

import math

import pytest
import torch
from torch import randn

from oracle.compare import compare
from oracle.runtime import Session

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def assert_matches(result, function, *inputs):
    compare(Session(result.path).run([x.numpy() for x in inputs]), [function(*inputs).numpy()])


def test_what_torch_export_cannot_capture_is_traced(client, tmp_path, capfd):
    def function(x):
        if not x.isfinite().all():
            raise ValueError
        return x * 2

    assert_matches(client.export(function, (randn(3),), tmp_path / "m.onnx"), function, randn(3))
    assert capfd.readouterr().err == ""


def test_a_graph_that_the_host_refuses_gives_way_to_the_next(client, tmp_path):
    def function(x):
        if torch.jit.is_tracing():
            return (x * 2).round() / 2
        return torch.fake_quantize_per_tensor_affine(x, 0.5, 0, -128, 127)

    assert_matches(client.export(function, (randn(9),), tmp_path / "m.onnx", opset=9), function, randn(9))


def halved_often(x):
    for _ in range(4):
        x = torch.nn.functional.pad(x, (0, x.shape[-1] % 2))[..., ::2]
    return x


@pytest.mark.parametrize("traceable", [True, False])
def test_sizes_with_long_formulas_are_traced_if_they_can_be(client, tmp_path, capsys, traceable):
    def function(x):
        print("trace" * torch.jit.is_tracing(), "export" * isinstance(x.shape[-1], torch.SymInt))
        assert traceable or not torch.jit.is_tracing()
        return halved_often(x)

    result = client.export(function, (randn(2, 100),), tmp_path / "m.onnx", dynamic_axes={"x": [1]})
    ways = capsys.readouterr().out.split()
    assert ways[:2] == ["export", "trace"] and ways[-1] == ("trace" if traceable else "export")
    for length in (64, 77):
        assert_matches(result, function, randn(2, length))


def test_a_program_comes_back_whatever_stops_the_trace(client, tmp_path):
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            if torch.jit.is_tracing():
                self.calls.add_(1)
            return halved_often(x)

    result = client.export(Counting(), (randn(2, 100),), tmp_path / "m.onnx", dynamic_axes={"x": [1]})
    assert_matches(result, Counting(), randn(2, 77))


def test_a_trace_that_fixes_an_axis_does_not_replace_a_program(client, tmp_path):
    def function(x):
        return halved_often(x) + math.ceil(x.shape[0] / 2)

    sizes = (dict.fromkeys([0, 1], torch.export.Dim.AUTO),)
    assert_matches(
        client.export(function, (randn(2, 100),), tmp_path / "m.onnx", dynamic_shapes=sizes), function, randn(5, 77)
    )


@pytest.mark.parametrize(
    "new", [lambda x: torch.tensor(1.0), lambda x: x.new_tensor([1, 2]), lambda x: torch.as_tensor([3.0])]
)
def test_a_trace_may_write_to_a_tensor_that_it_makes_from_numbers(client, tmp_path, new):
    def function(x):
        total = new(x)
        for part in (x, x * x):
            total += part.sum()
        return total

    result = client.export(function, (randn(3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]}, dynamo=False)
    assert_matches(result, function, randn(5))


def test_control_flow_on_dynamic_sizes_is_captured_by_default(client, tmp_path):
    def function(x):
        y = torch.cond(x.sum() > 0, torch.cos, torch.sin, (x,))
        return torch.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, y * 2), (torch.tensor(0), y))[1]

    result = client.export(function, (randn(3),), tmp_path / "m.onnx", dynamic_axes={"x": [0]})
    for sign in (1, -1):
        assert_matches(result, function, sign * torch.rand(5))


def test_one_message_has_each_cause(client, tmp_path):
    with pytest.raises(client.OpdockError, match="each way of capturing it failed") as failure:
        client.export(lambda x: x if x.sum() > 0 else -x, (randn(3),), tmp_path / "m.onnx")
    _, exported, traced, strict = failure.value.diagnostics
    assert exported.summary.startswith("torch.export: GuardOnDataDependentSymNode")
    assert traced.summary == "tracing: cannot trace Python code that reads the data of a tensor"
    assert strict.summary.startswith("torch.export with strict=True")
    assert all("test_client_ways.py" in str(cause) for cause in (exported, traced))
    assert list(tmp_path.iterdir()) == []


def test_a_private_name_that_is_gone(client, tmp_path, monkeypatch):
    from opdock import _private

    monkeypatch.delitem(vars(_private), "trace", raising=False)
    monkeypatch.delattr("torch.jit._trace.trace")
    with pytest.raises(client.OpdockError, match=r"needs torch.jit._trace.trace, which PyTorch \S+ does not have"):
        client.trace(torch.nn.ReLU(), (randn(3),), tmp_path / "m.onnx")


def test_a_private_attribute_that_is_gone(client, tmp_path, monkeypatch):
    monkeypatch.delattr("torch.onnx._internal.exporter._flags._is_onnx_exporting")
    with pytest.raises(client.OpdockError, match=r"needs \S+\._is_onnx_exporting, which PyTorch"):
        client.export(torch.nn.ReLU(), (randn(3),), tmp_path / "m.onnx")


def checking(function):
    """Only a trace takes the result."""

    def checked(x):
        if (x < 0).any():
            raise ValueError
        return function(x)

    return checked


# The comparison with the model does not vary integers, so it shows none of these.
IDS, OTHER_IDS = torch.tensor([1, 2, 3, 4]), torch.tensor([8, 1, 7, 5])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.data.max(),
        lambda x: (y := x + 1, y.data.mul_(2))[0],
        lambda x: torch.full((2,), x[0]).clamp(max=x[1]) + x[0].new_tensor(2) + x[:2].to(x[0]),
    ],
)
def test_a_trace_follows_integers(client, tmp_path, function):
    assert_matches(client.export(checking(function), (IDS,), tmp_path / "m.onnx", dynamo=False), function, OTHER_IDS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.nn.functional.pad(x, (1, 1), value=x.max()),
        lambda x: torch.nn.functional.layer_norm(x.float(), (4,), eps=x.max().float()),
        lambda x: x.view(2, 2).sum(x[0] % 2),
        lambda x: x.roll(x[1]),
        lambda x: torch.from_dlpack(x) + 1,
    ],
)
def test_a_trace_does_not_keep_a_number_of_the_example(client, tmp_path, function):
    with pytest.raises(client.OpdockError, match="reads the data of a tensor"):
        client.export(checking(function), (IDS,), tmp_path / "m.onnx", dynamo=False)
