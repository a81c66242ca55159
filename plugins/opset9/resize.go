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
		if a.In.Equal(a.Out) && a.Scale == 0 {
			continue
		}
		positions, weights := axisSampler{b, r, a, t}.taps()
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
	layer.Resize
	layer.ResizeAxis
	t dtype.Type
}

// step returns how far apart the samples are in the input, and an integer that is no less.
func (s axisSampler) step() (lower.Value, sym.Expr) {
	b, in, out := s.b, s.In, s.Out
	if s.Scale != 0 {
		return s.scaledStep(), sym.Int(int64(math.Ceil(1 / s.Scale)))
	}
	if s.AlignCorners {
		// A single sample lies at the start.
		in, out = in.AddInt(-1).Mul(sym.Min(out.AddInt(-1), sym.Int(1))), sym.Max(out.AddInt(-1), sym.Int(1))
	}
	return b.Div(b.Const(s.t, in), b.Const(s.t, out)), in.CeilDiv(out)
}

// scaledStep is the step for a given scale. Where the size comes out as a whole multiple, some of PyTorch's CPU kernels go by that.
func (s axisSampler) scaledStep() lower.Value {
	const smallImage = 128 // up to this height plus width, a kernel of its own finds the nearest elements
	b, step, factor := s.b, s.b.Const(s.t, 1/s.Scale), int64(s.Scale)
	if !s.MayRoundTo(factor) {
		return step
	}
	whole := b.Equal(s.Out, s.In.MulInt(factor))
	switch {
	case s.Filter == layer.Nearest && len(s.Axes) == 2 && factor <= 2:
		whole = b.And(whole, b.LessEq(s.Axes[0].Out.Add(s.Axes[1].Out), smallImage))
	case factor != 1 || s.Filter <= layer.NearestExact || s.Filter == layer.Cubic:
		return step
	}
	return b.Where(whole, 1/float64(factor), step)
}

// taps returns the positions that each sample reads, not yet clamped, and their weights: both [out, taps].
// The nearest filters have one position for each sample, and no weights.
func (s axisSampler) taps() (positions, weights lower.Value) {
	b := s.b
	step, widest := s.step()
	i := b.Cast(b.Iota(s.Out), s.t)
	switch s.Filter {
	case layer.Nearest:
		return b.Mul(i, step), weights
	case layer.NearestExact:
		return b.Mul(b.Add(i, 0.5), step), weights
	case layer.Area:
		return s.areaTaps(widest)
	}
	i = b.Unsqueeze(i, 1)
	if s.Filter >= layer.SmoothLinear {
		return s.smoothTaps(b.Mul(b.Add(i, 0.5), step), step, widest)
	}
	at := b.Mul(i, step)
	if !s.AlignCorners {
		at = b.Sub(b.Mul(b.Add(i, 0.5), step), 0.5)
	}
	if s.Filter == layer.Linear {
		at = b.Max(at, 0)
		positions = b.Add(b.Op("Floor", at), b.Floats(s.t, 0, 1))
		return positions, b.Sub(1, b.Op("Abs", b.Sub(positions, at)))
	}
	positions = b.Add(b.Op("Floor", at), b.Floats(s.t, -1, 0, 1, 2))
	return positions, cubicWeight(b, b.Op("Abs", b.Sub(positions, at)), -0.75)
}

// smoothTaps stretches the filter over the step, leaves out what is outside the input, and makes the weights add up to 1.
func (s axisSampler) smoothTaps(centers, step lower.Value, widest sym.Expr) (positions, weights lower.Value) {
	b, radius := s.b, int64(s.Filter-layer.SmoothLinear)+1
	stretch := b.Max(step, 1)
	first := b.Max(b.Op("Floor", b.Add(b.Sub(centers, b.Mul(stretch, radius)), 0.5)), 0)
	positions = b.Add(first, b.Cast(b.Iota(sym.Max(widest, sym.Int(1)).MulInt(2*radius).AddInt(1)), s.t))
	distance := b.Op("Abs", b.Div(b.Add(b.Sub(positions, centers), 0.5), stretch))
	switch s.Filter {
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
func (s axisSampler) areaTaps(widest sym.Expr) (positions, weights lower.Value) {
	const t, sliver = dtype.Float64, 1e-3
	b, a := s.b, s.ResizeAxis
	copied := b.And(b.Equal(s.Axes[0].In, s.Axes[0].Out), b.Equal(s.Axes[1].In, s.Axes[1].Out))
	factor := func(a layer.ResizeAxis) lower.Value {
		if a.Scale != 0 {
			return b.Where(copied, 1, b.Const(t, a.Scale))
		}
		return b.Div(b.Const(t, a.Out), a.In)
	}
	i, step := b.Unsqueeze(b.Cast(b.Iota(a.Out), t), 1), b.Div(1, factor(a))
	start, tap := b.Mul(i, step), b.Cast(b.Iota(widest.AddInt(1)), t)
	first, end := b.Cast(b.Cast(start, dtype.Int64), t), b.Min(b.Add(start, step), a.In)
	positions = b.Add(first, tap)
	covered := b.Sub(b.Min(b.Add(positions, 1), end), b.Max(positions, start))
	shares := b.Where(b.Greater(covered, sliver), b.Div(covered, b.Sub(end, start)), 0)
	second := b.Max(b.Sub(b.Add(i, 1), b.Mul(b.Add(first, 1), factor(a))), 0)
	second = b.Sub(second, b.Cast(b.Cast(second, dtype.Int64), t))
	pair := b.Max(b.Sub(1, b.Op("Abs", b.Sub(tap, second))), 0)
	return positions, b.Cast(b.Where(b.Greater(b.Max(factor(s.Axes[0]), factor(s.Axes[1])), 1), pair, shares), s.t)
}

// cubicWeight is the cubic convolution kernel with slope a at 1, for distances from 0 to 2.
func cubicWeight(b *lower.Builder, d lower.Value, a float64) lower.Value {
	near := b.Add(b.Mul(b.Sub(b.Mul(d, a+2), a+3), b.Mul(d, d)), 1)
	rest := b.Sub(d, 2)
	return b.Where(b.Less(d, 1), near, b.Mul(b.Mul(b.Sub(d, 1), a), b.Mul(rest, rest)))
}
