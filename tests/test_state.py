"""Programs that write to their buffers."""

import copy
import json

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim

from oracle import binary
from oracle.assertions import assert_refused, save_program
from oracle.capture import to_numpy
from oracle.compare import compare
from oracle.marks import slow
from oracle.runtime import Session, validate


class StreamingConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 3)
        self.register_buffer("tail", randn(1, 2, 2))

    def forward(self, chunk):
        signal = torch.cat([self.tail, chunk], 2)
        self.tail.copy_(signal[..., -2:])
        return self.conv(signal)


class StaticCache(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.register_buffer("keys", torch.zeros(16, 4), persistent=False)
        self.register_buffer("filled", torch.tensor(0))

    def forward(self, x):
        positions = self.filled + torch.arange(x.shape[0])
        self.keys[positions] = self.project(x)
        self.filled += x.shape[0]
        seen = torch.arange(16) <= positions[:, None]
        return (x @ self.keys.T).masked_fill(~seen, -torch.inf).softmax(-1) @ self.keys


class SlicedCache(StaticCache):
    """Python takes its bounds from a buffer, which a trace must not keep as numbers."""

    def forward(self, x):
        end = self.filled + x.shape[0]
        self.keys[self.filled : end] = x
        self.filled.copy_(end)
        return self.keys[: self.filled].sum(0)


class Delay(nn.Module):
    """Assigns to its buffers, of which one is complex and one is never read."""

    def __init__(self):
        super().__init__()
        self.register_buffer("last", randn(3))
        self.register_buffer("turn", torch.tensor([1j, 2, 3]))
        self.register_buffer("before", torch.zeros(3, dtype=torch.bool))

    def forward(self, x):
        y = (self.last * self.turn).real
        self.before, self.last, self.turn = self.last > 0, x + 1, self.turn * 1j
        return y


def chunks(*lengths):
    return [randn(1, 2, length) for length in lengths]


STREAMS = {
    "convolution": (StreamingConvolution, chunks(4, 1, 7), ({2: Dim.DYNAMIC},)),
    "cache": (StaticCache, [randn(length, 4) for length in (3, 1, 1, 5)], ({0: Dim.DYNAMIC},)),
    "slices": (SlicedCache, [randn(length, 4) for length in (3, 1, 2, 5)], ({0: Dim.DYNAMIC},)),
    "delay": (Delay, [randn(3) for _ in range(3)], None),
}


def assert_streams(module, path, inputs):
    """Calls the model as the docs say to, beside a module that keeps its own state."""
    session, state = Session(path), dict(np.load(f"{path}.state.npz"))
    assert session.input_names[1:] == list(state)
    for x in inputs:
        y, *updated = session.run([x.numpy(), *state.values()])
        compare([y], [to_numpy(module(x))])
        state = dict(zip(state, updated, strict=True))


@pytest.mark.parametrize("decompose", [False, slow(True)])
@pytest.mark.parametrize("name", ["convolution", "cache", "delay"])
def test_io_carries_state_over_several_calls(tmp_path, name, decompose):
    make, inputs, dynamic = STREAMS[name]
    module, program, path = make().requires_grad_(False), tmp_path / "model.pt2", tmp_path / "model.onnx"
    save_program(copy.deepcopy(module), inputs[:1], program, dynamic_shapes=dynamic, decompose=decompose)
    binary.export(program, path, 11, ["--state", "io"])
    graph = validate(path, 11).graph
    assert [f"{value.name}_updated" for value in graph.input[1:]] == [value.name for value in graph.output[1:]]
    assert_streams(module, path, inputs)


@pytest.mark.parametrize("decompose", [False, slow(True)])
def test_reset_starts_each_run_from_the_captured_values(tmp_path, decompose):
    module, program, path = StaticCache(), tmp_path / "model.pt2", tmp_path / "model.onnx"
    with torch.no_grad():
        module(randn(2, 4))
    save_program(copy.deepcopy(module), [randn(3, 4)], program, decompose=decompose)
    binary.export(program, path, 18, ["--state", "reset"])
    session = Session(path)
    for x in randn(2, 3, 4):
        compare(session.run([x.numpy()]), [to_numpy(copy.deepcopy(module)(x))])
    assert not list(tmp_path.glob("*.npz"))


def test_the_refusal_names_both_modes():
    assert_refused(StreamingConvolution(), chunks(4), match="(?s)writes to tail.*--state io.*--state reset")
    assert_refused(StreamingConvolution(), chunks(4), flags=["--state", "keep"], match="io or reset")


def test_buffers_that_share_memory_are_refused(client):
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(4))
            self.register_buffer("half_", self.whole[2:])

        def forward(self, x):
            self.half_.add_(x)
            return self.whole * 2

    assert_refused(Shared(), [randn(2)], flags=["--state", "io"], match="shares memory with whole")
    with pytest.raises(client.OpdockError, match="whole and half_ share|half_ and whole share"):
        client.export(Shared(), (randn(2),), dynamo=False, state="io")


def test_only_a_state_file_of_ours_is_replaced(tmp_path):
    program, path, state = (tmp_path / name for name in ("model.pt2", "model.onnx", "model.onnx.state.npz"))
    save_program(StreamingConvolution(), chunks(4), program)
    for _ in range(2):
        result = json.loads(binary.run("export", program, "-o", path, "--state", "io", "--json").stdout)
    assert (result["state"], result["state_file"]) == ([{"input": "tail", "output": "tail_updated"}], str(state))
    np.savez(state, mine=np.ones(2))
    with pytest.raises(binary.Refused, match="opdock did not write it"):
        binary.export(program, path, 18, ["--state", "io"])
    assert list(np.load(state)) == ["mine"]


@pytest.mark.parametrize(
    ("name", "dynamo"), [("convolution", False), ("cache", None), ("slices", False), ("delay", None)]
)
def test_state_from_python(client, tmp_path, name, dynamo):
    make, inputs, dynamic = STREAMS[name]
    module, path = make().requires_grad_(False), tmp_path / "model.onnx"
    result = client.export(module, (inputs[0],), path, dynamic_shapes=dynamic, dynamo=dynamo, state="io", verify=True)
    assert result.state == {name: f"{name}_updated" for name in np.load(result.state_file)}
    assert_streams(module, path, inputs)
    client.export(make(), (inputs[0],), path, dynamic_shapes=dynamic, dynamo=dynamo, state="reset", verify=True)


def test_state_outside_buffers_is_refused(client, tmp_path):
    class Counted(StaticCache):
        position = 0

        def forward(self, x):
            self.keys[self.position] = x
            self.position += 1
            return self.keys.sum(0)

    with pytest.raises(client.OpdockError, match="(?s)in call 2.*keep it in a buffer"):
        client.export(Counted(), (randn(4),), tmp_path / "model.onnx", state="io")
    with pytest.raises(client.OpdockError, match='(?s)writes to.*state="io".*state="reset"'):
        client.export(Delay(), (randn(3),), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_traced_branch_on_state_is_refused(client):
    class Wrapping(SlicedCache):
        def forward(self, x):
            if self.filled > 12:
                self.filled.zero_()
            return super().forward(x)

    with pytest.raises(client.OpdockError, match="reads the data of a tensor"):
        client.export(Wrapping(), (randn(2, 4),), dynamo=False, state="io")
