package main

import (
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var normalization = []sdk.Rule{
	sdk.Lower("aten::rms_norm.default", rmsNorm).Since(23).Example("aten::rms_norm(x: f32[B,S,8], [8])"),
	sdk.Lower("aten::_fused_rms_norm.default", rmsNorm).Since(23),
}

func rmsNorm(b *lower.Builder, c lower.Call) []lower.Value {
	if c.Wanted(1) {
		b.Decline("RMSNormalization does not give its statistic")
	}
	n := layer.ReadNorm(b, c)
	x, weight, _ := n.Fused(b)
	y := b.Op("RMSNormalization", x, weight, lower.Attrs{"axis": n.Axis - n.Input.Rank(), "epsilon": n.Epsilon})
	return []lower.Value{b.Cast(y, n.Input.Type()), {}}[:c.Results()]
}
