package main

import (
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var normalization = []sdk.Rule{
	sdk.Lower("aten::layer_norm.default", layerNorm).Since(17).Example("aten::layer_norm(x: f32[B,S,8], [8])"),
	sdk.Lower("aten::native_layer_norm.default", layerNorm).Since(17),
}

func layerNorm(b *lower.Builder, c lower.Call) []lower.Value {
	n := layer.ReadNorm(b, c)
	x, weight, bias := n.Fused(b)
	outputs := 1
	if c.Wanted(1) || c.Wanted(2) {
		outputs = 3
	}
	// Counted from the end, since some parsers take only -1.
	attrs := lower.Attrs{"axis": n.Axis - n.Input.Rank(), "epsilon": n.Epsilon}
	results := make([]lower.Value, c.Results())
	for i, v := range b.OpN(outputs, "LayerNormalization", x, weight, bias, attrs) {
		results[i] = b.Cast(v, x.Type())
	}
	results[0] = b.Cast(results[0], n.Input.Type())
	return results
}
