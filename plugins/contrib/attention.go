package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/attend"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

var attention = []sdk.Rule{
	sdk.Fuse("group_query_attention", attend.Pattern, fuseGroupQuery).If(fuse).Example(attend.Example),
	sdk.Fuse("multi_head_attention", attend.Pattern, fuseMultiHead).If(fuse).
		Example("MatMul(Softmax(MatMul(f32[B,2,S,8], f32[B,2,8,T]), axis=3), f32[B,2,T,8])"),
}

// readFusable reads an attention, and declines one that ONNX Runtime's own operators do not take or do not speed up.
func readFusable(b *lower.Builder, m lower.Match) *attend.Attention {
	a := attend.Read(b, m)
	a.NeedScale(b)
	if a.Type != dtype.Float32 && a.Type != dtype.Float16 {
		b.Decline("the fused attention operators take only float32 and float16")
	}
	if a.Type == dtype.Float32 && a.Sinks.IsNone() && b.Has("Attention") && schema.HasKernel("", "Attention", b.Opset()) {
		b.Decline("the standard Attention is faster")
	}
	return a
}

func fuseMultiHead(b *lower.Builder, m lower.Match) lower.Value {
	a := readFusable(b, m)
	if !a.Heads.Equal(a.KeyHeads) || a.Softcap != 0 || !a.Sinks.IsNone() {
		b.Decline("MultiHeadAttention has no shared heads, soft cap or sinks")
	}
	inHeads := !a.Cached() && !a.Key.ByToken() && !a.Value.ByToken() // as the cache of a cross-attention is
	if (inHeads || a.Cached()) && !a.Query.Width().Equal(a.Value.Width()) {
		b.Decline("MultiHeadAttention takes keys and values that are in heads only if they are equally wide")
	}
	heads, _ := a.Counts()
	attrs := lower.Attrs{"num_heads": heads, "scale": a.Scale}
	var kept, bias lower.Value
	switch mask := a.Mask; {
	case mask.Unpadded() && !mask.Causal:
	case mask.Unpadded() && mask.Window == 0 && a.Keys.Equal(a.Queries):
		attrs["unidirectional"], attrs["mask_filter_value"] = true, -math.MaxFloat32
	case mask.OnlyPadded():
		kept, attrs["mask_filter_value"] = b.Cast(a.Kept(b), dtype.Int32), a.PaddingFill()
	default:
		bias = a.Bias(b)
	}
	var key, value lower.Value
	if inHeads {
		key, value = a.Key.InHeads(b), a.Value.InHeads(b)
	} else {
		key, value = turned(b, a.Key, a.KeyHeads), a.Value.Joined(b)
	}
	query := turned(b, a.Query, a.Heads)
	return a.Finish(b, b.OpN(a.Outputs(), "com.microsoft::MultiHeadAttention", query, key, value, nil, kept, bias, a.Key.Past, a.Value.Past, attrs), false)
}

// turned returns an operand with its heads joined, after its rotary embedding.
func turned(b *lower.Builder, o attend.Operand, heads sym.Expr) lower.Value {
	x, r := o.Joined(b), o.Rotary
	if r == nil {
		return x
	}
	cos, sin := r.Tables(b, false)
	ids, rows := b.Ints(0), o.Tokens() // one id is that of the first position
	if r.PerEntry() {
		ids = rowOfEach(b, x.Dim(0), o.Tokens())
	}
	return b.Declare(b.Op("com.microsoft::RotaryEmbedding", x, ids, asRows(b, cos, rows), asRows(b, sin, rows), r.Attrs(heads)), x.Type(), x.Dims()...)
}

// asRows returns a table [batch, tokens, pairs] as a matrix, with at least so many rows, as the kernels insist.
func asRows(b *lower.Builder, table lower.Value, least sym.Expr) lower.Value {
	rows, pairs := table.Dim(0).Mul(table.Dim(1)), table.Dim(2)
	matrix, missing := b.Reshape(table, rows, pairs), sym.Max(least.Sub(rows), sym.Int(0))
	if missing.Is(0) {
		return matrix
	}
	return b.Concat(0, matrix, b.Full(table.Type(), 0, missing, pairs))
}

// rowOfEach returns the position ids for asRows.
func rowOfEach(b *lower.Builder, batch, tokens sym.Expr) lower.Value {
	return b.Reshape(b.Iota(batch.Mul(tokens)), batch, tokens)
}
