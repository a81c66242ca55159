"""Targets and forbidden operators, in export and in convert."""

import re
import shlex

import numpy as np
import onnx
import pytest
import torch

from oracle import binary
from oracle.conversion import Converted, fit, nodes_of
from oracle.marks import slow_except
from oracle.models.captures import captured
from oracle.models.catalog import NAMED
from oracle.models.comparison import same_model_outputs
from oracle.runtime import Session, WouldNotRun, validate
from oracle.store import load_runs

# No other operators express these in general.
UNAVOIDABLE = {"Cast", "Conv", "Gather", "Reshape", "Transpose"}
# It multiplies and divides integers.
ALSO_UNAVOIDABLE = {"wav2vec2": {"Div", "Mul"}}
QUICK = ("bert", "mobilenet_v3_small")
HARD_SWISH = "g (float[B,4] x) => (float[B,4] y) { y = HardSwish (x) }"


def operators(path):
    return {node.op_type for node in nodes_of(onnx.load(path).graph)}


@pytest.mark.parametrize("name", slow_except(QUICK, NAMED))
def test_each_operator_of_a_model_forbidden_in_turn(name, daemon, tmp_path):
    program, output = captured(name, static=True), tmp_path / "model.onnx"
    run = load_runs(program)[0]
    assert not daemon.post("export", program, output)
    for op in sorted(operators(output) - UNAVOIDABLE - ALSO_UNAVOIDABLE.get(name, set())):
        assert not daemon.post("export", program, output, forbid=[op])
        assert op not in {node.op_type for node in validate(output, 18).graph.node}
        same_model_outputs(Session(output).run(run.inputs), run)


def test_an_operator_is_replaced_in_several_steps(saved, daemon, tmp_path):
    forbid = ["HardSwish", "HardSigmoid", "Clip", "Max", "Min", "Greater"]
    converted = fit(saved(HARD_SWISH, opset=14), tmp_path / "out.onnx", daemon, forbid=forbid)
    converted.assert_same_at({"B": 9})


def test_operators_that_only_replace_each_other_are_refused(saved, daemon, tmp_path):
    source = saved("g (float[4] x, float[4] z) => (bool[4] y) { y = Less (x, z) }", opset=14)
    error = daemon.post("convert", source, tmp_path / "out.onnx", forbid=["Less", "Greater"])
    assert "cannot replace Greater, which the target lacks" in error
    assert "it needs Less, which the target lacks" in error


class Waves(torch.nn.Module):
    def forward(self, x):
        return x + torch.sin(torch.arange(4096.0))


def test_a_forbidden_operator_on_constants_is_folded(client, tmp_path):
    client.export(Waves(), (torch.randn(4096),), tmp_path / "model.onnx", forbid=["Sin"], verify=True)
    assert operators(tmp_path / "model.onnx") == {"Add"}


def test_an_export_names_the_place_of_what_is_left(client, tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.Conv1d(2, 2, 3))
    with pytest.raises(
        client.OpdockError, match=r"cannot replace Conv, which the target lacks \(2 nodes\)\n  in 0.*\n  in 1"
    ):
        client.export(model, (torch.randn(1, 2, 5),), tmp_path / "model.onnx", forbid=["Conv"])


def test_a_guard_still_fails_when_its_check_is_replaced(client, daemon, tmp_path):
    def export(forbid):
        arguments = (lambda x: x.mean(1) if x.shape[1] < 8 else x.sum(1), (torch.randn(2, 6),), tmp_path / "m.onnx")
        client.export(*arguments, dynamic_shapes=({1: torch.export.Dim.DYNAMIC},), forbid=forbid, dynamo=True)

    with pytest.raises(client.OpdockError, match="--unchecked"):
        export(["Gather"])
    export(["Mul"])
    fit(tmp_path / "m.onnx", tmp_path / "old.onnx", daemon, opset=9)
    for name in ("m.onnx", "old.onnx"):
        assert Session(tmp_path / name).run([np.full((2, 5), 3, np.float32)])[0].tolist() == [3, 3]
        with pytest.raises(WouldNotRun, match="guard"):
            Session(tmp_path / name).run([np.ones((2, 12), np.float32)])


