"""Saves a few programs, with their eager results, into the folder given. test_pt2.py runs it with another PyTorch."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn, randn
from torch.export import Dim

from oracle.capture import Function, export_program, record
from oracle.store import save_runs


def nested(parts: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {"pairs": (parts["a"] + parts["b"]).view(-1, 2)}


def writes(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    z = x * 2
    with torch.no_grad():
        z[:, 0] = torch.tensor(1.0)
    x.add_(1)
    return z, z[z > 0]


def branches(x: torch.Tensor) -> Any:
    return torch.cond(x.sum() > 0, lambda x: x + x.shape[0], lambda x: x * 2, (x,))


def main() -> None:
    torch.manual_seed(0)
    rows = {0: Dim.DYNAMIC}
    layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(16, 2))
    layers(randn(8, 3, 4, 4))
    cases = {
        "layers": (layers.eval(), lambda n: [randn(n, 3, 4, 4)], (rows,)),
        "nested": (Function(nested), lambda n: [{"a": randn(2 * n), "b": randn(2 * n)}], ({"a": rows, "b": rows},)),
        "writes": (Function(writes), lambda n: [randn(n, 3)], (rows,)),
        "branches": (Function(branches), lambda n: [randn(n, 3)], (rows,)),
    }
    for name, (module, inputs, shapes) in cases.items():
        for decompose in (False, True):
            path = Path(sys.argv[1], name + "-decomposed" * decompose, "model.pt2")
            path.parent.mkdir()
            program = export_program(module, inputs(3), shapes, decompose)
            torch.export.save(program, path)
            save_runs(path, [record(module, inputs(n), program) for n in (3, 1, 5)])


if __name__ == "__main__":
    main()
