"""Operators and forms that ONNX Runtime cannot run on a CPU, against their specifications."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from infer_contrib.cases import (
    BUFFER,
    BYTES,
    IDS,
    NONE,
    SCALE,
    Case,
    Fed,
    Q,
    X,
    bytes_,
    f16,
    f32,
    i32,
    i64,
    ones,
    op_of,
)
from oracle.inference import dims_in

FLAT, OFFSETS, STARTS = f32("N", 16), i32("B", "S"), i32("C")
PAGES = (f16("K", 256, 2, 8),) * 2
SIGNED = Fed(np.int8, ("B", "S", 16))
LIKE_X = "float[B,S,16]"
NORMS_AND_TABLES = (ones(8), ones(8), ones(64, 4), ones(64, 4))
BY_TOKEN = dict(policy_mode="qsa", compress_ratio=4, token_budget=8)
SPECIFIED = [
    # First, forms that need another kernel than the CPU's.
    Case(
        "Attention",
        X,
        ones(16, 48),
        ones(48),
        None,
        f32(2, "B", 2, "M", 8),
        None,
        i32(1),
        num_heads=2,
        past_present_share_buffer=1,
        want=[LIKE_X, "float[2,B,2,M,8]"],
    ),
    Case("MultiHeadAttention", f32("B", "S", 2, 3, 8), num_heads=2, want=[LIKE_X, *["float[B,2,S,8]"] * 2]),
    Case("MultiHeadAttention", X, f32("B", "L", 2, 2, 8), num_heads=2, want=[LIKE_X, *["float[B,2,L,8]"] * 2]),
    Case(
        "DecoderMaskedMultiHeadAttention",
        f32("B", 1, 48),
        *NONE * 4,
        *BUFFER,
        i32(1),
        num_heads=2,
        past_present_share_buffer=1,
        want=["float[B,1,16]", *["float[B,2,M,8]"] * 2],
    ),
    Case(
        "DecoderMaskedSelfAttention",
        f32("B", 1, 16),
        ones(16, 48),
        ones(48),
        None,
        f32(2, "B", 2, "M", 8),
        None,
        i32(1),
        num_heads=2,
        past_present_share_buffer=1,
        want=["float[B,1,16]", "float[2,B,2,M,8]"],
    ),
    Case(
        "LongformerAttention",
        X,
        *(ones(16, 48), ones(48), f32("B", "S")),
        ones(16, 48),
        ones(48),
        IDS,
        num_heads=2,
        window=2,
        want=[LIKE_X],
    ),
    Case(
        "PackedAttention",
        FLAT,
        ones(16, 22),
        ones(22),
        OFFSETS,
        STARTS,
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 6],
        want=["float[N,6]"],
    ),
    Case("PackedMultiHeadAttention", FLAT, FLAT, f32("N", 6), None, OFFSETS, STARTS, num_heads=2, want=["float[N,6]"]),
    Case("PackedMultiHeadAttention", f32("N", 2, 3, 8), *NONE * 3, OFFSETS, STARTS, num_heads=2, want=["float[N,16]"]),
    *(
        Case(
            "PagedAttention",
            *qkv,
            *PAGES,
            STARTS,
            i32("B"),
            i32("B", "L"),
            num_heads=4,
            kv_num_heads=2,
            want=["float16[N,32]", *["float16[K,256,2,8]"] * 2],
        )
        for qkv in ((f16("N", 32), f16("N", 16), f16("N", 16)), (f16("N", 64), None, None))
    ),
    Case(
        "PagedAttention",
        f16("N", 32),
        f16("N", 8),
        None,
        f16("K", 256, 1, 8),
        None,
        STARTS,
        i32("B"),
        i32("B", "L"),
        num_heads=4,
        kv_num_heads=1,
        kv_cache_layout="LATENT",
        v_head_size=6,
        want=["float16[N,24]", "float16[K,256,1,8]"],
    ),
    Case("RemovePadding", X, i32("B"), want=["float[?,16]", "int32[B,S]", "int32[B+1]", "int32[1]"]),
    Case("RestorePadding", FLAT, OFFSETS, want=[LIKE_X]),
    Case("RelativePositionBias", ones(32, 4), 7, 7, max_distance=8, want=["float[1,4,7,7]"]),
    *(
        Case(
            "GatedRelativePositionBias",
            x,
            ones(16),
            f32(1, 2, "S", "S"),
            ones(8, 4),
            ones(4),
            ones(1, 2, 1, 1),
            offsets,
            num_heads=2,
            want=["float[B,2,S,S]"],
        )
        for x, offsets in ((X, None), (FLAT, OFFSETS))
    ),
    Case("GroupNorm", X, ones(16), ones(16), groups=2, activation=0, want=[LIKE_X]),
    Case(
        "SkipGroupNorm",
        f16("B", "H", "W", 4),
        ones(4),
        ones(4),
        f16("B", 4),
        groups=2,
        activation=0,
        want=["float16[B,H,W,4]"] * 2,
    ),
    Case("BiasAdd", X, ones(16), X, want=[LIKE_X]),
    Case("BiasDropout", X, ones(16), want=[LIKE_X, "bool[B,S,16]"]),
    Case("BiasSoftmax", X, f32("B", 1, 16), is_inner_broadcast=1, want=[LIKE_X]),
    Case("BiasSplitGelu", X, ones(16), want=["float[B,S,8]"]),
    Case("GemmFastGelu", X, ones(16, 5), want=["float[B,S,5]"]),
    Case("GemmFloat8", FLAT, ones(5, 16), transB=1, dtype=TensorProto.FLOAT16, want=["float16[N,5]"]),
    Case("FusedMatMulActivation", X, ones(5, 16), transB=1, activation="Relu", want=["float[B,S,5]"]),
    Case(
        "MatMulNBitsMlp",
        X,
        X,
        ones(16),
        *(bytes_(5, 1, 8), ones(5, 1), None) * 2,
        K=16,
        N=5,
        want=["float[B,S,5]", LIKE_X],
    ),
    Case(
        "MatMulNBitsQkv",
        X,
        X,
        ones(16),
        *(bytes_(4, 1, 8), ones(4, 1), None) * 3,
        K=16,
        Nq=8,
        Nkv=4,
        want=["float[B,S,8]", "float[B,S,4]", "float[B,S,4]", LIKE_X],
    ),
    Case("NhwcConv", f32("B", 9, 12, 4), ones(6, 3, 2, 4), strides=[2, 1], want=["float[B,4,11,6]"]),
    *(
        Case("NhwcConv", f32("B", 9, 12, 4), weights, kernel_shape=[3, 2], want=["float[B,7,11,6]"])
        for weights in (ones(6, 3, 2, 4), ones(6, 4, 3, 2))
    ),
    Case("NhwcFusedConv", f32("B", 9, 12, 4), ones(6, 4, 3, 2), want=["float[B,7,11,6]"]),
    Case("QLinearReduceMean", BYTES, *Q, *Q, axes=[1], keepdims=0, want=["uint8[B,16]"]),
    Case("QOrderedGelu", SIGNED, SCALE, SCALE, want=["int8[B,S,16]"]),
    Case("QOrderedLayerNormalization", SIGNED, SCALE, ones(16), ones(16), SCALE, want=["int8[B,S,16]"]),
    Case("QOrderedMatMul", SIGNED, SCALE, ones(16, 4, dtype=np.int8), SCALE, SCALE, want=["int8[B,S,4]"]),
    Case(
        "QOrderedAttention",
        SIGNED,
        *[SCALE] * 4,
        *[ones(16, 16, dtype=np.int8)] * 3,
        num_heads=2,
        want=["int8[B,S,16]"],
    ),
    Case(
        "HyperConnectionLowRankMix",
        *(X, ones(16), ones(16, 3), ones(3, 16), ones(16, 2)),
        num_branches=2,
        want=["float[B,S,8]", "float[B,S,2]", LIKE_X],
    ),
    Case(
        "SparseAttentionIndexer",
        *(X, f32("B", "S", 8), *NORMS_AND_TABLES, None, f32("B", "P", 8)),
        **BY_TOKEN,
        want=["int32[B,S,11]", "float[B,P+S,8]"],
    ),
    Case(
        "SparseAttentionIndexer",
        *(X, f32("B", "S", 8), *NORMS_AND_TABLES, None, f32("B", "M", 8), *NONE * 4, i32(1)),
        **BY_TOKEN,
        want=["int32[B,S,11]", "float[B,M,8]"],
    ),
    *(
        Case(
            "SparseAttentionIndexer",
            *(f32("B", new, 16), None, *NORMS_AND_TABLES, None, f32("B", "P", 8), *NONE * 5, f32(2, "B", old, 16)),
            policy_mode="csa",
            compress_ratio=4,
            index_topk=5,
            want=[f"int32[B,{new},5]", f"float[B,{keys},8]", f"float[2,B,{buffered},16]"],
        )
        for old, new, keys, buffered in [(1, 2, "P", 3), (3, 6, "P+2", 5), (5, 2, "P", 7), (7, 1, "P+1", 4)]
    ),
    Case(
        "PackedSparseAttentionIndexer",
        *(FLAT, f32("N", 8), *NORMS_AND_TABLES, STARTS, i32("B"), *NONE * 4),
        *(f32("B", 32, 8), f32("B", 7, 8), None, i32("B", 2)),
        **BY_TOKEN,
        state_capacity=32,
        state_update_capacity=2,
        outputs="xxxx-xxxx",
        want=[
            *("int32[N,11]", "int32[N]", "float[B,32,8]", "float[B,7,8]"),
            *("int32[B,2]", "float[B,2,8]", "int32[N]", "int32[B]"),
        ],
    ),
    Case(
        "DynamicSparseAttention",
        *(X, X, X, *BUFFER, *NONE * 2, i32("N", 4), i32("N"), i32("B"), i32(1)),
        num_heads=2,
        kv_num_heads=2,
        want=[LIKE_X, *["float[B,2,M,8]"] * 2],
    ),
    Case(
        "DynamicSparseAttention",
        *(f32("B", "S", 32), *NONE * 6, i32("N", 4), i32("N"), i32("B"), np.int32(9)),
        num_heads=2,
        kv_num_heads=1,
        want=[LIKE_X, *["float[B,1,9,8]"] * 2],
    ),
    Case(
        "SparsePagedAttention",
        *(f16("N", 64), *NONE * 2, *PAGES, STARTS, i32("B"), i32("B", 4), None, i32("N", 4), i32("N")),
        num_heads=4,
        kv_num_heads=2,
        want=["float16[N,32]", *["float16[K,256,2,8]"] * 2],
    ),
    Case("AllReduce", X, want=[LIKE_X]),
    Case("NegativeLogLikelihoodLossInternal", X, i64("B", 16), reduction="none", want=["float[B,16]"]),
    Case(
        "SoftmaxCrossEntropyLossInternal",
        f16("B", 5),
        i64("B"),
        output_type=TensorProto.FLOAT,
        want=["float[]", "float[B,5]"],
    ),
    Case(
        "PythonOp",
        X,
        output_tensor_types=[TensorProto.FLOAT, TensorProto.BOOL],
        output_tensor_ranks=[2, 0],
        want=["int64[]", "float[?,?]", "bool[]"],
    ),
]


@pytest.mark.parametrize("case", SPECIFIED, ids=op_of)
def test_dims_are_those_of_the_spec(case, tmp_path):
    graph = onnx.load(case.infer(tmp_path)).graph
    named = {d for given in case.fed.values() for d in given.dims}

    def describe(value):
        dims = (str(d).replace(" ", "") for d in dims_in(graph, value.name))
        dims = ("?" if d.isidentifier() and d not in named else d for d in dims)
        return f"{TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()}[{','.join(dims)}]"

    assert [describe(value) for value in graph.output] == case.want
