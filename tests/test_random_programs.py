"""No run of a random program is silently wrong, inside its guards or outside them."""

from collections import Counter

import pytest
import torch
from torch.export import Dim

from oracle import random_programs
from oracle.assertions import save_program
from oracle.binary import Refused, export

OPSETS = (11, 18, 13)
BATCH = 10


def batches(quick, long):
    return [*range(quick), *(pytest.param(batch, marks=pytest.mark.conformance) for batch in range(quick, long))]


def at_size_one(loaded):
    """A decomposed program has lost the writes that reach another tensor where a size is 1. PyTorch may reject that
    size for a reason that holds of harmless programs too, so its graph is run there without the guards."""
    graph = loaded.module(check_guards=False)
    graph.validate_inputs = False

    def run(*inputs):
        assert any(1 in tensor.shape for tensor in inputs)
        return graph(*inputs)

    return run


def every_axis(program):
    return [dict.fromkeys(range(len(shape)), Dim.AUTO) for shape in program.example]


def saved_outcomes(seed, folder):
    program, path = random_programs.generate(seed), folder / "program.pt2"
    inputs, decompose = random_programs.inputs(program.example), seed % 4 == 3
    try:
        save_program(program.module, inputs, path, dynamic_shapes=every_axis(program), decompose=decompose)
        loaded = torch.export.load(path)
    except Exception:  # PyTorch cannot capture every program, nor read back all that it saves.
        return Counter(["programs not captured"])
    try:
        for name, flags in (("checked", ()), ("unchecked", ("--unchecked",))):
            export(path, folder / f"{name}.onnx", OPSETS[seed % len(OPSETS)], flags)
    except Refused as refusal:
        assert "several elements" in str(refusal), f"{refusal}\n{program.source}"
        return Counter(["programs refused"])
    saved = [loaded.module(), *([at_size_one(loaded)] if decompose else [])]
    return random_programs.judge(program, folder / "checked.onnx", folder / "unchecked.onnx", seed, saved)


@pytest.mark.parametrize("batch", batches(4, 100))
def test_saved_programs(batch, tmp_path):
    outcomes = sum((saved_outcomes(seed, tmp_path) for seed in range(batch * BATCH, (batch + 1) * BATCH)), Counter())
    print(dict(outcomes))
    assert outcomes["right"] > 10 * outcomes["lost in rounding"]


@pytest.mark.filterwarnings("ignore::opdock.OpdockWarning")
@pytest.mark.parametrize("batch", batches(1, 20))
def test_live_modules(client, batch, tmp_path):
    outcomes, path = Counter(), tmp_path / "m.onnx"
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        program = random_programs.generate(seed)
        inputs, opset = random_programs.inputs(program.example), OPSETS[seed % len(OPSETS)]
        try:
            client.export(program.module, inputs, path, opset=opset, dynamic_shapes=every_axis(program))
        except client.OpdockError as refusal:
            assert "several elements" in str(refusal), f"{refusal}\n{program.source}"
        else:
            outcomes += random_programs.judge(program, path, path, seed)
    assert outcomes["right"] > 10 * outcomes["lost in rounding"]


@pytest.mark.parametrize(("offset", "excused"), [(0, False), (2000, True)])
def test_only_cancellation_excuses_a_difference(offset, excused):
    def centred(x):
        return ((x + offset) - (x + offset).mean(),)

    assert random_programs.is_ill_conditioned(centred, [(4, 5)]) == excused
