"""Builds the fixed-size models that the catalog does not have. Each takes one sample."""

import os

import torch
from torch import nn

from oracle.models import builders

Built = tuple[nn.Module, tuple[torch.Tensor, ...]]


def build(name: str) -> Built:
    """Builds a model of this file, or else one of the catalog with its inputs of batch 1."""
    torch.manual_seed(0)
    if name in globals():
        module, inputs = globals()[name]()
        return module.eval(), inputs
    return _tamed(builders.build(name))


def _on_images(module: nn.Module, side: int) -> Built:
    return _tamed(builders.image_model(module, side))


@torch.no_grad()
def _tamed(model: builders.Model) -> Built:
    """Raises the biases of the batch norms. Around 0, untrained ones amplify float16's rounding a hundredfold."""
    inputs = model.other_inputs[-1]
    norms = [m for m in model.module.modules() if isinstance(m, nn.BatchNorm2d)]
    for norm in norms:
        norm.bias.add_(1.5)
        norm.train()
    if norms:
        model.module(torch.randn(16, *inputs[0].shape[1:]) + 0.5 * torch.randn(16, 3, 1, 1))
    return model.module.eval(), inputs


def resnet18() -> Built:
    import torchvision

    return _on_images(torchvision.models.resnet18(num_classes=10), 64)


def swin() -> Built:
    from torchvision.models import SwinTransformer

    return _on_images(SwinTransformer([4, 4], 32, [2, 2], [2, 4], [7, 7], num_classes=10), 112)


def llama() -> Built:
    layers = dict(num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.1)
    model = builders.text_model("LlamaForCausalLM", hidden_size=64, intermediate_size=96, vocab_size=128, **layers)
    return model.module, model.other_inputs[-1]


class _BestClass(nn.Module):
    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.detector(image)[0].transpose(1, 2)
        return found[..., :4], *found[..., 4:].max(-1)


def yolo() -> Built:
    os.environ["YOLO_OFFLINE"] = "1"
    from ultralytics.nn.tasks import DetectionModel

    detector, inputs = _on_images(DetectionModel("yolo11n.yaml", nc=8, verbose=False), 96)
    with torch.no_grad():
        for scores in detector.model[-1].cv3:
            scores[-1].bias.zero_()  # untrained, they expect so few objects that every score is lost in float16
        detector.eval().fuse(verbose=False)(*inputs)  # the head keeps the anchors of its first call
    return _BestClass(detector), inputs


class _UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.InstanceNorm2d(16, affine=True), nn.LeakyReLU())
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.SiLU())
        self.up = nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.ConvTranspose2d(32, 16, 2, 2), nn.PReLU(16))
        self.last = nn.Conv2d(32, 4, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skip = self.first(image)
        return self.last(torch.cat([skip, self.up(self.down(skip))], 1)).softmax(1)


def unet() -> Built:
    return _on_images(_UNet(), 32)


class _Tagger(nn.Module):
    def __init__(self, layers: nn.Module, width: int) -> None:
        super().__init__()
        self.layers, self.head = layers, nn.Linear(width, 8)

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return self.head(self.layers(steps)[0])


def lstm() -> Built:
    return _Tagger(nn.LSTM(16, 32, 2, batch_first=True, bidirectional=True), 64), (torch.randn(1, 12, 16),)


def gru() -> Built:
    return _Tagger(nn.GRU(16, 32, 2, batch_first=True), 32), (torch.randn(1, 12, 16),)


class _Flow(nn.Module):
    def __init__(self, raft: nn.Module) -> None:
        super().__init__()
        self.raft = raft

    def forward(self, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        return self.raft(before, after, num_flow_updates=2)[-1]


def raft() -> Built:
    from torchvision.models.optical_flow import raft_small

    return _Flow(raft_small()), (torch.randn(1, 3, 128, 128), torch.randn(1, 3, 128, 128))
