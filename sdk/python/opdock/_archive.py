"""Saves a program as a `.pt2`, without the costs and the failures of a plain `torch.export.save`."""

import contextlib
import io
import json
import math
import operator
import zipfile
from pathlib import Path
from typing import Any

import torch

from opdock import _private
from opdock._state import patched

_WEIGHTS = "data/weights/"
_LARGE = 1 << 16  # bytes
# PyTorch captures these functions of sizes, but its list of those that it saves lacks them.
_ON_NUMBERS = {math.ceil, math.floor, round, operator.abs, torch.sym_sum}


def save(program: torch.export.ExportedProgram, path: Path, keep_example: bool) -> None:
    """Writes the archive, and leaves the program as it was.

    PyTorch would copy each weight and compute its checksum, which takes longer than all the rest for a large model.
    So it saves the program with stand-ins, and the large weights go from their own memory to the file.
    """
    weights, constants = _resolved(program.state_dict), _resolved(program.constants)
    large = {name: weight for name, weight in weights.items() if _is_large_and_plain(weight)}
    outline = io.BytesIO()
    with contextlib.ExitStack() as undo:
        stand_ins = {name: torch.nn.Parameter(torch.zeros(1, dtype=w.dtype), False) for name, w in large.items()}
        fields: dict[str, Any] = {"weights": weights | stand_ins, "constants": constants}
        if not keep_example:
            fields["example"] = None
        for field, value in fields.items():
            undo.enter_context(patched(program, _private.name_in(program, field), value))
        for module in program.graph_module.modules():
            for node in list(module.graph.nodes) if isinstance(module, torch.fx.GraphModule) else ():
                if getattr(node.target, "namespace", None) == "onnx_symbolic":
                    _respell_rows(node, undo)
        listed = _private.name_in(_private.serialize, "number_functions")
        undo.enter_context(patched(_private.serialize, listed, getattr(_private.serialize, listed) | _ON_NUMBERS))
        # PyTorch tests itself by making a canonical copy, which it throws away. That is most of a save's time.
        undo.enter_context(patched(_private.serialize, "canonicalize", lambda ep, constants=None: ep))
        torch.export.save(program, outline)

    writer = _private.ArchiveWriter(str(path), False, 64)  # No checksums; the usual alignment.
    with zipfile.ZipFile(outline) as saved:
        for entry in saved.namelist():
            name, content = entry.partition("/")[2], saved.read(entry)
            if name == _WEIGHTS + "model_weights_config.json":
                content = _write_weights(writer, large, json.loads(content))
            if name not in ("byteorder", ".data/version", ".data/serialization_id"):  # The writer has its own.
                writer.write_record(name, content, len(content))
    writer.write_end_of_file()


def _resolved(tensors: dict[str, Any]) -> dict[str, Any]:
    """PyTorch may negate a tensor by setting a bit on it, and saves the memory without the bit."""

    def resolved(x: torch.Tensor) -> torch.Tensor:
        plain = x.detach().resolve_conj().resolve_neg()
        return torch.nn.Parameter(plain, x.requires_grad) if isinstance(x, torch.nn.Parameter) else plain

    lazy = {name: x for name, x in tensors.items() if isinstance(x, torch.Tensor) and (x.is_neg() or x.is_conj())}
    return {**tensors, **{name: resolved(x) for name, x in lazy.items()}}


def _is_large_and_plain(weight: torch.Tensor) -> bool:
    plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.layout == torch.strided
    # By the storage, so that the weights that share one stay together.
    return plain and not (weight.is_meta or weight.is_quantized) and weight.untyped_storage().nbytes() >= _LARGE


def _write_weights(writer: Any, weights: dict[str, torch.Tensor], described: dict[str, Any]) -> bytes:
    """Writes each storage once, and returns the description of the weights with these in place of their stand-ins."""
    entries: dict[tuple[torch.device, int, int], str] = {}
    for name, weight in weights.items():
        storage = weight.untyped_storage()
        key = storage.device, storage.data_ptr(), storage.nbytes()
        if key not in entries:
            entries[key] = f"storage_{len(entries)}"
            writer.write_record(_WEIGHTS + entries[key], storage.cpu(), storage.nbytes())
        payload = described["config"][name]
        payload["path_name"] = entries[key]
        payload["tensor_meta"] |= {
            "sizes": [{"as_int": size} for size in weight.shape],
            "strides": [{"as_int": stride} for stride in weight.stride()],
            "storage_offset": {"as_int": weight.storage_offset()},
        }
    return json.dumps(described).encode()


def _respell_rows(node: torch.fx.Node, undo: contextlib.ExitStack) -> None:
    """PyTorch saves the nested lists of a symbolic operator only as tuples, all of integers or all of nodes."""

    def as_node(size: Any) -> torch.fx.Node:
        if isinstance(size, torch.fx.Node):
            return size
        with node.graph.inserting_before(node):
            constant = node.graph.call_function(operator.add, (size, 0))
        constant.meta["val"] = size
        undo.callback(node.graph.erase_node, constant)
        return constant

    def respelled(name: str, rows: Any) -> Any:
        if name not in ("attr_pos", "shapes"):
            return rows
        symbolic = any(isinstance(size, torch.fx.Node) for row in rows for size in row)
        return [tuple(map(as_node, row) if symbolic else row) for row in rows] or [(0, 0)]

    names = [argument.name for argument in _private.get(node.target, "schema").arguments]
    args = tuple(map(respelled, names, node.args))
    kwargs = {name: respelled(name, value) for name, value in node.kwargs.items()}
    undo.callback(setattr, node, "args", node.args)
    undo.callback(setattr, node, "kwargs", node.kwargs)
    node.args, node.kwargs = args, kwargs
