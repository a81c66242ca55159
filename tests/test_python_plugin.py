"""examples/shrink.py speaks the protocol without the SDK."""

import os
import shutil
import sys
from pathlib import Path

import onnx
import pytest
import torch

from oracle import binary
from oracle.assertions import save_program
from oracle.compare import compare
from oracle.inference import dims_in
from oracle.runtime import Session


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # for the plugin's #! line
    folder = tmp_path / "plugins"
    folder.mkdir(mode=0o755)
    Path(shutil.copy(binary.ROOT / "examples/shrink.py", folder)).chmod(0o755)
    return folder


def opdock(*args):
    done = binary.run(*args)
    assert done.stderr == ""
    return done.stdout


def test_it_passes_the_check(plugins):
    assert "shrink passes: protocol version 1, 2 rules, 2 examples" in opdock("plugin", "check", plugins / "shrink.py")


def test_its_export_matches_pytorch(plugins, tmp_path):
    @torch.library.custom_op("example::shrink", mutates_args=())
    def shrink(x: torch.Tensor, limit: float = 0.5) -> torch.Tensor:
        return torch.nn.functional.softshrink(x, limit)

    shrink.register_fake(lambda x, limit=0.5: torch.empty_like(x))

    def model(x):
        return shrink(x) + shrink(x.cos(), 0.25)

    x = torch.randn(3, 4)
    save_program(model, [x], tmp_path / "model.pt2")
    binary.export(tmp_path / "model.pt2", tmp_path / "model.onnx", 11, ["--plugin-dir", str(plugins)])
    compare(Session(tmp_path / "model.onnx").run([x.numpy()]), [model(x).numpy()])


def test_it_infers_a_region(plugins, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18, "com.example" : 1]>
        g (float[B,4] x) => (float[?,?] y) { a = com.example.Same(x)  b = com.example.Same(a)  y = Transpose(b) }
    """)
    onnx.save(model, tmp_path / "in.onnx")
    opdock("infer", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--plugin-dir", plugins)
    assert dims_in(onnx.load(tmp_path / "out.onnx").graph, "y") == [4, "B"]
