package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var resizing = layer.ResizeRules(9, resizeByGathering)

// resizeByGathering resamples one axis at a time, with positions and weights worked out as PyTorch does.
func resizeByGathering(b *lower.Builder, r layer.Resize) lower.Value {
	x := r.Input
	if factors, ok := r.Repeats(); ok && b.Opset() == 9 && x.Type() == dtype.Float32 {
		return b.Op("Upsample", x, b.Floats(dtype.Float32, factors...), lower.Attrs{"mode": "nearest"})
	}
	t := dtype.Float32
	if r.Filter > layer.NearestExact {
		t = lower.ComputeType(x.Type())
		x = b.Cast(x, t)
	}
	for i := len(r.Axes) - 1; i >= 0; i-- {
		a := r.Axes[i]
		if a.In.Equal(a.Out) && (r.Filter != layer.Cubic || a.Scale == 0) {
			continue
		}
		var positions, weights lower.Value
		if r.Filter == layer.Area {
			positions, weights = areaTaps(b, r, a)
			weights = b.Cast(weights, t)
		} else {
			positions, weights = axisSampler{b, a, r.Filter, r.AlignCorners, t}.taps()
		}
		x = b.Gather(x, 2+i, b.Cast(b.Min(b.Max(positions, 0), a.In.AddInt(-1)), dtype.Int64))
		if !weights.IsNone() {
			x = b.Reduce("ReduceSum", b.Mul(x, b.Unsqueeze(weights, lower.Axes(2, len(r.Axes)+1-i)...)), []int{3 + i}, false)
		}
	}
	return b.Declare(b.Cast(x, r.Input.Type()), r.Input.Type(), r.Dims()...)
}

// axisSampler places the samples of one axis, in the floating-point type t.
type axisSampler struct {
	b *lower.Builder
	layer.ResizeAxis
	filter       layer.Filter
	alignCorners bool
	t            dtype.Type
}

// step returns how far apart the samples are in the input, and an integer that is no less.
func (s axisSampler) step() (lower.Value, sym.Expr) {
	b, in, out := s.b, s.In, s.Out
	if s.Scale != 0 {
		step := b.Const(s.t, 1/s.Scale)
		if s.MayKeepSize() && s.filter != layer.Cubic {
			step = b.Where(b.Less(in, out), step, 1)
		}
		return step, sym.Int(int64(math.Ceil(1 / s.Scale)))
	}
	if s.alignCorners {
		// A single sample lies at the start.
		in, out = in.AddInt(-1).Mul(sym.Min(out.AddInt(-1), sym.Int(1))), sym.Max(out.AddInt(-1), sym.Int(1))
	}
	return b.Div(b.Const(s.t, in), b.Const(s.t, out)), in.CeilDiv(out)
}

// taps returns the positions that each sample reads, not yet clamped, and their weights: both [out, taps].
// The nearest filters have one position for each sample, and no weights.
func (s axisSampler) taps() (positions, weights lower.Value) {
	b := s.b
	step, widest := s.step()
	i := b.Cast(b.Iota(s.Out), s.t)
	switch s.filter {
	case layer.Nearest:
		return b.Mul(i, step), weights
	case layer.NearestExact:
		return b.Mul(b.Add(i, 0.5), step), weights
	}
	i = b.Unsqueeze(i, 1)
	if s.filter >= layer.SmoothLinear {
		return s.smoothTaps(b.Mul(b.Add(i, 0.5), step), step, widest)
	}
	at := b.Mul(i, step)
	if !s.alignCorners {
		at = b.Sub(b.Mul(b.Add(i, 0.5), step), 0.5)
	}
	if s.filter == layer.Linear {
		at = b.Max(at, 0)
		positions = b.Add(b.Op("Floor", at), b.Floats(s.t, 0, 1))
		return positions, b.Sub(1, b.Op("Abs", b.Sub(positions, at)))
	}
	positions = b.Add(b.Op("Floor", at), b.Floats(s.t, -1, 0, 1, 2))
	return positions, cubicWeight(b, b.Op("Abs", b.Sub(positions, at)), -0.75)
}

// smoothTaps stretches the filter over the step, leaves out what is outside the input, and makes the weights add up to 1.
func (s axisSampler) smoothTaps(centers, step lower.Value, widest sym.Expr) (positions, weights lower.Value) {
	b, radius := s.b, int64(s.filter-layer.SmoothLinear)+1
	stretch := b.Max(step, 1)
	first := b.Max(b.Op("Floor", b.Add(b.Sub(centers, b.Mul(stretch, radius)), 0.5)), 0)
	positions = b.Add(first, b.Cast(b.Iota(sym.Max(widest, sym.Int(1)).MulInt(2*radius).AddInt(1)), s.t))
	distance := b.Op("Abs", b.Div(b.Add(b.Sub(positions, centers), 0.5), stretch))
	switch s.filter {
	case layer.SmoothLinear:
		weights = b.Sub(1, distance)
	case layer.SmoothCubic:
		weights = cubicWeight(b, distance, -0.5)
	default:
		weights = b.Mul(b.Call("aten::sinc", distance), b.Call("aten::sinc", b.Div(distance, radius)))
	}
	weights = b.Where(b.And(b.Less(distance, radius), b.Less(positions, s.In)), weights, 0)
	return positions, b.Div(weights, b.Reduce("ReduceSum", weights, []int{1}, true))
}

// areaTaps weighs each element by how much of a sample's cell it covers. If any axis grows, a cell reads only its first two.
func areaTaps(b *lower.Builder, r layer.Resize, a layer.ResizeAxis) (positions, weights lower.Value) {
	const t, sliver = dtype.Float64, 1e-3
	factor := func(a layer.ResizeAxis) lower.Value {
		if a.Scale != 0 {
			return b.Const(t, a.Scale)
		}
		return b.Div(b.Const(t, a.Out), a.In)
	}
	_, widest := axisSampler{b: b, ResizeAxis: a, t: t}.step()
	i, step := b.Unsqueeze(b.Cast(b.Iota(a.Out), t), 1), b.Div(1, factor(a))
	start, tap := b.Mul(i, step), b.Cast(b.Iota(widest.AddInt(1)), t)
	first, end := b.Cast(b.Cast(start, dtype.Int64), t), b.Min(b.Add(start, step), a.In)
	positions = b.Add(first, tap)
	covered := b.Sub(b.Min(b.Add(positions, 1), end), b.Max(positions, start))
	shares := b.Where(b.Greater(covered, sliver), b.Div(covered, b.Sub(end, start)), 0)
	second := b.Max(b.Sub(b.Add(i, 1), b.Mul(b.Add(first, 1), factor(a))), 0)
	second = b.Sub(second, b.Cast(b.Cast(second, dtype.Int64), t))
	pair := b.Max(b.Sub(1, b.Op("Abs", b.Sub(tap, second))), 0)
	return positions, b.Where(b.Greater(b.Max(factor(r.Axes[0]), factor(r.Axes[1])), 1), pair, shares)
}

// cubicWeight is the cubic convolution kernel with slope a at 1, for distances from 0 to 2.
func cubicWeight(b *lower.Builder, d lower.Value, a float64) lower.Value {
	near := b.Add(b.Mul(b.Sub(b.Mul(d, a+2), a+3), b.Mul(d, d)), 1)
	rest := b.Sub(d, 2)
	return b.Where(b.Less(d, 1), near, b.Mul(b.Mul(b.Sub(d, 1), a), b.Mul(rest, rest)))
}
