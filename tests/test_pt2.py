"""Reading .pt2 files as PyTorch writes them: weights, names, dims, guards, regions and refusals."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import onnx
import pytest
import torch
from torch import nn, randn
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2

from oracle.assertions import assert_exports, assert_refused, guards, save_program
from oracle.binary import Refused, export
from oracle.inference import dims_in
from oracle.verify import verify

ROWS = {0: Dim.DYNAMIC}


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_pt2.Pair")


def interface(model):
    return [(value.name, dims_in(model.graph, value.name)) for value in (*model.graph.input, *model.graph.output)]


def test_weights_of_every_layout():
    class Weights(nn.Module):
        def __init__(self):
            super().__init__()
            self.whole = nn.Parameter(randn(6, 4))
            self.tied = self.whole
            self.turned = nn.Parameter(randn(4, 6).t())
            self.register_buffer("part", randn(8, 9)[1:7, 1::2])
            self.register_buffer("repeated", randn(4).expand(6, 4), persistent=False)
            self.register_buffer("half_", randn(6, 4).half())
            self.register_buffer("mask", randn(6, 4) > 0)
            self.register_buffer("empty", randn(0, 4))
            self.register_buffer("unused", randn(2, dtype=torch.complex64))
            self.plain = randn(4)

        def forward(self, x):
            weights = (self.whole, self.tied, self.turned, self.part, self.repeated, self.half_, self.mask, self.plain)
            return [x * w for w in weights], torch.cat([x, self.empty])

    assert_exports(Weights(), [randn(6, 4)])


def test_outputs_take_the_names_of_keys_and_fields():
    def program(x, baked):
        return {"logits": x + baked, "skipped": None, "past": [(x * 2, x * 3)], "x": x, "pair": Pair(-x, -x)}, x - 1

    model = assert_exports(program, [randn(2), 3], opsets=[18])[18]
    assert [i.name for i in model.graph.input] == ["x"]
    names = ["logits", "past_0_0", "past_0_1", "x_1", "pair_first", "pair_second", "output_6"]
    assert [o.name for o in model.graph.output] == names


def test_numbers_in_and_out():
    def program(x, n):
        return x[:n] * n, x.shape[0] * 2, 7, 2.5, True

    models = assert_exports(program, [randn(5), 3], dynamic_shapes=(ROWS, Dim.DYNAMIC), other_inputs=[[randn(9), 4]])
    assert interface(models[18])[:2] == [("x", ["x_0"]), ("n", [])]
    assert models[18].graph.input[1].type.tensor_type.elem_type == onnx.TensorProto.INT64


def test_guards_find_nested_inputs():
    def program(named, pair):
        return named["a"].view(-1, 2), pair.first + pair.second

    shapes = ({"a": ROWS}, Pair(ROWS, {0: Dim("d", max=40)}))
    inputs = [{"a": randn(6)}, Pair(randn(5), randn(5))]
    model = assert_exports(program, inputs, dynamic_shapes=shapes, opsets=[18])[18]
    assert interface(model)[1:3] == [("pair_first", ["pair_first_0"]), ("pair_second", ["pair_first_0"])]
    assert guards(model) == [
        "pair_first_0 <= 40",
        "named_a_0 % 2 == 0",
        "named_a_0//2 != 1",
        "pair_second.shape[0] == pair_first_0",
    ]


def test_derived_dims():
    d = Dim("d", max=50)
    models = assert_exports(
        lambda x, y, z: (x[1::2] + y, z.view(-1, 3), x.new_ones(z.shape[0] // 3)),
        [randn(9), randn(4), randn(12)],
        dynamic_shapes=({0: 2 * d + 1}, {0: d}, {0: 3 * Dim("e")}),
        other_inputs=[[randn(3), randn(1), randn(6)]],
    )
    assert interface(models[18])[:3] == [("x", ["2*y_0+1"]), ("y", ["y_0"]), ("z", ["z_0"])]


def test_names_and_fixed_dims(tmp_path):
    program, output = tmp_path / "model.pt2", tmp_path / "model.onnx"
    both = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    save_program(lambda x: x.view(x.shape[0], -1, 2)[:2], [randn(3, 8)], program, dynamic_shapes=(both,))
    names = ["--input-names", "audio", "--output-names", "frames", "--rename-dim", "audio_1=time"]
    assert "time % 2 == 0" in export(program, output, 18, [*names, "--dim", "batch=1"])
    assert interface(onnx.load(output)) == [("audio", [1, "time"]), ("frames", [1, "time//2", 2])]
    with pytest.raises(Refused, match=r"(?s)time=7 breaks a guard.*condition time % "):
        export(program, output, 18, [*names, "--dim", "time=7"])
    with pytest.raises(Refused, match="its dims are: x_0, x_1"):
        export(program, output, 18, ["--dim", "time=8"])


def test_autocast_casts_become_nodes():
    def program(x, w):
        with torch.autocast("cpu", dtype=torch.float16):
            y = x @ w
            with torch.autocast("cpu", enabled=False):
                z = y.float() @ w
            return y, y + x, z

    assert_exports(program, [torch.arange(16.0).view(4, 4) / 8, torch.eye(4) * 2])


def test_autocast_leaves_norms_and_scalars_their_range():
    class Program(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.batch, self.layer = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LayerNorm(4)
            self.batch.running_var.fill_(1e6)

        def forward(self, x, large):
            with torch.autocast("cpu", dtype=torch.float16):
                y = self.linear(x)
                return self.batch(y * 1000), self.layer(y), y * 1000 / large

    assert_exports(Program().eval(), [randn(3, 4, 4), torch.tensor(1e5)])


def test_autocast_leaves_a_quantizer_its_scales():
    def program(x, w, scales):
        with torch.autocast("cpu", dtype=torch.float16):
            zeros = torch.zeros(4, dtype=torch.int32)
            return torch.fake_quantize_per_channel_affine(x @ w, scales, zeros, 1, -128, 127)

    assert_exports(program, [torch.arange(16.0).view(4, 4), torch.eye(4), torch.full((4,), 1e5)], opsets=(18,))


def test_autocast_around_the_capture():
    layers = torch.nn.Linear(3, 4), torch.nn.LayerNorm(4), torch.nn.Linear(4, 4), torch.nn.Softmax(-1)
    whole = torch.arange(1.0, 10).view(3, 3), torch.arange(9.0).view(3, 3)  # So that nothing rounds.
    with torch.autocast("cpu", dtype=torch.float16):
        assert_exports(torch.nn.Sequential(*layers), [randn(2, 3)])
        assert_exports(layers[0], [randn(2, 3).half()], opsets=(18,))
        assert_exports(lambda x, w: torch.nn.functional.mse_loss(x.half() @ w, w) + x.half().prod(), whole)


def test_weights_without_data_are_refused():
    with torch.device("meta"):
        module, x = nn.Linear(2, 2), randn(2)
    assert_refused(module, [x], match="has no data")


def test_other_files_are_refused_and_leave_the_output_alone(tmp_path):
    path, output = tmp_path / "model.pt2", tmp_path / "model.onnx"
    save_program(lambda x: x + 1, [randn(2)], path)
    export(path, output, 18)
    program, model = path.read_bytes(), output.read_bytes()
    torch.save(nn.Linear(2, 2).state_dict(), path)
    cases = {"checkpoint": path.read_bytes(), "cut short": program[:-100], "is empty": b"", "opdock infer": model}
    for message, content in cases.items():
        path.write_bytes(content)
        with pytest.raises(Refused, match=message):
            export(path, output, 18)
        assert output.read_bytes() == model


def test_an_archive_with_two_programs_is_refused(tmp_path):
    first, second = (save_program(f, [randn(2)], tmp_path / "m.pt2") for f in (lambda x: x + 1, lambda x: x * 2))
    package_pt2(str(tmp_path / "m.pt2"), exported_programs={"model": first, "other": second})
    with pytest.raises(Refused, match="several programs: model, other"):
        export(tmp_path / "m.pt2", tmp_path / "m.onnx", 18)


def test_integers_past_int64():
    huge = 2**63
    assert_exports(lambda x, _: (x * huge, x.clamp(max=huge), x < huge), [torch.tensor([-2.0, 1e19]), huge])
    assert_refused(lambda x: x < huge, [torch.tensor([1])], match=rf"(?s)the integer {huge}.*does not fit in an int64")


class Weighted(nn.Module):
    """Has weights that are read in order, out of order, in part, and only to compute another."""

    def __init__(self):
        super().__init__()
        self.plain, self.turned = nn.Parameter(randn(400, 900)), nn.Parameter(randn(2500, 900))
        self.part, self.small = nn.Parameter(randn(4, 900)), nn.Parameter(randn(3))

    def forward(self, x):
        return (x @ self.plain + self.part[0]) @ self.turned.T * self.small[0]


def test_a_weight_that_fails_its_checksum_is_refused(tmp_path):
    path, output, module = tmp_path / "m.pt2", tmp_path / "m.onnx", Weighted()
    save_program(module, [randn(1, 400)], path)
    export(path, output, 18)
    program, model = path.read_bytes(), output.read_bytes()
    for weight in module.parameters():
        damaged = bytearray(program)
        damaged[program.index(weight.detach().numpy().tobytes()) + weight.nbytes - 2] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(Refused, match="do not match their checksum"):
            export(path, output, 18)
        assert output.read_bytes() == model


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("rows", [None, ROWS])
def test_one_tensor_for_two_inputs_is_refused(decompose, rows, tmp_path):
    class Difference(nn.Module):
        def forward(self, n, first, *, b, unused):
            return (first["a"] - n * b).view(b.shape[0], 1, -1)

    x = randn(2, 3)
    for b in (x, x.clone(), x.view(2, 3)):
        shapes = {"n": None, "first": {"a": rows}, "b": rows, "unused": None}
        keywords = {"unused": x[0], "b": b}
        program = torch.export.export(Difference(), (2, {"a": x}), keywords, dynamic_shapes=shapes)
        torch.export.save(program.run_decompositions() if decompose else program, tmp_path / "m.pt2")
        if b is x:
            with pytest.raises(Refused, match=r"(?s)one tensor for both first_a and b.*clone"):
                export(tmp_path / "m.pt2", tmp_path / "m.onnx", 18)
        else:
            export(tmp_path / "m.pt2", tmp_path / "m.onnx", 18)


def test_a_write_to_inputs_that_overlap_is_refused(tmp_path):
    class Write(nn.Module):
        def forward(self, a, b):
            return a.add_(1).sum() + b

    x = randn(4, 4)
    for views, overlap in (((x[:2], x[1:3]), True), ((x[:2], x[2:]), False), ((x[:, :2], x[:, 2:]), False)):
        torch.export.save(torch.export.export(Write(), views), tmp_path / "m.pt2")
        if overlap:
            with pytest.raises(Refused, match="writes to the input a, which shared memory with b"):
                export(tmp_path / "m.pt2", tmp_path / "m.onnx", 18)
        else:
            export(tmp_path / "m.pt2", tmp_path / "m.onnx", 18)


@pytest.mark.conformance
def test_files_from_an_older_pytorch(tmp_path):
    python = os.environ.get("OPDOCK_OLD_TORCH_PYTHON")
    if not python:
        pytest.skip("set OPDOCK_OLD_TORCH_PYTHON to a Python with PyTorch 2.9, NumPy, ml_dtypes and setuptools")
    subprocess.run([python, Path(__file__).with_name("save_with_older_torch.py"), tmp_path], check=True)
    models = {path.parent.name: verify(path, 18).model for path in sorted(tmp_path.glob("*/model.pt2"))}
    assert len(models) == 8
    for name in ("nested", "nested-decomposed"):
        assert interface(models[name])[:2] == [("parts_a", ["parts_a_0"]), ("parts_b", ["parts_a_0"])]
        assert [o.name for o in models[name].graph.output] == ["pairs"]
        assert not any("L[" in guard for guard in guards(models[name]))
