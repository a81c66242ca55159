"""Shape inference."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdock._diagnostics import Diagnostic, warn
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
    with tempfile.TemporaryDirectory(prefix="opdock-") as folder:
        output = Path(folder, "model.onnx")
        if isinstance(in_mp, str | os.PathLike):
            reply = host.run("infer", {**request, "input": absolute(in_mp), "output": str(output)})
            model = onnx.load(output)
        else:
            outline = _without_weights(in_mp)
            output.write_bytes(outline.SerializeToString())
            reply = host.run("infer", {**request, "input": str(output), "output": str(output)})
            model = onnx.load(output)
            del model.graph.input[len(in_mp.graph.input) :]
            del model.graph.initializer[:]
            for tensor in in_mp.graph.initializer:
                model.graph.initializer.add().CopyFrom(tensor)
    for diagnostic in reply.get("diagnostics") or ():
        warn(Diagnostic.from_json(diagnostic), 1)
    for value in reply.get("all") or ():
        print(f"{value['name']!r}: {value['text']!r}")
    return model


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy with inputs in place of the weights, which may pass 2 GiB or lie in files that are not at hand."""
    import onnx

    outline = onnx.ModelProto(**_fields(model, but="graph"))
    outline.graph.CopyFrom(onnx.GraphProto(**_fields(model.graph, but="initializer")))
    inputs = {value.name for value in model.graph.input}
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_READ and tensor.data_location != onnx.TensorProto.EXTERNAL:
            outline.graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            outline.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return outline


def _fields(message: Any, but: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != but}
