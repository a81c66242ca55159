"""Follows docs/plugins.md block by block, as a reader would: from `make install`, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
import pytest

from oracle.binary import DEMO, ROOT
from oracle.inference import dims_in

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The daemon takes a moment to start and to reload, which a reader's typing gives it.
THROUGH_DAEMON = re.compile(r"opdock (export|convert|infer|ops|status)\b")
PATIENCE = 60


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that was moved afterwards, as the one in a wheel is."""
    folder = tmp_path_factory.mktemp("install")
    # -o leaves the binaries alone, which other tests are running.
    subprocess.run(["make", "-s", "-o", "build", "install", f"PREFIX={folder}/first place"], cwd=ROOT, check=True)
    return (folder / "first place").rename(folder / "my préfix")


class Terminal:
    """Runs the commands of a `console` block, and holds them to the output that it shows."""

    def __init__(self, folder, prefix):
        self.folder, self.daemon = folder, None
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("OPDOCK_", "PYTHONPATH"))}
        self.env["PATH"] = os.pathsep.join([str(prefix / "bin"), str(Path(sys.executable).parent), self.env["PATH"]])

    def shell(self, command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "check": False}
        return subprocess.run(command, shell=True, cwd=self.folder, env=self.env, **options)

    def run(self, command, shown=()):
        if command.endswith("&"):
            assert self.daemon is None
            self.daemon = subprocess.Popen("exec " + command[:-1], shell=True, cwd=self.folder, env=self.env)
        elif exported := re.match(r"export (\w+)=", command):
            self.env[exported[1]] = self.shell(f'{command}; printf %s "${exported[1]}"').stdout
        else:
            deadline = time.monotonic() + PATIENCE * bool(THROUGH_DAEMON.match(command))
            while not matches(done := self.shell(command), shown):
                assert time.monotonic() < deadline, f"$ {command}\n{done.stdout}"
                time.sleep(0.1)


def matches(done, shown):
    """Whether the output has the lines shown, in order, where ... stands for any text."""
    lines = [".*".join(re.escape(part) for part in line.split("...")) for line in shown]
    status = 1 if shown and shown[0].startswith("error:") else 0
    return done.returncode == status and re.search(r"(?:\n.*)*?\n".join(lines), done.stdout) is not None


@pytest.fixture
def terminal(prefix):
    with tempfile.TemporaryDirectory(prefix="my work ", dir="/tmp") as folder:  # short enough for a socket
        terminal = Terminal(Path(folder), prefix)
        yield terminal
        if terminal.daemon:
            terminal.daemon.terminate()
            terminal.daemon.wait()


def test_guide(terminal, prefix):
    for language, text in BLOCK.findall((prefix / "share/opdock/docs/plugins.md").read_text()):
        if language == "console":
            for entry in ("\n" + text).split("\n$ ")[1:]:
                command, *shown = entry.splitlines()
                terminal.run(command, shown)
        else:
            (terminal.folder / text.splitlines()[0].lstrip("#/ ")).write_text(text)

    assert terminal.daemon.poll() is None
    assert "Erf" in {node.op_type for node in onnx.load(terminal.folder / "model.onnx").graph.node}
    graph = onnx.load(terminal.folder / "inferred.onnx").graph
    nodes = {node.op_type: node for node in graph.node}
    assert "Tanh" in nodes and "Erf" not in nodes
    assert nodes["RmsGate"].domain == "com.acme"
    attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in nodes["RmsGate"].attribute}
    assert attributes == {"epsilon": pytest.approx(0.01), "tile": 32}
    assert dims_in(graph, nodes["RmsGate"].output[0]) == ["x_0", 8]

    for name in ("fused.onnx", "converted.onnx"):
        model = onnx.load(terminal.folder / name)
        onnx.checker.check_model(model)
        norm, relu = model.graph.node
        assert (norm.domain, norm.op_type, norm.input, relu.op_type) == ("com.acme", "RmsNorm", ["x"], "Relu")
        assert onnx.helper.get_node_attr_value(norm, "epsilon") == pytest.approx(1e-6)


def test_an_install_exports_and_infers_by_itself(terminal):
    shutil.copy(DEMO, terminal.folder)
    for command in ("opdock export demo.pt2 -o demo.onnx --opset 11", "opdock infer demo.onnx -o inferred.onnx"):
        done = terminal.shell(command)
        assert done.returncode == 0, done.stdout
    onnx.checker.check_model(terminal.folder / "inferred.onnx", full_check=True)


def test_a_plugin_made_by_the_checkout_is_tested_again_after_an_edit(terminal):
    terminal.run(f'"{ROOT}/build/bin/opdock" plugin new my-chip', ["made my-chip"])
    assert str(ROOT) in (terminal.folder / "my-chip/go.mod").read_text()
    terminal.run("touch -t 202001010000 my-chip/* my-chip/.gitignore")  # Go caches no verdict that read new files
    terminal.run("go -C my-chip test ./...", ["ok ..."])
    main = terminal.folder / "my-chip/main.go"  # which the test program does not link
    main.write_text(main.read_text().replace("(swishRules)", "(swishRules[1:])"))
    assert "no plugin has a rule" in terminal.shell("go -C my-chip test ./...").stdout


@pytest.mark.parametrize(
    ("name", "cause"), [("opset9", "built-in plugin"), ("'a b'", "cannot be named"), ("taken", "is not empty")]
)
def test_new_overwrites_nothing(terminal, name, cause):
    terminal.run("mkdir taken && echo mine > taken/main.go")
    terminal.run(f"opdock plugin new {name}", [f"error: ...{cause}"])
    assert [path.name for path in terminal.folder.rglob("*")] == ["taken", "main.go"]
    assert (terminal.folder / "taken/main.go").read_text() == "mine\n"
