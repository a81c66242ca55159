"""Writes demo.pt2 beside this script: a small image classifier with seeded weights and a dynamic batch."""

import re
from pathlib import Path

import torch
from torch import nn


class Classifier(nn.Module):
    """Sorts 32x32 colour images into ten classes."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.Conv2d(8, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
        )
        self.head = nn.Linear(16, 10)

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"probabilities": self.head(self.features(image).flatten(1)).softmax(-1)}


def main() -> None:
    torch.manual_seed(0)
    model = Classifier()
    model(torch.randn(64, 3, 32, 32))  # gives the batch norms statistics other than 0 and 1
    image = torch.randn(2, 3, 32, 32)
    program = torch.export.export(model.eval(), (image,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    program.example_inputs = None
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            # Keep the file names, and drop the folders of the machine that ran this.
            node.meta["stack_trace"] = re.sub(r'File "[^"]*?(torch/[^"]*|[^"/]*)"', r'File "\1"', trace)
    torch.export.save(program, Path(__file__).with_name("demo.pt2"))


if __name__ == "__main__":
    main()
