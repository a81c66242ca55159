"""Detectors, exported from Python with default arguments, on other images and on one with nothing in it."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from oracle.dims import check_dims
from oracle.models.catalog import DETECTORS
from oracle.models.comparison import same_model_outputs
from oracle.models.detectors import build
from oracle.runtime import Session, validate
from oracle.store import Run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def check(client, path, model, example, opset=18, **options):
    result = client.export(model.module, example, path, opset=opset, **options)
    assert not result.guards
    validate(path, opset)
    runs, session, found = [model.inputs, *model.other_inputs], Session(path), []
    feeds = [[x.numpy() for x in tree_leaves(inputs)] for inputs in runs]
    for inputs, fed in zip(runs, feeds, strict=True):
        with torch.no_grad():
            want = [x.numpy() for x in tree_leaves(model.module(*inputs))]
        same_model_outputs(session.run(fed), Run(fed, want))
        found.append(bool(want[0].any()))
    assert found == [True] * (len(runs) - 1) + [False]
    assert not check_dims(path, feeds).wrong


def test_a_trace_of_an_image_with_nothing_in_it(client, tmp_path):
    model = build("mask_rcnn")
    check(client, tmp_path / "m.onnx", model, model.other_inputs[-1], dynamo=False)


@pytest.mark.conformance
@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", DETECTORS)
def test_with_default_arguments(client, tmp_path, name, opset):
    model = build(name)
    check(client, tmp_path / "m.onnx", model, model.inputs, opset)


@pytest.mark.conformance
def test_two_images(client, tmp_path):
    model = build("keypoint_rcnn")
    images = [inputs[0][0] for inputs in (model.inputs, *model.other_inputs)]
    first, *others = (([images[a], images[b]],) for a, b in ((0, 1), (2, 3), (1, 2), (3, 3)))
    check(client, tmp_path / "m.onnx", model._replace(inputs=first, other_inputs=others), first, verify=True)


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["retinanet", "mask_rcnn"])
def test_images_of_other_sizes(client, tmp_path, name):
    model = build(name)
    model.module(*model.inputs)  # An R-CNN takes the scales of its feature maps from its first image.
    others = [([image],) for image in (torch.rand(3, 100, 57), torch.rand(3, 33, 90), torch.full((3, 40, 40), 0.5))]
    sides = {"images_0": {1: "height", 2: "width"}}
    check(client, tmp_path / "m.onnx", model._replace(other_inputs=others), model.inputs, dynamic_axes=sides)


@pytest.mark.conformance
def test_an_example_without_proposals_is_refused(client, tmp_path):
    model = build("faster_rcnn")
    with pytest.raises(client.OpdockError, match="an example for which that size is not 0"):
        client.export(model.module, model.other_inputs[-1], tmp_path / "m.onnx", dynamo=False)
