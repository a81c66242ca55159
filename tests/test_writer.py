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

import opdock
from oracle.assertions import save_program
from oracle.binary import DEMO, Refused, export, run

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


def test_a_link_into_another_folder_takes_no_external_data(programs, tmp_path):
    (tmp_path / "versions").mkdir()
    link = tmp_path / "latest.onnx"
    link.symlink_to("versions/v1.onnx")
    export(programs[0][0], link, 18)
    with pytest.raises(Refused, match="a link into another folder"):
        export(programs[1][0], link, 18, EXTERNAL)
    assert "a link into another folder" in run("infer", link, "-o", link, "--save_as_external_data", status=1).stderr
    assert holds(link, programs[0][1])
    assert list(contents(tmp_path / "versions")) == ["v1.onnx"]


def test_a_link_into_another_folder_does_not_share_the_inputs_data(programs, tmp_path):
    (tmp_path / "versions").mkdir()
    (tmp_path / "latest.onnx").symlink_to("versions/v1.onnx")
    export(programs[0][0], tmp_path / "m.onnx", 18, EXTERNAL)
    refusal = run("infer", tmp_path / "m.onnx", "-o", tmp_path / "latest.onnx", status=1).stderr
    assert "a link into another folder" in refusal and not contents(tmp_path / "versions")


def test_exporting_and_inferring_in_turns_leaves_no_unused_data(programs, tmp_path):
    for program, matrix in programs * 2:
        export(program, tmp_path / "m.onnx", 18, EXTERNAL)
        run("infer", tmp_path / "m.onnx", "-o", tmp_path / "inferred.onnx")
        assert holds(tmp_path / "inferred.onnx", matrix)
        assert len(contents(tmp_path)) == 3


@pytest.mark.parametrize("flags", [[], EXTERNAL])
def test_the_longest_name(programs, tmp_path, flags):
    output = tmp_path / ("é" * 125 + ".onnx")
    export(programs[0][0], output, 18, flags)
    assert holds(output, programs[0][1])


@pytest.mark.parametrize("job", ["export", "infer"])
@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("missing/m.onnx", "does not exist"),
        (".", "it is a folder"),
        ("other.pt2", "it is a PyTorch program"),
        ("link.onnx", "it is a PyTorch program"),
        ("state.pt", "it is a checkpoint"),
        ("old_state.pt", "it is a checkpoint"),
        ("frozen.onnx", "it is read-only"),
    ],
)
def test_an_output_that_would_do_harm_is_refused(programs, tmp_path, job, output, cause):
    program = shutil.copy(programs[0][0], tmp_path / "other.pt2")
    (tmp_path / "link.onnx").symlink_to(program)
    torch.save({"w": torch.ones(2)}, tmp_path / "state.pt")
    torch.save({"w": torch.ones(2)}, tmp_path / "old_state.pt", _use_new_zipfile_serialization=False)
    export(DEMO, tmp_path / "m.onnx", 18)
    shutil.copy(tmp_path / "m.onnx", tmp_path / "frozen.onnx").chmod(0o444)
    before = contents(tmp_path)
    source = DEMO if job == "export" else tmp_path / "m.onnx"
    assert cause in run(job, source, "-o", tmp_path / output, status=1).stderr
    assert contents(tmp_path) == before


def test_an_export_does_not_replace_its_input(programs, tmp_path):
    opdock.trace(nn.Linear(40, 40).eval(), (torch.randn(1, 40),), tmp_path / "traced.onnx")
    shutil.copy(programs[0][0], tmp_path / "m.pt2")
    before = contents(tmp_path)
    for source, output, cause in (
        ("m.pt2", "m.pt2", "it is the input"),
        ("m.pt2", "traced.onnx", "it is a traced PyTorch program"),
        ("traced.onnx", "traced.onnx", "it is the input"),
        ("traced.onnx", "traced.onnx.data", "it holds the input's weights"),
    ):
        with pytest.raises(Refused, match=cause):
            export(tmp_path / source, tmp_path / output, 18)
    assert contents(tmp_path) == before
