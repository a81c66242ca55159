package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var attention = []sdk.Rule{
	sdk.Lower("aten::scaled_dot_product_attention.default", dotProductAttention).Since(23),
}

func dotProductAttention(b *lower.Builder, c lower.Call) lower.Value {
	layer.NeedKernel(b, "Attention")
	a := layer.ReadAttention(b, c)
	q, k, v := a.Query, a.Key, a.Value
	scale, constant := a.Scale.Const()
	switch {
	case q.Type() != dtype.Float32 || a.Dropout > 0 || !constant || scale <= 0:
		b.Decline("Attention is used only on float32, with a constant positive scale and no dropout")
	case q.Rank() != 4 || k.Rank() != 4 || v.Rank() != 4 || layer.Empty(q, k, v):
		b.Decline("Attention needs tensors of rank 4 that are not empty")
	case !q.Dim(0).Equal(k.Dim(0)) || !sym.EqualAll(k.Dims()[:2], v.Dims()[:2]) || !a.Grouped && !q.Dim(1).Equal(k.Dim(1)):
		b.Decline("Attention does not broadcast batches or heads")
	}
	if a.Mask.IsNone() {
		return b.Op("Attention", q, k, v, lower.Attrs{"scale": scale, "is_causal": a.Causal})
	}
	// Attention would pad a mask's last axis where PyTorch broadcasts it.
	bias := a.Bias(b, q.Type())
	dims := slices.Concat(bias.Dims()[:max(bias.Rank()-2, 0)], []sym.Expr{q.Dim(2), k.Dim(2)})
	return a.ZeroMasked(b, b.Op("Attention", q, k, v, b.Expand(bias, dims...), lower.Attrs{"scale": scale, "is_causal": false}), bias)
}
