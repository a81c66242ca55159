"""Fused, quantized and blocked layers, against real runs."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from infer_contrib.cases import (
    BYTES,
    IDS,
    IMAGE,
    NONE,
    SCALE,
    ZERO,
    Case,
    Q,
    X,
    bytes_,
    f16,
    f32,
    flags,
    i16,
    i32,
    i64,
    ones,
    op_of,
    texts,
    u8,
)

NCHW, NHWC = u8("B", 4, "H", "W"), u8("B", "H", "W", 4)
WINDOW = dict(kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1])
TOKENS = [dict(B=2, S=3, N=6), dict(B=1, S=5, N=5)]
EXPERTS = dict(k=1, activation_type="swiglu", swiglu_fusion=1, sizes=TOKENS)
LAYERS = [
    *(Case(op, X) for op in ("Gelu", "FastGelu", "QuickGelu", "Trilu")),
    *(Case(op, X, domain="", version=21) for op in ("MemcpyFromHost", "MemcpyToHost")),
    Case("Scale", X, domain="", version=9, scale=2.0),
    *(Case(op, X, domain="", version=9, alpha=1.0, beta=1.0) for op in ("Affine", "ParametricSoftplus", "ScaledTanh")),
    Case("ImageScaler", IMAGE, domain="", version=9, bias=[0.0] * 4, scale=1.0),
    Case("Crop", IMAGE, domain="", version=9, border=[1, 2, 3, 0]),
    Case("Crop", IMAGE, domain="", version=9, border=[1, 2, 0, 0], scale=[4, 5]),
    *(
        Case("Tokenizer", texts(*dims), outputs="?", mark=1, mincharnum=1, pad_value="#", separators=[" "])
        for dims in (["B"], ["B", "S"])
    ),
    Case("Tokenizer", texts("B", 0), mark=1, mincharnum=1, pad_value="#", separators=[" "]),
    Case("ScaledSiLU", X),
    Case("BranchwiseRMSNorm", X, num_branches=2),
    Case("HyperConnectionPreMix", X, f32("B", "S", 2), num_branches=2),
    Case("HyperConnectionPreMix", f32("B", 2, 8), f32("B", 2)),
    Case("HyperConnectionPostMix", X, f32("B", "S", 8), f32("B", "S", 2), num_branches=2),
    Case("BiasGelu", X, ones(16)),
    Case("GatedAdd", X, X, f32("B", "S", 1)),
    Case("GatedRMSNorm", X, ones(8), X),
    Case("SimplifiedLayerNormalization", X, ones(16), domain="", version=21, outputs="xx"),
    Case(
        "SimplifiedLayerNormalization",
        f16("B", 3, 4),
        ones(3, 4, dtype=np.float16),
        domain="",
        version=21,
        axis=1,
        outputs="xx",
    ),
    Case("SkipLayerNormalization", X, f32(1, "S", 16), ones(16), ones(16), outputs="xxxx"),
    Case("SkipSimplifiedLayerNormalization", f32("B", 16), f32("B", 16), ones(16), outputs="x--x"),
    Case("EmbedLayerNormalization", IDS, IDS, *(ones(9, 4),) * 3, ones(4), ones(4), IDS, outputs="xxx"),
    Case(
        "QEmbedLayerNormalization",
        IDS,
        IDS,
        *(bytes_(9, 4),) * 3,
        bytes_(4),
        bytes_(4),
        IDS,
        *(SCALE,) * 5,
        *(ZERO,) * 5,
        outputs="xx",
    ),
    *(Case("MoE", x, f32("N", 2), ones(2, 32, 16), None, ones(2, 16, 16), **EXPERTS) for x in (X, f32("N", 16))),
    Case("QMoE", X, f32("N", 2), bytes_(2, 32, 8), ones(2, 32), None, bytes_(2, 16, 8), ones(2, 16), **EXPERTS),
    Case("FusedConv", IMAGE, ones(6, 2, 3, 2), group=2, activation="Relu", **WINDOW),
    Case("FusedGemm", f32(4, "B"), ones(5, 4), transA=1, transB=1, activation="Relu"),
    Case("FusedMatMul", f32("B", 4, "S"), f32("L", 4), transA=1, transB=1),
    Case("FusedMatMul", f32("S", "B", 3, 4), f32("L", "B", 3, 4), transBatchA=1, transBatchB=1, transB=1),
    Case("FusedMatMul", f32(4, "B", "S"), f32("B", 4, "L"), transBatchA=1, transA=1),
    Case("FusedMatMul", f32(4), f32("B", 4, "L"), transA=1),
    Case("TransposeMatMul", X, f32("L", 16), transB=1),
    Case("MaxpoolWithMask", IMAGE, i32("B", 4, "H", "W"), **WINDOW),
    Case("GridSample", IMAGE, f32("B", "S", "L", 2)),
    Case("Inverse", f32("B", 1, 1)),
    Case("CDist", f32("B", 3), f32("L", 3), metric="euclidean"),
    Case("UnfoldTensor", IMAGE, dim=-2, size=3, step=2),
    Case("DynamicTimeWarping", f32("S", "L"), outputs="?"),
]

QUANTIZED = [
    Case("QuantizeLinear", X, SCALE),
    Case("QuantizeLinear", X, SCALE, np.int16(0)),
    Case("DequantizeLinear", BYTES, *Q),
    *(Case(op, u8("B", 1, 4), *Q, u8("S", 1), *Q, *Q) for op in ("QLinearAdd", "QLinearMul")),
    *(Case(op, BYTES, *Q, *Q) for op in ("QLinearLeakyRelu", "QLinearSigmoid")),
    Case("QLinearSoftmax", BYTES, *Q, *Q, opset=13),
    Case("QLinearWhere", flags("B", 1, 1), u8("S", 1), *Q, u8("L"), *Q, *Q),
    Case("QLinearConcat", *Q, BYTES, *Q, u8("B", "L", 16), *Q, axis=-2),
    *(
        case
        for x, last in ((NCHW, 0), (NHWC, 1))
        for case in (
            Case("QLinearConv", x, *Q, bytes_(6, 4, 3, 2), *Q, *Q, channels_last=last, **WINDOW),
            Case("QLinearAveragePool", x, *Q, *Q, channels_last=last, ceil_mode=last, **WINDOW),
            Case("QLinearGlobalAveragePool", x, *Q, *Q, channels_last=last),
        )
    ),
    Case("NhwcMaxPool", NHWC, **WINDOW),
    Case("NhwcMaxPool", NHWC, ceil_mode=1, dilations=[2, 1], **WINDOW),
    Case("NhwcMaxPool", NHWC, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    Case("QGemm", u8("B", 4), *Q, bytes_(5, 4), *Q, transB=1),
    Case("QGemm", u8(4, "B"), *Q, bytes_(4, 5), *Q, None, *Q, transA=1),
    Case("DynamicQuantizeMatMul", X, bytes_(16, 5), *Q),
    Case(
        "DynamicQuantizeLSTM",
        X,
        bytes_(2, 16, 12),
        bytes_(2, 3, 12),
        *NONE * 5,
        *(ones(2), bytes_(2)) * 2,
        hidden_size=3,
        direction="bidirectional",
        outputs="xxx",
    ),
    Case("MatMulIntegerToFloat", BYTES, bytes_(16, 5), SCALE, SCALE),
    Case("MatMulInteger16", i16("B", "S", 4), i16(4, "L")),
    *(Case("MatMulNBits", x, bytes_(5, 1, 8), ones(5, 1), K=16, N=5, bits=4, block_size=16) for x in (X, f32(16))),
    Case("MatMulBnb4", X, bytes_(32), ones(4), K=16, N=4, block_size=16, quant_type=1),
    Case("MatMulBnb4", X, bytes_(32), ones(4), K=4, N=16, block_size=16, quant_type=1, transB=0),
    *(
        Case("GatherBlockQuantized", bytes_(5, 4 * bits), i64("B", "S"), ones(5, 2), bits=bits, block_size=16)
        for bits in (2, 4, 8)
    ),
    Case(
        "GatherBlockQuantized",
        ones(32, 5, dtype=helper.tensor_dtype_to_np_dtype(TensorProto.INT4)),
        i64("B", "S"),
        ones(2, 5),
        gather_axis=1,
        quantize_axis=0,
        block_size=16,
    ),
]


def blocked(op, *inputs, **attributes):
    return Case(op, *inputs, domain="com.microsoft.nchwc", **attributes)


BLOCKS = f32("B", 16, "H", "W")
BLOCKED = [
    blocked("ReorderInput", f32("B", "H", "W", 32), channels_last=1),
    blocked("ReorderInput", IMAGE, outputs="?"),
    *(blocked("ReorderOutput", BLOCKS, channels=13, channels_last=last) for last in (0, 1)),
    blocked("Conv", BLOCKS, ones(32, 16, 3, 2), **WINDOW),
    *(blocked(op, BLOCKS, ceil_mode=ceil, **WINDOW) for op in ("AveragePool", "MaxPool") for ceil in (0, 1)),
    *(blocked(op, BLOCKS) for op in ("GlobalAveragePool", "GlobalMaxPool")),
    blocked("Upsample", BLOCKS, scales=[1, 1, 2, 3]),
]


@pytest.mark.parametrize("case", LAYERS + QUANTIZED + BLOCKED, ids=op_of)
def test_dims_hold_in_a_real_run(case, tmp_path):
    case.assert_holds(tmp_path)
