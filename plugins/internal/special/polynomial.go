package special

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// recurrence gives the polynomial of degree k+1 from those of degree k and k-1.
type recurrence func(k, current, previous lower.Value) lower.Value

// polynomial evaluates a family whose first members are 1 and linear, each element at its own degree.
// A degree is truncated, and a negative one gives 0.
func polynomial(b *lower.Builder, degree, linear lower.Value, next recurrence) lower.Value {
	t, rank := linear.Type(), degree.Rank()
	degree = b.Cast(degree, dtype.Int64)
	trips := b.Sub(b.Max(numeric.Max(b, degree, lower.Axes(0, rank), false), 1), 1)
	result := b.Where(b.Greater(degree, 0), linear, b.Cast(b.Equal(degree, 0), t))
	carried := []lower.Value{result, linear, b.Full(t, 1, linear.Dims()...)}
	return b.Loop(trips, true, carried, func(i lower.Value, carried []lower.Value) lower.Iteration {
		k := b.Add(i, 1)
		following := next(b.Cast(k, t), carried[1], carried[2])
		// As in PyTorch, the first NaN ends the recurrence.
		result := b.Where(b.And(b.Greater(degree, k), b.Not(numeric.IsNaN(b, carried[1]))), following, carried[0])
		return lower.Iteration{Carried: []lower.Value{result, following, b.Op("Identity", carried[1])}}
	})[0]
}

// Chebyshev returns the family whose member of degree 1 is slope x + offset. A shifted one is on [0, 1].
func Chebyshev(slope, offset float64, shifted bool) numeric.Binary {
	return func(b *lower.Builder, x, degree lower.Value) lower.Value {
		if shifted {
			x = b.Sub(b.Mul(x, 2), 1)
		}
		twice := b.Mul(x, 2)
		return polynomial(b, degree, b.Add(b.Mul(x, slope), offset), func(_, current, previous lower.Value) lower.Value {
			return b.Sub(b.Mul(twice, current), previous)
		})
	}
}

// Hermite returns the physicists' family for a scale of 2, and the probabilists' for 1.
func Hermite(scale float64) numeric.Binary {
	return func(b *lower.Builder, x, degree lower.Value) lower.Value {
		linear := b.Mul(x, scale)
		y := polynomial(b, degree, linear, func(k, current, previous lower.Value) lower.Value {
			return b.Sub(b.Mul(linear, current), b.Mul(b.Mul(k, scale), previous))
		})
		highest := 128 // past which PyTorch gives up
		if x.Type() == dtype.Float64 {
			highest = 512
		}
		return b.Where(b.Less(degree, highest+1), y, math.NaN())
	}
}

// Laguerre returns Laguerre's polynomials.
func Laguerre(b *lower.Builder, x, degree lower.Value) lower.Value {
	linear := b.Sub(1, x)
	return polynomial(b, degree, linear, func(k, current, previous lower.Value) lower.Value {
		return b.Div(b.Sub(b.Mul(b.Add(b.Mul(k, 2), linear), current), b.Mul(k, previous)), b.Add(k, 1))
	})
}

// Legendre returns Legendre's polynomials.
func Legendre(b *lower.Builder, x, degree lower.Value) lower.Value {
	return polynomial(b, degree, x, func(k, current, previous lower.Value) lower.Value {
		return b.Div(b.Sub(b.Mul(b.Mul(b.Add(b.Mul(k, 2), 1), x), current), b.Mul(k, previous)), b.Add(k, 1))
	})
}
