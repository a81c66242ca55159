"""Shape inference."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdock._diagnostics import Diagnostic, warn
from opdock._files import workspace
from opdock._host import Host, StrPath, absolute

if TYPE_CHECKING:
    import onnx

# Inference reads the elements of no tensor that is larger.
_LARGEST_READ = 1024


def infer_shapes(
    in_mp: onnx.ModelProto | StrPath,
    int_max: int | None = None,
    auto_merge: bool = False,
    guess_output_rank: bool = False,
    verbose: int = 0,
    *,
    dims: Mapping[str, int] | None = None,
    strict: bool = False,
    socket: StrPath | None = None,
    config: StrPath | None = None,
    plugin_dirs: Sequence[StrPath] = (),
) -> onnx.ModelProto:
    """Returns a copy of a model, or the model in a file, with the type and symbolic shape of every value.

    The positional arguments are those of ONNX Runtime's `SymbolicShapeInference.infer_shapes`; nothing is guessed
    unless they ask. `dims` fixes input dims. An operator without a shape rule is a warning, or with `strict` an error.
    """
    import onnx

    request = {
        "int_max": int_max,
        "auto_merge": auto_merge,
        "guess_output_rank": guess_output_rank,
        "all_values": verbose > 0,
        "dims": dims and dict(dims),
        "strict": strict,
    }
    host = Host(socket, config, plugin_dirs)
    with workspace(Path(tempfile.gettempdir(), "model.onnx")) as folder:
        source = output = Path(folder, "model.onnx")
        if isinstance(in_mp, str | os.PathLike):
            source, left_out = Path(in_mp), {}
        else:
            left_out = _write_without_weights(in_mp, source)
        reply = host.run("infer", {**request, "input": absolute(source), "output": str(output)})
        # onnx looks for external data in every node, which takes longer than the inference.
        model = onnx.load(output, load_external_data="data_file" in reply)
    for index, tensor in left_out.items():
        model.graph.initializer[index].CopyFrom(tensor)
    for diagnostic in reply.get("diagnostics") or ():
        warn(Diagnostic.from_json(diagnostic), 1)
    for value in reply.get("all") or ():
        print(f"{value['name']!r}: {value['text']!r}")
    return model


def _write_without_weights(model: onnx.ModelProto, path: Path) -> dict[int, onnx.TensorProto]:
    """Writes a model whose weights have only a name, a type and dims, and returns the whole ones by position.

    They may pass 2 GiB, or lie in files that are not at hand.
    """
    import onnx

    outline = onnx.ModelProto(
        **fields_of(model, but={"graph"}), graph=fields_of(model.graph, but={"node", "initializer"})
    )
    add_node, add_tensor = outline.graph.node.add, outline.graph.initializer.add
    for node in model.graph.node:
        add_node().CopyFrom(node)  # A constructor, or extend, would encode and decode each.
    left_out = {}
    for index, tensor in enumerate(model.graph.initializer):
        dims = tensor.dims[:]
        if math.prod(dims) > _LARGEST_READ or tensor.data_location == onnx.TensorProto.EXTERNAL:
            add_tensor(name=tensor.name, data_type=tensor.data_type, dims=dims)
            left_out[index] = tensor
        else:
            add_tensor().CopyFrom(tensor)
    path.write_bytes(outline.SerializeToString())
    return left_out


def fields_of(message: Any, but: set[str]) -> Any:
    """Returns the fields of a message that are set, as keywords for its constructor."""
    return {field.name: value for field, value in message.ListFields() if field.name not in but}
