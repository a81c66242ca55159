package special

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// These functions step their argument up by a recurrence until an asymptotic series holds.
// The two parts cancel, so they work in float64.
const recurrenceSteps = 12

// bernoulli returns the Bernoulli numbers B₂, B₄, ... that the series use.
func bernoulli() []float64 {
	return []float64{1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730}
}

// overSteps returns term(x) + term(x+1) + ... for the steps of the recurrence, and where they end.
func overSteps(b *lower.Builder, x lower.Value, rank int, term numeric.Unary) (sum, end lower.Value) {
	offsets := []float64{math.Copysign(0, -1)} // adding -0 keeps the sign of a zero
	for i := 1; i < recurrenceSteps; i++ {
		offsets = append(offsets, float64(i))
	}
	steps := b.Add(b.Unsqueeze(x, rank), b.Floats(dtype.Float64, offsets...))
	return numeric.Sum(b, term(b, steps), []int{rank}, false), b.Add(x, recurrenceSteps)
}

// asymptotic returns the sum over k of B₂ₖ / (divisor(2k) z²ᵏ⁻²).
func asymptotic(b *lower.Builder, z lower.Value, divisor func(n float64) float64) lower.Value {
	numbers, square, sum := bernoulli(), numeric.Square(b, z), b.Const(dtype.Float64, 0)
	for k := len(numbers); k > 0; k-- {
		sum = b.Add(b.Div(sum, square), numbers[k-1]/divisor(float64(2*k)))
	}
	return sum
}

// reflected returns, in float64, which elements are negative, 1 - x for those and x for the others,
// and π times the distance to the nearest whole number.
func reflected(b *lower.Builder, x lower.Value) (negative, positive, angle lower.Value) {
	x = b.Cast(x, dtype.Float64)
	negative = b.Less(x, 0)
	return negative, b.Where(negative, b.Sub(1, x), x), b.Mul(b.Sub(x, numeric.Floor(b, b.Add(x, 0.5))), math.Pi)
}

// LogGamma returns the logarithm of the magnitude of the gamma function.
func LogGamma(b *lower.Builder, x lower.Value) lower.Value {
	negative, positive, angle := reflected(b, x)
	steps, z := overSteps(b, positive, x.Rank(), numeric.Log)
	stirling := b.Add(b.Mul(b.Sub(z, 0.5), b.Sub(numeric.Log(b, z), 1)), (math.Log(2*math.Pi)-1)/2)
	series := b.Div(asymptotic(b, z, func(n float64) float64 { return n * (n - 1) }), z)
	y := b.Sub(b.Add(stirling, series), steps)
	y = b.Where(b.Or(b.Equal(positive, 1), b.Equal(positive, 2)), 0, y)
	mirrored := b.Sub(b.Sub(math.Log(math.Pi), numeric.Log(b, numeric.Abs(b, b.Op("Sin", angle)))), y)
	return b.Cast(b.Where(numeric.IsInf(b, positive), math.Inf(1), b.Where(negative, mirrored, y)), x.Type())
}

// Digamma returns the derivative of LogGamma.
func Digamma(b *lower.Builder, x lower.Value) lower.Value {
	negative, positive, angle := reflected(b, x)
	steps, z := overSteps(b, positive, x.Rank(), numeric.Operator("Reciprocal"))
	series := b.Div(b.Add(b.Div(asymptotic(b, z, func(n float64) float64 { return n }), z), 0.5), z)
	y := b.Sub(b.Sub(numeric.Log(b, z), series), steps)
	mirrored := b.Where(b.Equal(angle, 0), math.NaN(), b.Sub(y, b.Div(math.Pi, numeric.Trigonometric("Tan")(b, angle))))
	return b.Cast(b.Where(negative, mirrored, y), x.Type())
}

// Zeta returns Hurwitz's zeta function, the sum of (q + k)⁻ˢ over k from 0.
func Zeta(b *lower.Builder, s, q lower.Value) lower.Value {
	t, sRank, qRank := q.Type(), s.Rank(), q.Rank()
	rank := max(sRank, qRank)
	s = b.Unsqueeze(b.Cast(s, dtype.Float64), lower.Axes(0, rank-sRank)...)
	q = b.Unsqueeze(b.Cast(q, dtype.Float64), lower.Axes(0, rank-qRank)...)
	// For a negative q, the terms up to its fractional part are those of a positive one, mirrored.
	negative, fraction := b.Less(q, 0), b.Sub(q, numeric.Floor(b, q))
	mirrored := b.Sub(zetaOfPositive(b, s, b.Sub(b.Op("Ceil", q), q), rank), zetaOfPositive(b, s, b.Sub(1, q), rank))
	mirrored = b.Mul(numeric.Pow(b, b.Const(dtype.Float64, -1), s), mirrored)
	y := b.Add(zetaOfPositive(b, s, b.Where(negative, fraction, q), rank), b.Where(negative, mirrored, 0))
	// PyTorch's series gives NaN where every term is 0, and overflows where one is infinite.
	endless := b.Equal(s, math.Inf(1))
	y = b.Where(b.Or(b.Equal(q, math.Inf(1)), b.And(endless, b.Greater(q, 1))), math.NaN(), y)
	y = b.Where(b.And(endless, b.Less(q, 1)), math.Inf(1), y)
	y = b.Where(b.And(b.LessEq(q, 0), b.Equal(q, numeric.Floor(b, q))), math.Inf(1), y)
	return b.Cast(b.Where(b.Equal(s, 1), math.Inf(1), b.Where(b.Less(s, 1), math.NaN(), y)), t)
}

// zetaOfPositive sums the first terms, and the rest by the Euler-Maclaurin formula.
func zetaOfPositive(b *lower.Builder, s, q lower.Value, rank int) lower.Value {
	exponent := b.Neg(s)
	steps, z := overSteps(b, q, rank, func(b *lower.Builder, x lower.Value) lower.Value {
		return numeric.Pow(b, x, b.Unsqueeze(exponent, rank))
	})
	numbers, square, series := bernoulli(), numeric.Square(b, z), b.Const(dtype.Float64, 0)
	for k := len(numbers); k > 0; k-- {
		rising := b.Mul(b.Add(s, 2*k-1), b.Add(s, 2*k))
		series = b.Add(b.Div(b.Mul(series, rising), square), numbers[k-1]/math.Gamma(float64(2*k+1)))
	}
	tail := b.Add(b.Div(1, b.Sub(s, 1)), b.Div(b.Add(b.Div(b.Mul(series, s), z), 0.5), z))
	scale := numeric.Pow(b, z, b.Sub(1, s))
	return b.Add(steps, b.Where(b.Equal(scale, 0), 0, b.Mul(scale, tail)))
}
