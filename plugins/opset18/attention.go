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
	q, k, v, scale := a.Query, a.Key, a.Value, a.FusedScale(b)
	if q.Type() != dtype.Float32 {
		b.Decline("Attention is used only on float32")
	}
	if a.Mask.IsNone() {
		return b.Op("Attention", q, k, v, lower.Attrs{"scale": scale, "is_causal": a.Causal})
	}
	// Attention would pad a mask's last axis where PyTorch broadcasts it.
	bias := a.Bias(b, q.Type())
	dims := slices.Concat(bias.Dims()[:max(bias.Rank()-2, 0)], []sym.Expr{q.Dim(2), k.Dim(2)})
	return a.ZeroMasked(b, b.Op("Attention", q, k, v, b.Expand(bias, dims...), lower.Attrs{"scale": scale, "is_causal": false}), bias)
}
