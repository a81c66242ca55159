package main

import (
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk/lower"
)

var sampling = layer.GridSampleRules(16, gridSample)

func gridSample(b *lower.Builder, g layer.GridSample) lower.Value {
	mode := map[layer.Filter]string{layer.Nearest: "nearest", layer.Linear: "linear", layer.Cubic: "cubic"}[g.Filter]
	if g.Input.Rank() > 4 && (b.Opset() < 20 || g.Filter == layer.Cubic) {
		b.Decline("GridSample takes volumes only from opset 20, and not with a cubic filter")
	}
	if t := g.Grid.Type(); t != lower.ComputeType(t) {
		b.Decline("GridSample does not round its positions to %s, as PyTorch does", t)
	}
	if b.Opset() < 20 && g.Filter != layer.Nearest {
		mode = "bi" + mode
	}
	return b.Op("GridSample", g.Input, g.Grid, lower.Attrs{"mode": mode, "padding_mode": g.Padding, "align_corners": g.AlignCorners})
}
