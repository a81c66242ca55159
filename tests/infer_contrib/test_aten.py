"""PyTorch's operators inside ATen nodes, against PyTorch."""

import numpy as np
import onnx
import pytest
from onnx import helper

from infer_contrib.cases import ATEN, IMAGE, SIZES, Case, Fed, X, f32, i32, i64, ones, op_of
from oracle.inference import dims_in


def aten(operator, *arguments, overload="default", outputs="x"):
    name = "" if overload == "default" else overload
    return Case("ATen", *arguments, domain=ATEN, operator=operator, overload_name=name, outputs=outputs)


FALLBACKS = [
    aten("embedding", ones(5, 4), i64("B", "S"), -1, False, False),
    aten("bitwise_or", i32("B", 1), i32("S"), overload="Tensor"),
    *(aten("diagonal", IMAGE, offset, -1, 2) for offset in (0, 3, -4)),
    aten("max", X),
    aten("max", X, f32("S", 1), overload="other"),
    aten("min", X, -2, True, overload="dim", outputs="xx"),
    aten("max", X, 0, overload="dim", outputs="xx"),
    aten("argmax", X, 1, False),
    *(aten("argmax", X, None, keep) for keep in (False, True)),
    aten("multinomial", f32("B", 5), 3, True),
    aten("unfold", IMAGE, 2, 3, 2),
    aten("numpy_T", f32("B", "S")),
    aten("native_group_norm", f32(2, 4, 3), ones(4), ones(4), 2, 4, 3, 2, 1e-5, outputs="xxx"),
    aten("max_pool2d_with_indices", IMAGE, [3, 2], [2, 3], [1, 1], [2, 1], True, outputs="xx"),
    aten("max_pool2d_with_indices", f32(4, "H", "W"), [2], outputs="xx"),
    *(aten("avg_pool2d", IMAGE, [3, 3], [2, 2], [1, 0], ceil, True) for ceil in (False, True)),
    aten("_adaptive_avg_pool2d", IMAGE, [3, 5]),
    aten("upsample_nearest1d", f32("B", 2, "W"), None, [1.5], overload="vec"),
    aten("upsample_nearest2d", IMAGE, [5, 6], None, overload="vec"),
    aten("upsample_nearest2d", IMAGE, None, [1.7, 2.0], overload="vec", outputs="?"),
    aten("upsample_nearest3d", f32("B", 2, 10, "H", "W"), None, [1.7, 2.0, 0.5], overload="vec"),
    aten("upsample_bicubic2d", IMAGE, None, False, [2.0, 3.0], overload="vec"),
]


@pytest.mark.parametrize("case", FALLBACKS, ids=op_of)
def test_aten_fallbacks_agree_with_pytorch(case, tmp_path):
    import torch

    graph = onnx.load(case.infer(tmp_path)).graph
    operator = getattr(getattr(torch.ops.aten, op_of(case)), case.attributes["overload_name"] or "default")
    for sizes in SIZES:
        arrays = [given.array(sizes) if isinstance(given, Fed) else given for given in case.inputs]
        results = operator(*(torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arrays))
        results = results if isinstance(results, tuple) else (results,)
        for value, result, kind in zip(graph.output, results, case.outputs, strict=True):
            assert value.type.tensor_type.elem_type == helper.np_dtype_to_tensor_dtype(result.numpy().dtype)
            for dim, size in zip(dims_in(graph, value.name), result.shape, strict=True):
                data_dependent = kind == "?" and str(dim).isidentifier() and dim not in sizes
                assert data_dependent or eval(str(dim), {}, sizes) == size
