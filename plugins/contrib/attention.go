package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var attention = []sdk.Rule{
	sdk.Lower("aten::scaled_dot_product_attention.default", dotProductAttention).If(fuse),
	sdk.Lower("aten::_scaled_dot_product_flash_attention_for_cpu.default", dotProductAttention).If(fuse),
}

func dotProductAttention(b *lower.Builder, c lower.Call) []lower.Value {
	if c.Wanted(1) {
		b.Decline("the fused attention operators do not give the sums of their softmax")
	}
	a := layer.ReadAttention(b, c)
	q, k, v, scale := a.Query, a.Key, a.Value, a.FusedScale(b)
	counts, constant := sym.Consts([]sym.Expr{q.Dim(1), k.Dim(1)})
	if !constant {
		b.Decline("fused attention needs a constant number of heads")
	}
	attrs := lower.Attrs{"num_heads": counts[0], "scale": scale}

	// The kernels align a causal mask with the last key, and PyTorch with the first.
	onlyCausal := a.Causal && a.Mask.IsNone() && q.Dim(2).Equal(k.Dim(2))
	var mixed, bias lower.Value
	switch {
	case onlyCausal && suitsGroupQuery(b, a):
		attrs["kv_num_heads"] = counts[1]
		mixed = groupQuery(b, a, attrs)
	case onlyCausal:
		attrs["unidirectional"], attrs["mask_filter_value"] = true, -math.MaxFloat32
		mixed = multiHead(b, a, bias, attrs)
	default:
		bias = a.Bias(b, q.Type())
		mixed = multiHead(b, a, bias, attrs)
	}
	byHead := b.Transpose(b.Reshape(mixed, q.Dim(0), q.Dim(2), q.Dim(1), v.Dim(3)), 0, 2, 1, 3)
	return []lower.Value{a.ZeroMasked(b, byHead, bias), {}}[:c.Results()]
}

// joinHeads turns [batch, heads, length, size] into [batch, length, heads*size].
func joinHeads(b *lower.Builder, x lower.Value) lower.Value {
	return b.Reshape(b.Transpose(x, 0, 2, 1, 3), x.Dim(0), x.Dim(2), x.Dim(1).Mul(x.Dim(3)))
}

// suitsGroupQuery reports whether a causal attention has shared heads of a size that the kernel takes.
func suitsGroupQuery(b *lower.Builder, a layer.Attention) bool {
	const sizeStep, dynamicPadding = 8, 11
	q := a.Query
	filled := q.Dim(0).Mul(q.Dim(2)).Greater(sym.Int(0)) == sym.Yes
	return !q.Dim(1).Equal(a.Key.Dim(1)) && q.Dim(3).Equal(a.Value.Dim(3)) && q.Dim(3).ModInt(sizeStep).Is(0) &&
		(filled || b.Opset() >= dynamicPadding)
}

// groupQuery runs GroupQueryAttention as on a prompt, without a cache. The kernel refuses a length of 0 and
// crashes on an empty batch, so either is padded to 1 if it can occur.
func groupQuery(b *lower.Builder, a layer.Attention, attrs lower.Attrs) lower.Value {
	batch, length := a.Query.Dim(0), a.Query.Dim(2)
	paddedBatch, paddedLength := sym.Max(batch, sym.Int(1)), sym.Max(length, sym.Int(1))
	filled := paddedBatch.Equal(batch) && paddedLength.Equal(length)
	operand := func(x lower.Value) lower.Value {
		if x = joinHeads(b, x); filled {
			return x
		}
		return b.Pad(x, "constant", sym.Ints(0, 0, 0), []sym.Expr{paddedBatch.Sub(batch), paddedLength.Sub(length), sym.Int(0)}, 0)
	}
	mixed := b.Op("com.microsoft::GroupQueryAttention", operand(a.Query), operand(a.Key), operand(a.Value), nil, nil,
		b.Full(dtype.Int32, paddedLength.AddInt(-1), paddedBatch), b.Const(dtype.Int32, paddedLength), attrs)
	if filled {
		return mixed
	}
	return b.Slice(mixed, []int{0, 1}, lower.Span{End: batch}, lower.Span{End: length})
}

func multiHead(b *lower.Builder, a layer.Attention, bias lower.Value, attrs lower.Attrs) lower.Value {
	q := a.Query
	if !bias.IsNone() {
		// The kernel broadcasts only the batch and the heads, and needs all four dims.
		dims := slices.Concat(sym.Ones(4-bias.Rank()), bias.Dims())
		bias = b.Expand(bias, dims[0], dims[1], q.Dim(2), a.Key.Dim(2))
	}
	perQuery := func(x lower.Value) lower.Value {
		return joinHeads(b, b.Expand(a.ShareHeads(b, x), x.Dim(0), q.Dim(1), x.Dim(2), x.Dim(3)))
	}
	return b.Op("com.microsoft::MultiHeadAttention", joinHeads(b, q), perQuery(a.Key), perQuery(a.Value), nil, nil, bias, attrs)
}
