"""An export keeps the checks of its guards through `opdock convert`, unless `--dim` settles them."""

import re

import numpy as np
import pytest
import torch

from oracle import binary
from oracle.assertions import export_all_dynamic, guards
from oracle.conversion import convert, nodes_of, sizes_of
from oracle.runtime import Session, WouldNotRun
from test_guards import CASES, tensors

# A convolution cannot run below some size, which must not be taken for a proof of the guard.
NARROWED = (
    lambda x: torch.conv1d(x, torch.ones(1, 1, 3)).squeeze(2).softmax(-1),
    [(2, 1, 6)],
    [(1, 1, 4)],
    [(2, 1, 3)],
)
CASES = {name: case[:4] for name, case in CASES.items()} | {"narrowed": NARROWED}


def arrays(shapes):
    return [x.numpy() for x in tensors(shapes)]


def refusal(source, sizes):
    flags = [f"--dim={name}={size}" for name, size in sizes.items()]
    return binary.run("convert", source, "-o", source.with_name("refused.onnx"), *flags, status=1).stderr


@pytest.mark.parametrize("name", CASES)
def test_checks_stay_until_the_dims_are_fixed(name, tmp_path):
    function, example, inside, outside = CASES[name]
    source = export_all_dynamic(tmp_path, function, tensors(example), opset=9 if len(name) % 2 else 18)
    converted = convert(source, tmp_path / "open.onnx")
    converted.assert_same([arrays(example), arrays(inside)])
    listed = guards(converted.model)
    with pytest.raises(WouldNotRun, match="|".join(re.escape(f"Name:'guard: {guard}'") for guard in listed)):
        Session(converted.path).run(arrays(outside))

    fixed = convert(source, tmp_path / "fixed.onnx", sizes_of(source, arrays(inside)))
    fixed.assert_same([arrays(inside)])
    assert guards(fixed.model) == listed
    assert not [node.name for node in nodes_of(fixed.model.graph) if node.name.startswith(("guard: ", "/guards/"))]

    if not name.startswith("equal dims"):  # their two axes have one name
        said = refusal(source, sizes_of(source, arrays(outside)))
        assert "breaks a guard" in said and any(guard in said for guard in listed)


def test_a_model_without_checks_is_held_to_its_guards(tmp_path):
    source = export_all_dynamic(tmp_path, lambda x: x[:, :8].relu(), tensors([(2, 6)]), flags=["--unchecked"])
    assert "--dim x_1=12 breaks a guard" in refusal(source, {"x_0": 1, "x_1": 12})


def test_a_check_on_the_other_dims_stays(tmp_path):
    source = export_all_dynamic(tmp_path, CASES["two inputs"][0], tensors([(2,), (5,)]))
    converted = convert(source, tmp_path / "out.onnx", {"x_0": 3})
    converted.assert_same([arrays([(3,), (4,)])])
    with pytest.raises(WouldNotRun, match="guard: x_0 < y_0"):
        Session(converted.path).run(arrays([(3,), (3,)]))
    assert "x_0 < y_0" in refusal(source, {"y_0": 0})


def test_checks_on_data_stay_at_fixed_dims(tmp_path):
    source = export_all_dynamic(tmp_path, lambda x: x[x[:, 0] > 0].squeeze(0).softmax(0), [torch.ones(3, 4)])
    eye = np.eye(4, dtype=np.float32)
    converted = convert(source, tmp_path / "out.onnx", sizes_of(source, [eye]))
    converted.assert_same([[eye + 1]])
    with pytest.raises(WouldNotRun, match="guard: size != 1"):
        Session(converted.path).run([eye])
