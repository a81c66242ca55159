"""The fixed-size models that targets are tested on, cached as programs and as the default exporter's files.

`python -m oracle.chips.models [NAME ...]` fills the cache.
"""

import functools
import hashlib
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from oracle.foreign import EAGER_ATTENTION
from oracle.store import cache_root, fill, save_runs

# Raise this when a change to the builders changes a model.
_REVISION = 1
_LIBRARIES = ("torchvision", "transformers", "timm", "ultralytics-opencv-headless", "onnxscript")

NAMES = [
    *("resnet18", "mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2", "squeezenet", "regnet_y", "googlenet"),
    *("convnext_v2", "tf_efficientnet_lite", "lraspp", "unet", "yolo", "raft"),
    *("vit", "dinov2", "clip_vision", "swin", "mobilevit", "segformer"),
    *("bert", "distilbert", "gpt2", "t5", "llama", "qwen3", "whisper", "wav2vec2", "lstm", "gru"),
]


def program(name: str) -> Path:
    """Returns the .pt2 file of a model, which has a run beside it."""
    return _cached(name, "model.pt2", _capture)


def default_export(name: str, opset: int | None = None) -> Path:
    """Returns what torch.onnx.export writes for a model, at its default opset unless one is given."""
    return _cached(name, f"model.{opset or ''}onnx", functools.partial(_export, opset=opset))


def _cached(name: str, file: str, write: Callable[[str, Path], None]) -> Path:
    key = hashlib.sha256(repr((_REVISION, [version(library) for library in _LIBRARIES])).encode()).hexdigest()[:8]
    path = cache_root() / "chips" / f"{name}{Path(file).suffix}-{key}" / file
    fill(path.parent, lambda folder: write(name, folder / file))
    return path


def _capture(name: str, path: Path) -> None:
    import torch

    from oracle.capture import export_program, record
    from oracle.chips.builders import build

    module, inputs = build(name)
    captured = export_program(module, inputs, None)
    torch.export.save(captured, path)
    save_runs(path, [record(module, inputs, captured)])


def _export(name: str, path: Path, opset: int | None) -> None:
    import torch

    from oracle.chips.builders import build

    module, inputs = build(name)
    if name in EAGER_ATTENTION:
        module.model.set_attn_implementation("eager")
    torch.onnx.export(module, inputs, path, opset_version=opset, external_data=False, verbose=False)


if __name__ == "__main__":
    for each in sys.argv[1:] or NAMES:
        print(program(each), default_export(each), flush=True)
