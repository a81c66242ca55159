"""Builds detectors with small backbones and random weights, and images in which they find something or nothing."""

import os
import types
from typing import Any

import torch
from torch import nn

from oracle.models.builders import Model, build_seeded
from oracle.models.catalog import DETECTORS

_SIDES = 64, 80
_CHANNELS = 8
_CLASSES = 3


def build(name: str) -> Model:
    """Builds a detector of the catalog. It finds nothing in the last of its other inputs."""
    spec = DETECTORS[name]
    return build_seeded(globals()[spec.builder], spec)


class _Pyramid(nn.Module):
    """Two feature maps without biases, so that a grey image has no features."""

    out_channels = _CHANNELS

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = (
            nn.Conv2d(3, _CHANNELS, 8, 8, bias=False),
            nn.Conv2d(_CHANNELS, _CHANNELS, 2, 2, bias=False),
        )

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        fine = self.fine(x).tanh()
        return {"0": fine, "1": self.coarse(fine).tanh()}


def _common() -> dict[str, Any]:
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    anchors = AnchorGenerator(((16,), (48,)), ((0.5, 1.0),) * 2)
    return dict(anchors=anchors, min_size=96, max_size=128, image_mean=[0.5] * 3, image_std=[0.1] * 3)


def rcnn(name: str, **options: Any) -> Model:
    """Faster, Mask or Keypoint R-CNN. `options` has the thresholds that decide where a grey image ends."""
    from torchvision.models import detection
    from torchvision.ops import MultiScaleRoIAlign

    def pool(side: int) -> nn.Module:
        return MultiScaleRoIAlign(["0", "1"], side, 2, canonical_scale=32)

    options |= _common()
    if name == "MaskRCNN":
        predictor = detection.mask_rcnn.MaskRCNNPredictor(_CHANNELS, 4, _CLASSES)
        options |= dict(mask_roi_pool=pool(4), mask_head=nn.Identity(), mask_predictor=predictor)
    if name == "KeypointRCNN":
        predictor = detection.keypoint_rcnn.KeypointRCNNPredictor(_CHANNELS, 5)
        options |= dict(keypoint_roi_pool=pool(3), keypoint_head=nn.Identity(), keypoint_predictor=predictor)
    model = getattr(detection, name)(
        _Pyramid(),
        rpn_anchor_generator=options.pop("anchors"),
        rpn_post_nms_top_n_test=20,
        box_roi_pool=pool(2),
        box_head=detection.faster_rcnn.TwoMLPHead(4 * _CHANNELS, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, _CLASSES),
        box_detections_per_img=12,
        **options,
    )
    return _on_images(_spread(model))


def retinanet(name: str) -> Model:
    """RetinaNet, or another that takes the same arguments."""
    from torchvision.models import detection

    options = _common()
    model = getattr(detection, name)(
        _Pyramid(), _CLASSES, anchor_generator=options.pop("anchors"), score_thresh=0.7, **options
    )
    return _on_images(_spread(model))


def ssdlite(name: str) -> Model:
    """SSDLite, with its own backbone."""
    import torchvision

    options = dict(weights_backbone=None, num_classes=_CLASSES, score_thresh=0.8, detections_per_img=20)
    model = torchvision.models.get_model(name, **options)
    model.transform.fixed_size = 96, 96
    return _on_images(_calibrated(_spread(model), torch.rand(2, 3, *_SIDES)))


def yolo(name: str) -> Model:
    """A model of Ultralytics inside the module that its exporter adds for NMS."""
    os.environ["YOLO_OFFLINE"] = "1"  # Otherwise importing it contacts a host.
    from ultralytics.engine.exporter import NMSModel
    from ultralytics.nn.tasks import DetectionModel

    model = _calibrated(_spread(DetectionModel(name, nc=_CLASSES, verbose=False)), torch.rand(2, 3, 64, 96))
    model.task, model.model[-1].export, model.model[-1].format, model.model[-1].xyxy = "detect", True, "onnx", True
    settings = dict(format="onnx", dynamic=False, batch=1, max_det=10, conf=0.6, iou=0.5, agnostic_nms=False)
    images = [torch.rand(1, 3, 64, 96) for _ in range(3)] + [torch.zeros(1, 3, 64, 96)]
    return Model(NMSModel(model, types.SimpleNamespace(**settings)), (images[0],), None, [(x,) for x in images[1:]])


def _on_images(module: nn.Module) -> Model:
    images = [torch.rand(3, *_SIDES) for _ in range(3)] + [torch.full((3, *_SIDES), 0.5)]
    inputs: list[Any] = [([image],) for image in images]
    return Model(module, inputs[0], None, inputs[1:])


@torch.no_grad()
def _spread(model: nn.Module) -> nn.Module:
    """At the usual initial scale the scores are nearly equal, and rounding would decide their order.

    Without biases, a blank image gives every class the same score, which the thresholds are above.
    """
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear) and module.weight.requires_grad:
            nn.init.kaiming_normal_(module.weight, a=0.3)
            if module.bias is not None:
                module.bias.zero_()
    return model.eval()


@torch.no_grad()
def _calibrated(model: nn.Module, images: torch.Tensor) -> nn.Module:
    """Has each BatchNorm scale its input, so that the signal outlasts a deep network. The means stay 0."""

    def measure(norm: Any, inputs: Any) -> None:
        norm.running_var.fill_(inputs[0].square().mean())

    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    model(images)
    for hook in hooks:
        hook.remove()
    return model
