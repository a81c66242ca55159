"""ONNX Runtime's fused operators become standard ONNX with the results of its own kernels."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from oracle import binary
from oracle.compare import Tolerance, compare
from oracle.conversion import nodes_of
from oracle.runtime import Session, validate

B, S, P, HEADS, SIZE = 2, 5, 3, 4, 16
WIDTH = HEADS * SIZE
rng = np.random.default_rng(0)


def x(*dims):
    return rng.standard_normal(dims).astype(np.float32)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def packed(*dims):
    return rng.integers(0, 256, dims).astype(np.uint8)


def case(op, inputs, outputs="y", **attributes):
    """`outputs` has a letter for each output, and a dash for one that is left out."""
    return pytest.param(op, inputs, outputs, attributes, id=f"{op}-{'-'.join(attributes)}")


def grouped(tokens, past, lengths, *more, split=True, **attributes):
    qkv = [x(B, tokens, WIDTH), x(B, tokens, 2 * SIZE), x(B, tokens, 2 * SIZE)]
    qkv = qkv if split else [np.concatenate(qkv, 2), None, None]
    caches = [x(B, 2, past, SIZE), x(B, 2, past, SIZE)]
    inputs = [*qkv, *caches, ints(lengths) - 1, ints(max(lengths)), *more]
    return case("GroupQueryAttention", inputs, "ykv", num_heads=HEADS, kv_num_heads=2, **attributes)


def experts(inner=8, **attributes):
    weights = [x(4, inner, 6), x(4, inner), x(4, 6, 8), x(4, 6)]
    return case("MoE", [x(B, S, 6), x(B * S, 4), *weights], k=2, **attributes)


TOKENS, CACHE, TABLES = x(B, S, WIDTH), x(B, HEADS, P, SIZE), [x(20, SIZE // 2), x(20, SIZE // 2)]
PROJECTION, MASK = [TOKENS, x(WIDTH, 3 * WIDTH) / 8, x(3 * WIDTH)], ints([[1, 1, 1, 1, 1], [0, 1, 1, 0, 0]])
QKV = [TOKENS, x(B, S, WIDTH), x(B, S, WIDTH)]
EMBEDDINGS = [ints(rng.integers(0, 9, (B, S))), MASK, x(9, 8), x(7, 8), x(2, 8), x(8), x(8)]

CASES = [
    case("Gelu", [TOKENS]),
    case("BiasGelu", [TOKENS, x(WIDTH)]),
    case("FastGelu", [TOKENS, x(WIDTH)]),
    case("QuickGelu", [TOKENS], alpha=1.0),
    case("FusedMatMul", [x(2, 3, 4), x(2, 5, 3)], transA=1, transB=1, alpha=0.5),
    case("SimplifiedLayerNormalization", [TOKENS, x(WIDTH)], epsilon=0.1),
    case("SkipLayerNormalization", [TOKENS, x(S, WIDTH), x(WIDTH), x(WIDTH), x(WIDTH)], "y--s", epsilon=0.1),
    case("SkipSimplifiedLayerNormalization", [TOKENS, x(B, S, WIDTH), x(WIDTH), x(WIDTH)], "y--s"),
    case("EmbedLayerNormalization", [*EMBEDDINGS, ints([[1] * 5, [1, 1, 0, 0, 0]])], "yms"),
    case("EmbedLayerNormalization", [*EMBEDDINGS, None, ints([[4, 3, 2, 1, 0]])], "ym", epsilon=0.1),
    case("Attention", [*PROJECTION, ints([5, 2])], num_heads=HEADS),
    case("Attention", [*PROJECTION, MASK, None, x(1, HEADS, S, S)], num_heads=HEADS, mask_filter_value=-3.0),
    case("Attention", [*PROJECTION, None, x(2, B, HEADS, P, SIZE)], "yp", num_heads=HEADS, unidirectional=1),
    case("Attention", PROJECTION, num_heads=HEADS, qkv_hidden_sizes=[32, 32, 128], scale=0.3),
    case("MultiHeadAttention", [*QKV, x(3 * WIDTH), MASK], num_heads=HEADS),
    case("MultiHeadAttention", [TOKENS, CACHE, -CACHE, x(3 * WIDTH)], num_heads=HEADS, scale=0.3),
    case("MultiHeadAttention", [*QKV, None, None, None, CACHE, -CACHE], "ykv", num_heads=HEADS, unidirectional=1),
    grouped(S, 0, [S, S]),
    grouped(1, P, [P + 1, P + 1], softcap=2.0),
    grouped(1, P, [P + 1, 2], *TABLES, do_rotary=1),
    grouped(S, 0, [S, S], *TABLES, split=False, do_rotary=1, rotary_interleaved=1, local_window_size=2),
    grouped(1, P, [P + 1, P + 1], None, None, None, x(B, 1, 1, P + 1), scale=0.3),
    case("RotaryEmbedding", [TOKENS, ints([3], np.int64), *TABLES]),
    case("RotaryEmbedding", [CACHE, ints([[3, 1, 2], [0, 0, 9]], np.int64), *TABLES], interleaved=1),
    case("RotaryEmbedding", [TOKENS, ints([3], np.int64), x(20, 4), x(20, 4)], num_heads=4, rotary_embedding_dim=8),
    case("MatMulNBits", [x(B, 40), packed(6, 3, 8), x(6, 3)], K=40, N=6, block_size=16),
    case("MatMulNBits", [x(B, 48), packed(6, 3, 8), x(6, 3), packed(6, 2), None, x(6)], N=6, K=48, block_size=16),
    case("MatMulNBits", [x(B, 32), packed(6, 2, 16), x(6, 2) / 9, packed(6, 2)], bits=8, K=32, N=6, block_size=16),
    experts(activation_type="relu"),
    experts(activation_type="gelu", normalize_routing_weights=1),
    experts(16, activation_type="swiglu", swiglu_fusion=1, swiglu_limit=1.0, activation_beta=1.0),
]


def model_of(op, inputs, outputs, attributes):
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    node = helper.make_node(op, names, [name.strip("-") for name in outputs], domain=domain, **attributes)
    declared = [
        helper.make_tensor_value_info(name, numpy_helper.from_array(array).data_type, array.shape)
        for name, array in zip(names, inputs, strict=True)
        if name
    ]
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=name) for name in node.output if name])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), CASES)
def test_it_is_expanded(op, inputs, outputs, attributes, saved, daemon, tmp_path):
    source, feeds = saved(model_of(op, inputs, outputs, attributes)), [array for array in inputs if array is not None]
    want = Session(source).run(feeds)
    for opset in (11, 17, 23):
        assert not daemon.post("convert", source, tmp_path / "out.onnx", opset=opset)
        assert {node.domain for node in nodes_of(validate(tmp_path / "out.onnx", opset).graph)} == {""}
        compare(Session(tmp_path / "out.onnx").run(feeds), want, Tolerance(1e-4, 2e-5))


@pytest.mark.parametrize("flags", [[], ["--opset=13", "--target=onnxruntime"]])
def test_it_stays_where_the_target_has_it(flags, saved, tmp_path):
    binary.run("convert", saved(model_of("Gelu", [TOKENS], "y", {})), "-o", tmp_path / "out.onnx", *flags)
    assert [node.domain for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["com.microsoft"]


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attributes"),
    [
        case("Attention", [*PROJECTION, ints([5, 5, 0, 1])], num_heads=HEADS),
        case("MultiHeadAttention", [*QKV, None, None, None, CACHE, CACHE], num_heads=HEADS),
        grouped(1, P, [P + 1, P + 1], local_window_size=0),
    ],
)
def test_a_form_that_is_not_followed_is_refused(op, inputs, outputs, attributes, saved, daemon, tmp_path):
    model = model_of(op, inputs, outputs, attributes)
    if op == "Attention":  # Its mask may then be of any form.
        model.graph.input[-1].type.tensor_type.shape.dim[0].dim_param = "K"
    error = daemon.post("convert", saved(model), tmp_path / "out.onnx", opset=17)
    assert f"cannot replace com.microsoft::{op}" in error


def test_one_without_an_expansion_is_refused(saved, tmp_path):
    source = saved(model_of("Inverse", [x(3, 3)], "y", {}))
    error = binary.run("convert", source, "-o", tmp_path / "out.onnx", "--opset=13", status=1).stderr
    assert "cannot replace com.microsoft::Inverse" in error
    assert "--target onnxruntime" in error
