package main

import (
	"math"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var progressions = []sdk.Rule{
	sdk.Lower("aten::arange", arange),
	sdk.Lower("prims::iota", primsIota),
	sdk.Lower("aten::_dim_arange", dimArange),
	sdk.Lower("aten::linspace", linspace),
	sdk.Lower("aten::logspace", logspace),
	sdk.Lower("aten::hann_window", cosineWindow(0.5, 0.5, 0)),
	sdk.Lower("aten::hamming_window", cosineWindow(0.54, 0.46, 0)),
	sdk.Lower("aten::blackman_window", cosineWindow(0.42, 0.5, 0.08)),
	sdk.Lower("aten::bartlett_window", bartlettWindow),
}

// maxStoredProgression is the longest floating-point progression that is written as a constant.
const maxStoredProgression = 4096

func arange(b *lower.Builder, c lower.Call) lower.Value {
	c.IgnorePlacement()
	start, end, step := b.Size(sym.Int(0)), c.Tensor("end"), b.Size(sym.Int(1))
	if c.Has("start") {
		start = c.Tensor("start")
	}
	if c.Has("step") {
		step = c.Tensor("step")
	}
	t := c.Type("dtype", dtype.Promote(lower.ResultType(start, end, step), dtype.Int64))

	var count sym.Expr
	first, wholeStart := wholeNumber(b, start)
	limit, wholeEnd := wholeNumber(b, end)
	stride, wholeStep := wholeNumber(b, step)
	if wholeStart && wholeEnd && wholeStep {
		return b.Cast(integerProgression(b, first, stride, limit.Sub(first).CeilDiv(stride)), t)
	}
	from, to, by := b.Const(dtype.Float64, start), b.Const(dtype.Float64, end), b.Const(dtype.Float64, step)
	x, knownFrom := from.Const()
	y, knownTo := to.Const()
	dx, knownBy := by.Const()
	if knownFrom && knownTo && knownBy {
		count = sym.Int(int64(math.Ceil((y - x) / dx)))
	} else {
		count = b.SizeOf(b.Call("aten::ceil", b.Div(b.Sub(to, from), by)))
	}
	if !t.IsFloat() {
		return b.Cast(integerProgression(b, b.SizeOf(b.Const(dtype.Int64, start)), b.SizeOf(b.Const(dtype.Int64, step)), count), t)
	}
	if n, ok := count.Const(); ok && n <= maxStoredProgression && knownFrom && knownBy {
		return tabulated(b, t, int(n), func(i float64) float64 { return x + i*dx })
	}
	return b.Cast(b.Add(from, b.Mul(b.Cast(b.Iota(count), dtype.Float64), by)), t)
}

// wholeNumber returns a number as an integer, if it is one whatever its type.
func wholeNumber(b *lower.Builder, number lower.Value) (sym.Expr, bool) {
	if !number.Type().IsFloat() {
		return b.SizeOf(number), true
	}
	x, known := number.Const()
	return sym.Int(int64(x)), known && x == math.Trunc(x) && math.Abs(x) < 1<<53
}

func integerProgression(b *lower.Builder, start, step, count sym.Expr) lower.Value {
	values := b.Iota(count)
	if !step.Is(1) {
		values = b.Mul(values, step)
	}
	if !start.Is(0) {
		values = b.Add(values, start)
	}
	return values
}

// tabulated returns the constant vector of f at 0, 1, ..., count-1.
func tabulated(b *lower.Builder, t dtype.Type, count int, f func(i float64) float64) lower.Value {
	values := make([]float64, max(count, 0))
	for i := range values {
		values[i] = f(float64(i))
	}
	return b.Cast(b.Floats(dtype.Float64, values...), t)
}

func primsIota(b *lower.Builder, c lower.Call) lower.Value {
	c.IgnorePlacement()
	c.Ignore("requires_grad")
	return b.Cast(integerProgression(b, c.Size("start"), c.Size("step"), c.Size("length")), c.Type("dtype", dtype.Int64))
}

func dimArange(b *lower.Builder, c lower.Call) lower.Value {
	return b.Iota(c.Tensor("like").Dim(c.Int("dim")))
}

func linspace(b *lower.Builder, c lower.Call) lower.Value {
	t := c.Type("dtype", dtype.Float32)
	return evenlySpaced(b, c, t, t)
}

func logspace(b *lower.Builder, c lower.Call) lower.Value {
	t := c.Type("dtype", dtype.Float32)
	ends := t
	if !t.IsFloat() {
		ends = dtype.Float64
	}
	return b.Cast(b.Op("Pow", b.Const(dtype.Float64, c.Tensor("base")), evenlySpaced(b, c, ends, dtype.Float64)), t)
}

// evenlySpaced returns the points from start to end, which are first converted to the type ends.
// Each half counts from its own end, so that both ends are exact.
func evenlySpaced(b *lower.Builder, c lower.Call, ends, t dtype.Type) lower.Value {
	c.IgnorePlacement()
	start, end := b.Cast(b.Const(ends, c.Tensor("start")), dtype.Float64), b.Cast(b.Const(ends, c.Tensor("end")), dtype.Float64)
	count := c.Size("steps")
	last, half := sym.Max(count.AddInt(-1), sym.Int(1)), sym.Max(count.DivInt(2), sym.Int(1))
	x, knownStart := start.Const()
	y, knownEnd := end.Const()
	if n, ok := sym.Consts([]sym.Expr{count, last, half}); ok && n[0] <= maxStoredProgression && knownStart && knownEnd {
		return tabulated(b, t, int(n[0]), func(i float64) float64 {
			step := (y - x) / float64(n[1])
			if i < float64(n[2]) {
				return x + float64(step*i)
			}
			return y - float64(step*(float64(n[1])-i))
		})
	}
	i, step := b.Cast(b.Iota(count), dtype.Float64), b.Div(b.Sub(end, start), last)
	return b.Cast(b.Where(b.Less(i, half), b.Add(start, b.Mul(step, i)), b.Sub(end, b.Mul(step, b.Sub(last, i)))), t)
}

func cosineWindow(a0, a1, a2 float64) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		alpha, beta := floatOr(c, a0, "alpha"), floatOr(c, a1, "beta")
		return taperWindow(b, c, func(x float64) float64 { return alpha - beta*math.Cos(2*math.Pi*x) + a2*math.Cos(4*math.Pi*x) })
	}
}

func bartlettWindow(b *lower.Builder, c lower.Call) lower.Value {
	return taperWindow(b, c, func(x float64) float64 { return 1 - math.Abs(2*x-1) })
}

// taperWindow samples a function on [0, 1]. A periodic window leaves out the end.
func taperWindow(b *lower.Builder, c lower.Call, taper func(x float64) float64) lower.Value {
	c.IgnorePlacement()
	length := c.Int("window_length")
	period := float64(length)
	if c.Has("periodic") && !c.Bool("periodic") {
		period--
	}
	if length > 1<<20 {
		b.Decline("a window of %d points is too long to store", length)
	}
	return tabulated(b, c.Type("dtype", dtype.Float32), length, func(i float64) float64 {
		if length == 1 {
			return 1
		}
		return taper(i / period)
	})
}
