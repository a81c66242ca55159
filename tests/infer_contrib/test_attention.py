"""Attention and its caches, against real runs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import InferenceSession, OrtValue

from infer_contrib.cases import (
    BUFFER,
    BYTES,
    IDS,
    NONE,
    SCALE,
    ZERO,
    Case,
    Fed,
    Length,
    X,
    bytes_,
    f32,
    i32,
    i64,
    ones,
    op_of,
)
from oracle.inference import dims_in

STEP = [dict(B=2, S=1, L=5, P=4, T=5, M=8), dict(B=1, S=1, L=2, P=2, T=3, M=6)]
PROMPT_THEN_STEP = [dict(B=2, S=3, P=0, T=3, M=8), dict(B=2, S=1, P=4, T=5, M=6), dict(B=1, S=2, P=3, T=5, M=5)]
SHARED = dict(past_present_share_buffer=1, sizes=STEP)
CACHE = (f32("B", 2, "P", 8),) * 2
KV, BY_HEAD = (f32("B", "L", 16), f32("B", "L", 6)), (f32("B", 2, "L", 8),) * 2


def grouped(*inputs, total=None, more=(), **attributes):
    attributes = dict(outputs="xxx", num_heads=4, kv_num_heads=2, sizes=PROMPT_THEN_STEP) | attributes
    return Case(
        "GroupQueryAttention",
        *inputs,
        i32("B", fill="T-1"),
        Length("T") if total is None else total,
        *more,
        **attributes,
    )


QKV, PACKED = (f32("B", "S", 32), X, X), (f32("B", "S", 64), None, None)
ATTENTION = [
    Case("Attention", X, ones(16, 24), ones(24), num_heads=2, outputs="xx"),
    Case("Attention", X, ones(16, 22), ones(22), IDS, num_heads=2, qkv_hidden_sizes=[8, 8, 6]),
    Case("Attention", X, ones(16, 48), ones(48), None, f32(2, "B", 2, "P", 8), num_heads=2, outputs="xx"),
    Case("QAttention", BYTES, bytes_(16, 24), ones(24), SCALE, SCALE, num_heads=2),
    Case(
        "QAttention",
        BYTES,
        bytes_(16, 48),
        ones(48),
        SCALE,
        SCALE,
        None,
        ZERO,
        ZERO,
        f32(2, "B", 2, "P", 8),
        num_heads=2,
        outputs="xx",
    ),
    Case("MultiHeadAttention", X, *BY_HEAD, num_heads=2, outputs="xxx"),
    grouped(*QKV, *CACHE),
    grouped(*QKV, *BUFFER),
    grouped(*PACKED, *CACHE),
    *(
        grouped(
            *QKV,
            *[Fed(dtype, ("B", 2, "M", bits))] * 2,
            more=[*NONE * 5, ones(1), ones(1)],
            k_quant_type="PER_TENSOR",
            v_quant_type="PER_TENSOR",
            kv_cache_bit_width=bits,
        )
        for dtype, bits in ((np.uint8, 4), (np.int8, 8))
    ),
    grouped(*PACKED, *BUFFER, qk_output=1, outputs="xxxx"),
    grouped(*QKV, *CACHE, total=i32(fill="T"), outputs="x??"),
    grouped(*QKV, None, None, sizes=[dict(B=2, S=3, T=3), dict(B=1, S=5, T=5)]),
    grouped(*QKV, *(f32("B", 2, 4, 8),) * 2, sliding_window_cache=1, local_window_size=4),
    Case("RotaryEmbedding", X, i64("B", "S"), ones(8, 4), ones(8, 4)),
    Case("RotaryEmbedding", f32("B", 2, "S", 8), i64("B", "S"), ones(8, 4), ones(8, 4)),
    Case("MRotaryEmbedding", X, i64(3, "B", "S"), ones(8, 4), ones(8, 4), mrope_section=[2, 1, 1], num_heads=2),
]


@pytest.mark.parametrize("case", ATTENTION, ids=op_of)
def test_dims_hold_in_a_real_run(case, tmp_path):
    case.assert_holds(tmp_path)


# These need what a decoder does: the type of the scores declared, and each shared buffer bound as input and output.
DECODING = [
    Case("MultiHeadAttention", X, *KV, num_heads=2, outputs="xxxx"),
    Case("MultiHeadAttention", X, *BY_HEAD, num_heads=2, outputs="x--x"),
    Case("MultiHeadAttention", X, X, X, *NONE * 3, *CACHE, num_heads=2, outputs="xxxx"),
    Case("MultiHeadAttention", X, X, X, *NONE * 3, *BUFFER, Length("P"), num_heads=2, outputs="xxxx", sizes=STEP),
    Case(
        "MultiHeadAttention",
        X,
        X,
        X,
        *NONE * 3,
        *BUFFER,
        Length("P"),
        i32("B", 1, "M", fill="0"),
        num_heads=2,
        outputs="xxxx",
        sizes=STEP,
    ),
    Case(
        "DecoderMaskedMultiHeadAttention",
        X,
        X,
        X,
        None,
        None,
        *BUFFER,
        Length("P"),
        num_heads=2,
        output_qk=1,
        outputs="xxxx",
        **SHARED,
    ),
    Case("DecoderMaskedMultiHeadAttention", X, *BY_HEAD, num_heads=2, output_qk=1, outputs="x--x", sizes=STEP),
    *(
        Case(
            "SparseAttention",
            *qkv,
            *BUFFER,
            np.int32([[0, 1]]),
            np.int32([[0]]),
            Length("T"),
            i32("B", fill="T"),
            num_heads=4,
            kv_num_heads=2,
            sparse_block_size=16,
            outputs="xxx",
            sizes=[dict(B=2, S=3, T=3, M=16), dict(B=1, S=5, T=5, M=12)],
        )
        for qkv in (QKV, PACKED)
    ),
    grouped(*QKV, *BUFFER),
]


@pytest.mark.parametrize("case", DECODING, ids=op_of)
def test_dims_hold_with_bound_buffers(case, tmp_path):
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    model = onnx.load(case.infer(tmp_path, floats))
    written = {value.name: dims_in(model.graph, value.name) for value in model.graph.output}
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.CopyFrom(floats)
    session = InferenceSession(model.SerializeToString())
    buffers = [name for name, given in case.fed.items() if given in BUFFER]
    shared = dict(zip(("out1", "out2"), buffers, strict=False))
    for sizes in case.sizes:
        binding = session.io_binding()
        values = {name: OrtValue.ortvalue_from_numpy(given.array(sizes)) for name, given in case.fed.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for name in written:
            if name in shared:
                binding.bind_ortvalue_output(name, values[shared[name]])
            else:
                binding.bind_output(name)
        session.run_with_iobinding(binding)
        want = [[eval(str(dim), {}, sizes) for dim in dims] for dims in written.values()]
        assert [value.shape() for value in binding.get_outputs()] == want
