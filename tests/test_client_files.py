"""The client loses no file, and leaves none behind."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from torch import nn, randn

from oracle.binary import DEMO, ROOT

MODEL, ARGS = nn.Linear(40, 30), (randn(2, 40),)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_only(path):
    path.write_bytes(b"")
    path.chmod(0o444)


KEPT = {
    "program": lambda path: path.write_bytes(DEMO.read_bytes()),
    "checkpoint": lambda path: torch.save(MODEL.state_dict(), path),
    "pickle": lambda path: torch.save(MODEL.state_dict(), path, _use_new_zipfile_serialization=False),
    "safetensors": lambda path: path.write_bytes(b"\x08" + bytes(7) + b"{}      "),
    "read-only": read_only,
}


@pytest.mark.parametrize("kind", KEPT)
def test_a_file_worth_keeping_is_not_replaced(client, tmp_path, kind):
    KEPT[kind](tmp_path / "kept")
    KEPT[kind](tmp_path / "traced.data")
    before = contents(tmp_path)
    for write, name in ((client.trace, "kept"), (client.trace, "traced"), (client.export, "kept")):
        with pytest.raises(client.OpdockError, match=name):
            write(MODEL, ARGS, tmp_path / name)
    assert contents(tmp_path) == before


def test_a_trace_replaces_an_earlier_one_or_leaves_it_whole(client, tmp_path, monkeypatch):
    path = tmp_path / "traced.onnx"
    client.trace(nn.Linear(40, 30), ARGS, path)
    first = contents(tmp_path)
    client.trace(MODEL, ARGS, path)
    second = contents(tmp_path)
    assert first.keys() == second.keys() == {"traced.onnx", "traced.onnx.data"} and first != second

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(path), "write_bytes", full_disk)
    with pytest.raises(client.OpdockError, match="No space left"):
        client.trace(nn.Linear(40, 30), ARGS, path)
    assert contents(tmp_path) == second


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_process_leaves_no_hidden_folder(tmp_path, ending):
    code = """
import pathlib, sys
from opdock._files import workspace
with workspace(pathlib.Path("m.onnx")) as folder:
    (folder / "weights").write_text("x")
    print(flush=True)
    sys.stdin.read()
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "sdk" / "python")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=environment, **pipes) as process:
        process.stdout.readline()
        assert list(tmp_path.glob(".opdock-*/weights"))
        process.send_signal(ending)
        process.wait()
    for _ in range(3000):
        if not any(tmp_path.iterdir()):
            return
        time.sleep(0.01)
    pytest.fail("the folder stays")


def test_only_abandoned_folders_are_removed(client, tmp_path):
    from opdock._files import workspace

    for name, file in ((".opdock-abandoned", "opdock.lock"), (".opdock-notes", "mine")):
        (tmp_path / name).mkdir()
        (tmp_path / name / file).touch()
    with workspace(tmp_path / "other.onnx") as in_use:
        client.export(MODEL, ARGS, tmp_path / "m.onnx")
        assert {path.name for path in tmp_path.iterdir()} == {".opdock-notes", in_use.name, "m.onnx"}


@pytest.mark.parametrize("owner", ["trace", "export"])
def test_the_data_file_of_another_model_is_not_replaced(client, tmp_path, owner):
    getattr(client, owner)(MODEL, ARGS, tmp_path / "m.onnx", **{"external_data": True} if owner == "export" else {})
    (data,), before = tmp_path.glob("*.data"), contents(tmp_path)
    for write in (lambda: client.export(DEMO, f=data), lambda: client.trace(MODEL, ARGS, data)):
        with pytest.raises(client.OpdockError, match="it holds the weights of m.onnx"):
            write()
    assert contents(tmp_path) == before
