"""Padded sequences, and recurrent layers on packed ones."""

import pytest
import torch
from torch import nn, randn, tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from oracle.capture import to_numpy
from oracle.compare import compare
from oracle.marks import slow
from oracle.models.builders import build
from oracle.models.catalog import PACKED
from oracle.runtime import Session, WouldNotRun, validate


class Packed(nn.Module):
    def __init__(self, layer, is_sorted=False, keeps_length=False):
        super().__init__()
        self.layer, self.is_sorted, self.keeps_length = layer, is_sorted, keeps_length

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=self.is_sorted)
        y, state = self.layer(packed)
        total = x.shape[1] if self.keeps_length else None
        padded, lengths = pad_packed_sequence(y, batch_first=True, padding_value=-1.0, total_length=total)
        return padded, lengths, y.data, state[0] if isinstance(state, tuple) else state


MODELS = {
    "lstm": lambda: Packed(nn.LSTM(3, 4, 2, bidirectional=True)),
    "gru": lambda: Packed(nn.GRU(3, 4, batch_first=True), keeps_length=True),
    "projected": lambda: Packed(nn.LSTM(3, 4, bidirectional=True, proj_size=2), is_sorted=True),
}
AXES = {"x": {0: "batch", 1: "steps"}, "lengths": {0: "batch"}}


@pytest.mark.parametrize("dynamic", [False, slow(True)])
@pytest.mark.parametrize("name", MODELS)
def test_other_lengths_give_pytorchs_results(client, tmp_path, name, dynamic):
    model, path, opset = MODELS[name]().eval(), tmp_path / "model.onnx", 11 if dynamic else 18
    example = randn(3, 5, 3), tensor([5, 3, 2])
    client.export(model, example, path, opset=opset, dynamic_axes=AXES if dynamic else None)
    validate(path, opset)
    session = Session(path)
    for steps, lengths in [(5, [1, 4, 2]), (5, [5, 5, 5]), *([(9, [2, 7, 1, 7, 3]), (1, [1])] if dynamic else [])]:
        inputs = randn(len(lengths), steps, 3), tensor(sorted(lengths, reverse=True) if model.is_sorted else lengths)
        with torch.no_grad():
            got, want = session.run([x.numpy() for x in inputs]), [to_numpy(y) for y in model(*inputs)]
        if len(set(lengths)) < len(lengths):  # The order of equal lengths in the packed data is open.
            del got[2], want[2]
        compare(got, want)
    for lengths in [[6, 3, 2], [5, 3, 0], *([[2, 5, 3]] if model.is_sorted else [])]:
        with pytest.raises(WouldNotRun):
            session.run([example[0].numpy(), tensor(lengths).numpy()])


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("dynamic", [False, True])
def test_sequences_are_padded_to_the_longest(client, tmp_path, dynamic, opset):
    def padded(x, y):
        return (
            pad_sequence([x, y]),
            pad_sequence([x, y[:, :1].double(), x[1:]], batch_first=True, padding_value=-1.5, padding_side="left"),
            pad_sequence([x[:, 0].long(), y[:, 0].long()], batch_first=True, padding_value=-100),
            pad_sequence([x > 0, y > 0], padding_value=True),
            torch.view_as_real(pad_sequence([x * 1j, y + 1j], padding_value=2)),
        )[: None if opset > 9 else -1]

    axes, path = {"x": [0], "y": [0]} if dynamic else None, tmp_path / "model.onnx"
    client.export(padded, (randn(5, 3), randn(3, 3)), path, opset=opset, dynamic_axes=axes)
    validate(path, opset)
    for lengths in [(5, 3), (3, 7), (4, 4)] if dynamic else [(5, 3)]:
        inputs = [3 * randn(length, 3) for length in lengths]
        compare(Session(path).run([x.numpy() for x in inputs]), [to_numpy(y) for y in padded(*inputs)])


@pytest.mark.conformance
@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", PACKED)
def test_the_catalog(client, tmp_path, name, opset):
    model, path = build(name), tmp_path / "model.onnx"
    client.export(model.module, model.inputs, path, opset=opset, dynamic_shapes=model.dynamic_shapes, verify=True)
    validate(path, opset)
    for inputs in model.other_inputs:
        compare(Session(path).run([x.numpy() for x in inputs]), [to_numpy(y) for y in model.module(*inputs)])