def test_an_expansion_can_be_tried():
    listing = binary.run("plugin", "try", "--rule", "HardSwish", "HardSwish(x: f32[B,2])").stdout
    assert "HardSigmoid" in listing


def test_plain_leaves_out_what_only_follows_nan(client, tmp_path):
    client.export(
        lambda x: (x.argmax(1), x.amax(1)), (torch.randn(2, 5),), tmp_path / "m.onnx", plain=True, verify=True
    )
    assert operators(tmp_path / "m.onnx") == {"ArgMax", "ReduceMax"}


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("forbiden_ops = []", [], 'unknown key "forbiden_ops"; did you mean "forbidden_ops"?'),
        ("allowed_ops = ['Rellu']", [], 'did you mean "Relu"?'),
        ("allowed_ops = []", [], "allowed_ops is empty"),
        ("opset = 8", [], "must be from 9 to"),
        ("opset = 11", ["--opset=13"], "the target runs opsets up to 11"),
        ("max_rank = 2", [], "must be at least 3"),
        ("forbidden_types = ['int8']", [], 'takes only "int64" and "float64"'),
        ("[limits.Resise]\nmode = []", [], 'did you mean "Resize"?'),
        ("[limits.Resize]\nmodes = []", [], 'Resize has no attribute "modes"; did you mean "mode"?'),
        ("[limits.Add]\ntype = ['float32']", [], 'types are written as "f32"'),
        ("fixed_sizes = true", [], "the input x is f32[B,4]"),
        ("", ["--forbid=Relu,softmax"], 'did you mean "Softmax"?'),
        ("", ["--target=onnxruntim"], 'did you mean "onnxruntime"?'),
    ],
)
def test_a_mistake_is_named(text, flags, message, saved, tmp_path):
    (target := tmp_path / "my chïp.toml").write_bytes(b"\xef\xbb\xbf" + text.encode() + b"\r\n")
    arguments = ["convert", saved(HARD_SWISH, opset=14), "-o", tmp_path / "out.onnx", "--target", target, *flags]
    assert message in binary.run(*arguments, status=1).stderr


def test_a_built_in_target_can_be_copied(tmp_path):
    for line in binary.run("targets").stdout.splitlines():
        name = line.split()[0]
        (tmp_path / "copy.toml").write_text(binary.run("targets", name).stdout)
        for target, output in ((name, "a.onnx"), ("copy.toml", "b.onnx")):
            binary.run("export", binary.DEMO, "-o", output, "--target", target, "--dim", "image_0=1", cwd=tmp_path)
        assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_the_guide(saved, tmp_path):
    guide = (binary.ROOT / "docs" / "targets.md").read_text().split("## A target of your own")[1].split("\n## ")[0]
    nodes = "a = HardSwish (x) [gate] y = Sin (a)"
    source = saved("g (float[batch,4] x) => (float[batch,4] y) { " + nodes + " }", opset=18).rename(
        tmp_path / "model.onnx"
    )
    (tmp_path / "chip.toml").write_text(re.search(r"```toml\n(.*?)```", guide, re.DOTALL)[1])
    command = shlex.split(re.search(r"^    opdock (convert .*)", guide, re.MULTILINE)[1])
    error = binary.run(*command, status=1, cwd=tmp_path).stderr
    assert "".join(f"    {line}\n" for line in error.splitlines()) in guide

    (tmp_path / "chip.toml").write_text((tmp_path / "chip.toml").read_text().replace('"Add"', '"Add", "Sin"'))
    binary.run(*command, cwd=tmp_path)
    fitted = validate(tmp_path / "fitted.onnx", 11)
    Converted(source, tmp_path / "fitted.onnx", onnx.load(source), fitted).assert_same([[np.float32([[-4, -1, 1, 4]])]])
