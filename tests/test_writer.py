"""The files that an export leaves: the same for the same input, and never a model beside the wrong weights."""

import functools
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from oracle.assertions import save_program
from oracle.binary import Refused, export, run

EXTERNAL = ["--external-data"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Two programs that differ only in their weights, each with the matrix that its model must hold."""
    made = []
    for name in ("first", "second"):
        module, path = nn.Linear(700, 1100), tmp_path_factory.mktemp("programs") / f"{name}.pt2"
        save_program(module, [torch.randn(1, 2, 700)], path)
        made.append((path, module.weight.detach().numpy().T))
    return made


def holds(path, matrix):
    return np.array_equal(onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]), matrix)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("flags", [[], EXTERNAL])
def test_the_same_input_gives_the_same_files(programs, tmp_path, flags):
    (program, matrix), (other, _) = programs
    output = tmp_path / "modèle 1.onnx"
    export(program, output, 18, flags)
    onnx.checker.check_model(output, full_check=True)
    first = contents(tmp_path)
    assert holds(output, matrix)
    assert len(first) == 1 + len(flags)
    for again in (program, other, program):
        export(again, output, 18, flags)
    assert contents(tmp_path) == first


def test_a_copy_of_the_replaced_model_keeps_its_weights(programs, tmp_path):
    (first, first_matrix), (second, second_matrix) = programs
    export(first, tmp_path / "m.onnx", 18, EXTERNAL)
    shutil.copy(tmp_path / "m.onnx", tmp_path / "backup.onnx")
    export(second, tmp_path / "m.onnx", 18, EXTERNAL)
    assert holds(tmp_path / "backup.onnx", first_matrix)
    assert holds(tmp_path / "m.onnx", second_matrix)


@pytest.mark.parametrize("flags", [[], EXTERNAL])
def test_a_write_that_runs_out_of_room_leaves_the_earlier_files(programs, tmp_path, flags):
    export(programs[0][0], tmp_path / "m.onnx", 18, flags)
    before = contents(tmp_path)
    cap = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    done = run("export", programs[1][0], "-o", tmp_path / "m.onnx", *flags, status=1, preexec_fn=cap)
    assert "m.onnx: file too large" in done.stderr
    assert contents(tmp_path) == before


def test_exports_to_one_path_do_not_mix(programs, tmp_path):
    output = tmp_path / "m.onnx"
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda each: export(each[0], output, 18, EXTERNAL), programs * 3))
    assert any(holds(output, matrix) for _, matrix in programs)
    assert len(contents(tmp_path)) == 2


def test_a_link_is_written_through(programs, tmp_path):
    (tmp_path / "latest.onnx").symlink_to("v1.onnx")
    export(programs[0][0], tmp_path / "latest.onnx", 18, EXTERNAL)
    assert (tmp_path / "latest.onnx").is_symlink()
    assert holds(tmp_path / "latest.onnx", programs[0][1])


@pytest.mark.parametrize(
    ("output", "cause"), [("m.pt2", "it is the input"), ("missing/m.onnx", "does not exist"), (".", "it is a folder")]
)
def test_an_impossible_output_is_refused(programs, tmp_path, output, cause):
    program = shutil.copy(programs[0][0], tmp_path / "m.pt2")
    before = contents(tmp_path)
    with pytest.raises(Refused, match=cause):
        export(program, tmp_path / output, 18)
    assert contents(tmp_path) == before
