"""What a call changes besides its result. The client puts it back, and refuses a model that depends on it."""

import random

import numpy as np
import pytest
import torch
from torch import nn, randn

from oracle.marks import BOTH
from oracle.runtime import Session

pytestmark = pytest.mark.filterwarnings("ignore::opdock.OpdockWarning", "ignore::DeprecationWarning")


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


@BOTH
def test_a_random_python_number_is_refused(client, tmp_path, dynamo):
    with pytest.raises(client.OpdockError, match="not what the model does on the example"):
        client.export(lambda x: x * random.random(), (randn(3),), tmp_path / "m.onnx", dynamo=dynamo)
