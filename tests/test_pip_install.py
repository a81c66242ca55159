"""Installs the package as users do, into empty environments."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv

import pytest

from oracle.binary import DEMO, ROOT

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("OPDOCK_", "PYTHON"))}

USE = """
import sys, opdock
assert opdock.__file__.startswith(sys.prefix)
assert opdock.export(sys.argv[1], f="client.onnx", opset=11).opset == 11
sys.path.append(sys.argv[2])  # for onnx
assert opdock.infer_shapes("client.onnx").graph.value_info
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that building it leaves the binaries under test alone."""
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "build", "tests", "__pycache__")
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", "Test"]):
        subprocess.run([*git, *command], cwd=copy, check=True)
    return copy


def install_and_use(source, folder, path):
    prefix = folder / "prefix é"
    venv.create(prefix, symlinks=True)
    python, command = prefix / "bin" / "python", prefix / "bin" / "opdock"
    install = [*PIP, "--python", python, "install", "--no-deps", "--no-index", "--no-cache-dir", source]
    subprocess.run(install, env=CLEAN | {"PATH": path}, check=True)

    def run(*words):
        return subprocess.run(words, cwd=folder, env=CLEAN | {"PATH": ""}, check=True, stdout=subprocess.PIPE).stdout

    assert not command.read_bytes().startswith(b"#!")
    run(command, "export", DEMO, "-o", "command.onnx", "--opset", "11")
    assert b"values exact" in run(command, "infer", "command.onnx")
    run(python, "-c", USE, DEMO, sysconfig.get_path("purelib"))
    assert (folder / "client.onnx").read_bytes() == (folder / "command.onnx").read_bytes()
    assert (prefix / "share" / "opdock" / "go.mod").is_file() and any(prefix.rglob("opdock/py.typed"))


def test_a_wheel_installs_without_go(repository, tmp_path):
    build = [*PIP, "wheel", "--no-deps", "--no-index", "-w", tmp_path, repository / "sdk" / "python"]
    subprocess.run(build, env=CLEAN, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert not wheel.name.endswith("-any.whl")
    install_and_use(wheel, tmp_path, path="")


def test_a_git_url_installs(repository, tmp_path):
    install_and_use(f"git+{repository.as_uri()}#subdirectory=sdk/python", tmp_path, path=os.environ["PATH"])


def test_the_package_has_the_version_of_the_sdk():
    version = tomllib.loads((ROOT / "sdk" / "python" / "pyproject.toml").read_text())["project"]["version"]
    assert f'const Version = "{version}"' in (ROOT / "sdk" / "serve.go").read_text()
