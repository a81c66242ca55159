"""ONNX files that other tools wrote, cached with their shapes stripped and their weights external.

`python -m oracle.foreign [NAME ...]` fills the cache.
"""

import hashlib
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from oracle.models.catalog import NAMED, SPECS
from oracle.store import Run, cache_root, fill, load_runs, save_runs

Feeds = list[list[np.ndarray]]

# Raise this when a change here or to the builders changes the files.
_REVISION = 1
_LIBRARIES = ("torchvision", "transformers", "onnx", "onnxruntime", "onnxscript")
# PyTorch's default exporter fails on these with fused attention.
EAGER_ATTENTION = {"t5"}

# "dynamo" is PyTorch's default exporter and "traced" its older one.
EXPORTS = [f"{model}-{exporter}" for model in NAMED for exporter in ("traced", "dynamo")]
# ONNX Runtime's transformer optimizer and its quantizers, applied to the older exporter's file.
REWRITTEN = [f"{model}-{tool}" for model in ("bert", "gpt2") for tool in ("optimized", "int8", "int4")]
# In this one the optimizer also finds the attention layers and the embedding.
PUBLISHED = ["minilm-published", "minilm-optimized"]
NAMES = EXPORTS + REWRITTEN + PUBLISHED


def foreign_model(name: str) -> Path:
    """Returns the file for one of `NAMES`, or for MODEL-EXPORTER with any model of the catalog.

    An exporter such as "dynamo23" writes that opset, and its file keeps its shapes, which a runtime optimises by.
    """
    model, source = name.rsplit("-", 1)
    key = repr((_REVISION, [version(library) for library in _LIBRARIES], SPECS.get(model)))
    path = cache_root() / "foreign" / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:8]}" / "model.onnx"
    fill(path.parent, lambda folder: _make(model, source, folder / path.name))
    return path


def feeds_of(path: Path) -> Feeds:
    """Returns inputs of several sizes for a file from `foreign_model`."""
    return [run.inputs for run in load_runs(path)]


def strip_shapes(graph: onnx.GraphProto) -> None:
    """Removes all that a graph and its subgraphs declare, except their inputs and the outputs' element types."""
    del graph.value_info[:]
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                strip_shapes(attribute.g)


def _make(model: str, source: str, path: Path) -> None:
    exporter, opset = ("dynamo", source[len("dynamo") :]) if source.startswith("dynamo") else (source, "")
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "draft.onnx"
        if source == "published":
            draft, feeds = _minilm()
        elif exporter in ("dynamo", "traced"):
            feeds = _export(model, exporter == "dynamo", draft, int(opset) if opset else None)
        else:
            feeds = _rewrite(model, source, draft)
        proto = onnx.load_from_string(draft.read_bytes())
        onnx.load_external_data_for_model(proto, str(draft.parent))
    if not opset:
        strip_shapes(proto.graph)
    onnx.save(proto, path, save_as_external_data=True, location="model.onnx.data")
    save_runs(path, [Run(inputs, []) for inputs in feeds])


def _export(name: str, dynamo: bool, path: Path, opset: int | None) -> Feeds:
    import torch
    from torch.utils._pytree import tree_leaves

    from oracle.models import builders

    model = builders.build(name)
    feeds = [[tensor.numpy() for tensor in tree_leaves(each)] for each in (model.inputs, *model.other_inputs)]
    names = [f"input_{i}" for i in range(len(feeds[0]))]
    if dynamo:
        if name in EAGER_ATTENTION:
            eager = SPECS[name].options | {"attn_implementation": "eager"}
            model = getattr(builders, SPECS[name].builder)(SPECS[name].model, **eager)
        options = {"dynamic_shapes": model.dynamic_shapes, "opset_version": opset, "verbose": False}
        torch.onnx.export(model.module, model.inputs, path, input_names=names, **options)
    else:
        axes = dict(zip(names, dynamic_axes(feeds), strict=True))
        torch.onnx.export(
            model.module, model.inputs, path, input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False
        )
    kept = [names.index(value.name) for value in onnx.load(path, load_external_data=False).graph.input]
    return [[inputs[i] for i in kept] for inputs in feeds]


def dynamic_axes(feeds: Feeds) -> list[dict[int, str]]:
    """Names the axes whose size varies. Those that vary together share a name, as a user would have it."""
    names: dict[tuple[int, ...], str] = {}
    axes = []
    for tensors in zip(*feeds, strict=True):
        varying = ((axis, s) for axis, s in enumerate(zip(*(t.shape for t in tensors), strict=True)) if len(set(s)) > 1)
        axes.append({axis: names.setdefault(sizes, f"dim{len(names)}") for axis, sizes in varying})
    return axes


def _rewrite(name: str, tool: str, path: Path) -> Feeds:
    published = name == "minilm"
    source = foreign_model("minilm-published" if published else f"{name}-traced")
    model = onnx.load(source)
    if tool == "optimized":
        from onnxruntime.transformers.optimizer import optimize_model

        family, heads, width = ("bert", 12, 384) if published else (name, 4, 64)
        optimize_model(model, family, num_heads=heads, hidden_size=width, opt_level=0).save_model_to_file(str(path))
    elif tool == "int8":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(model, path)
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(model, block_size=32)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
    types = [value.type.tensor_type.elem_type for value in onnx.load(path).graph.input]
    return [
        [x.astype(onnx.helper.tensor_dtype_to_np_dtype(t)) for x, t in zip(inputs, types, strict=True)]
        for inputs in feeds_of(source)
    ]


def _minilm() -> tuple[Path, Feeds]:
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return path, [[np.full(size, value, np.int64) for value in (7, 1, 0)] for size in ((2, 9), (3, 14), (1, 6))]


if __name__ == "__main__":
    for each in sys.argv[1:] or NAMES:
        print(foreign_model(each), flush=True)
