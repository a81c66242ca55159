package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var resizing = layer.ResizeRules(10, resize)

// resize declines wherever Resize would differ from PyTorch. The older rule then gathers the samples.
func resize(b *lower.Builder, r layer.Resize) lower.Value {
	if !b.Supports("Resize", r.Input.Type()) || layer.Empty(r.Input) {
		b.Decline("Resize takes neither %s nor empty tensors", r.Input.Type())
	}
	if b.Opset() == 10 {
		factors, ok := r.Repeats()
		if !ok {
			b.Decline("Resize places its samples as PyTorch does only from opset 11")
		}
		return b.Op("Resize", r.Input, b.Floats(dtype.Float32, factors...), lower.Attrs{"mode": "nearest"})
	}
	attrs := resizeMode(b, r)
	var roi, scales, sizes lower.Value
	if b.Opset() < 13 {
		roi, scales = b.Floats(dtype.Float32), b.Floats(dtype.Float32) // not yet optional
	}
	factors, constant := r.Factors()
	fractional := slices.ContainsFunc(factors, func(f float64) bool { return f != math.Floor(f) })
	mayRound := func(a layer.ResizeAxis) bool { return a.MayRoundTo(1) || r.Filter == layer.Nearest && a.MayRoundTo(2) }
	switch {
	case slices.ContainsFunc(r.Axes, mayRound):
		b.Decline("the scale factor may give a whole multiple of the size, which Resize treats differently")
	case constant && (!r.AlignCorners || !fractional): // runtimes disagree on where the corner of a fractional size is
		scales = b.Floats(dtype.Float32, factors...)
	case slices.ContainsFunc(r.Axes, func(a layer.ResizeAxis) bool { return a.Scale != 0 }):
		b.Decline("Resize rounds the size for this scale factor differently")
	default:
		dims := r.Dims()
		if _, fixed := sym.Consts(dims[:2]); !fixed && b.Opset() >= 18 {
			attrs["axes"], dims = lower.Axes(2, len(dims)), dims[2:]
		}
		sizes = b.Sizes(dims...)
	}
	return b.Declare(b.Op("Resize", r.Input, roi, scales, sizes, attrs), r.Input.Type(), r.Dims()...)
}

func resizeMode(b *lower.Builder, r layer.Resize) lower.Attrs {
	attrs := lower.Attrs{"coordinate_transformation_mode": "half_pixel"}
	if r.AlignCorners {
		attrs["coordinate_transformation_mode"] = "align_corners"
	}
	switch {
	case r.Filter == layer.Linear:
		attrs["mode"] = "linear"
	case r.Filter == layer.Cubic:
		attrs["mode"], attrs["cubic_coeff_a"] = "cubic", -0.75
	case r.Filter >= layer.SmoothLinear:
		b.Decline("Resize does not antialias as PyTorch does")
	case !r.NearestAgrees():
		b.Decline("Resize may round a position to another element than PyTorch does")
	case r.Filter == layer.Nearest:
		attrs["mode"], attrs["nearest_mode"], attrs["coordinate_transformation_mode"] = "nearest", "floor", "asymmetric"
	default:
		attrs["mode"], attrs["nearest_mode"] = "nearest", "round_prefer_ceil"
	}
	return attrs
}
