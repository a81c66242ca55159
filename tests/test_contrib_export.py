"""`--contrib`: ONNX Runtime's fused operators where they are equivalent, and standard ONNX everywhere else."""

from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from oracle.assertions import assert_exports

attend = F.scaled_dot_product_attention
FREE = Dim.DYNAMIC


def fused(subject, inputs, *, opsets=(9, 18), flags=("--contrib",), **options):
    """Checks the export against PyTorch, and counts its com.microsoft nodes, which must be the same at each opset."""
    models = assert_exports(subject, inputs, opsets=opsets, flags=flags, **options).values()
    counts = [Counter(node.op_type for node in model.graph.node if node.domain) for model in models]
    assert all(each == counts[0] for each in counts)
    return counts[0]


def heads(batch, count, length, size=8):
    return torch.randn(batch, count, length, size)


def test_self_attention():
    def forms(q, k, v):
        few, one, odd = (k[:, :2], v[:, :2]), (k[:, :1], v[:, :1]), (k[:, :2, :, :3], v[:, :2, :, :3])
        return (
            attend(q, k, v),
            attend(q, k, v[..., :5], is_causal=True, scale=0.3),
            attend(q, *few, enable_gqa=True, scale=0.2),
            attend(q, *one, enable_gqa=True, scale=0.2),
            attend(q[..., :3], *odd, enable_gqa=True, is_causal=True),
            attend(q, *few, enable_gqa=True, is_causal=True, scale=0.3),
            attend(q, *one, enable_gqa=True, is_causal=True),
        )

    first, *others = ([heads(batch, 4, length) for _ in "qkv"] for batch, length in [(2, 5), (1, 1), (3, 1), (1, 9)])
    counts = fused(
        forms, first, dynamic_shapes=[{0: Dim("batch"), 2: Dim("length")}] * 3, other_inputs=others, opsets=(11, 18)
    )
    assert counts == {"MultiHeadAttention": 1, "GroupQueryAttention": 4}


def test_masks_and_unequal_lengths():
    def forms(q, k, v, keep, added):
        return (
            attend(q, k, v, is_causal=True),
            attend(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True),
            attend(q + 1, k, v, keep),
            attend(q + 2, k, v, keep[:, :, :1]),
            attend(q + 3, k, v, keep[0, 0, :, :1]),
            attend(q + 4, k, v, added),
        )

    def inputs(batch, queries, keys):
        keep, added = torch.rand(batch, 1, queries, keys) > 0.4, torch.randn(4, queries, keys)
        keep[0, 0, 0], added[1, 0], added[2, 0] = False, -torch.inf, torch.finfo().min
        return heads(batch, 4, queries), heads(batch, 4, keys), heads(batch, 4, keys), keep, added

    dynamic = [*[{0: FREE, 2: FREE}] * 3, {0: FREE, 2: FREE, 3: FREE}, {1: FREE, 2: FREE}]
    others = [inputs(1, 1, 6), inputs(3, 7, 2)]
    counts = fused(forms, inputs(2, 3, 5), dynamic_shapes=dynamic, other_inputs=others, opsets=(11, 18))
    assert counts == {"MultiHeadAttention": 5}


def test_a_huge_score_does_not_pass_the_causal_mask():
    def forms(q, k, v):
        return attend(q, k, v, is_causal=True), attend(q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True)

    k = torch.arange(4.0).reshape(4, 1).expand(1, 2, 4, 8) * 1e5
    assert fused(forms, (torch.ones(1, 2, 4, 8), k.clone(), heads(1, 2, 4))).total() == 2


def block(x, weight):
    q = F.rms_norm(x + x.sin(), [32], weight).unflatten(2, (4, 8)).transpose(1, 2)
    grouped = attend(q, q[:, :2], q[:, 2:], is_causal=True, enable_gqa=True)
    return F.gelu(attend(q, q, q)), F.gelu(grouped, approximate="tanh")


ALL = dict.fromkeys(
    ["SkipSimplifiedLayerNormalization", "GroupQueryAttention", "MultiHeadAttention", "Gelu", "FastGelu"], 1
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_block_is_fused(dtype):
    assert fused(block, (torch.randn(2, 3, 32, dtype=dtype), torch.rand(32, dtype=dtype)), opsets=(9, 18)) == ALL


def test_empty_inputs_at_run_time():
    first, *others = ((torch.randn(*dims, 32), torch.rand(32)) for dims in [(2, 3), (0, 3), (2, 0)])
    assert fused(block, first, dynamic_shapes=[{0: FREE, 1: FREE}, None], other_inputs=others, opsets=(18,)) == ALL


def test_opset_9_does_not_fuse_what_it_cannot_pad():
    def causal(q, k):
        return attend(q, k, k, is_causal=True, enable_gqa=True)

    first, other = ((heads(batch, 4, 3), heads(batch, 2, 3)) for batch in (2, 0))
    assert not fused(causal, first, dynamic_shapes=[{0: Dim("batch")}] * 2, other_inputs=[other], opsets=(9,))


def test_the_default_is_standard_onnx():
    for model in assert_exports(block, (torch.randn(2, 3, 32), torch.rand(32)), opsets=(11, 23)).values():
        assert {node.domain for node in model.graph.node} == {entry.domain for entry in model.opset_import} == {""}


def test_what_is_not_equivalent_stays_standard():
    def forms(q):
        wide = q.double()
        return (
            attend(wide, wide, wide),
            attend(q[0, 0], q[0, 0], q[0, 0]),
            attend(q, q[:1], q[:1]),
            attend(q, q, q, scale=0.0),
            F.rms_norm(wide, [8]),
            F.gelu(wide, approximate="tanh"),
            F.gelu(q.sum(), approximate="tanh"),
        )

    assert not fused(forms, (heads(2, 2, 3),), opsets=(18,))
