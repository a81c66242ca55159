package special

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Erf returns the error function. ONNX Runtime has no operator for float64.
func Erf(b *lower.Builder, x lower.Value) lower.Value {
	if x.Type() != dtype.Float64 {
		return b.Op("Erf", x)
	}
	return FittedErf(b, x)
}

// FittedErf is Erf from other operators, to the precision of x's type.
func FittedErf(b *lower.Builder, x lower.Value) lower.Value {
	square := numeric.Square(b, x)
	near := fitUpTo(b, square, 1, func(s float64) float64 { return math.Erf(math.Sqrt(s)) / math.Sqrt(s) })
	return b.Where(b.Greater(square, 1), b.Sub(1, Erfc(b, x)), b.Mul(x, near))
}

// scaledTail returns exp(x²) erfc(x) for an x that is not negative.
func scaledTail(b *lower.Builder, x lower.Value) lower.Value {
	return b.Div(fitFrom(b, x, 0, 3, func(x float64) float64 { return (x + 0.5) * erfcx(x) }), b.Add(x, 0.5))
}

func erfcx(x float64) float64 {
	if x < 2 {
		return math.Exp(x*x) * math.Erfc(x)
	}
	fraction := x // Laplace's continued fraction
	for k := 100.0; k > 0; k-- {
		fraction = x + k/2/fraction
	}
	return 1 / (fraction * math.SqrtPi)
}

// Erfc returns 1 - erf(x), accurate far into the tail.
func Erfc(b *lower.Builder, x lower.Value) lower.Value {
	tail := b.Mul(scaledTail(b, numeric.Abs(b, x)), numeric.Exp(b, b.Neg(numeric.Square(b, x))))
	return b.Where(b.Less(x, 0), b.Sub(2, tail), tail)
}

// Erfcx returns exp(x²) erfc(x).
func Erfcx(b *lower.Builder, x lower.Value) lower.Value {
	tail := scaledTail(b, numeric.Abs(b, x))
	return b.Where(b.Less(x, 0), b.Sub(b.Mul(numeric.Exp(b, numeric.Square(b, x)), 2), tail), tail)
}

// Ndtr returns the standard normal distribution function.
func Ndtr(b *lower.Builder, x lower.Value) lower.Value {
	return b.Mul(b.Add(Erf(b, b.Div(x, math.Sqrt2)), 1), 0.5)
}

// LogNdtr returns the logarithm of Ndtr, accurate in both tails.
func LogNdtr(b *lower.Builder, x lower.Value) lower.Value {
	scaled := b.Mul(scaledTail(b, b.Div(numeric.Abs(b, x), math.Sqrt2)), 0.5)
	exponent := b.Mul(b.Mul(x, -0.5), x)
	above := numeric.Log1p(b, b.Neg(b.Mul(scaled, numeric.Exp(b, exponent))))
	return b.Where(b.Less(x, 0), b.Add(numeric.Log(b, scaled), exponent), above)
}

// Erfinv returns the inverse of Erf.
func Erfinv(b *lower.Builder, x lower.Value) lower.Value {
	return invertErf(b, x, b.Mul(b.Sub(1, x), b.Add(1, x)))
}

// Ndtri returns the inverse of Ndtr.
func Ndtri(b *lower.Builder, p lower.Value) lower.Value {
	return b.Mul(invertErf(b, b.Sub(b.Mul(p, 2), 1), b.Mul(b.Mul(p, 4), b.Sub(1, p))), math.Sqrt2)
}

// invertErf is given 1 - x² too, which keeps the digits that x loses near ±1.
// The answer is nearly proportional to depth, the root of minus its logarithm.
func invertErf(b *lower.Builder, x, complement lower.Value) lower.Value {
	const deepest, bend = 28, 3 // no float64 is deeper; depth / (depth + bend) spreads the points
	depth := numeric.Sqrt(b, b.Op("Relu", b.Neg(numeric.Log(b, complement))))
	bounded := b.Min(depth, deepest)
	ratio := fitUpTo(b, b.Div(bounded, b.Add(bounded, bend)), float64(deepest)/(deepest+bend), func(u float64) float64 {
		depth := bend * u / (1 - u)
		z := atDepth(depth)
		return z / math.Erf(z) / (depth + 1)
	})
	return b.Mul(b.Mul(x, b.Add(depth, 1)), ratio)
}

// atDepth solves -log(1 - erf(z)²) = depth² by bisection.
func atDepth(depth float64) float64 {
	low, high := depth*0.8, depth
	for range 52 {
		z := (low + high) / 2
		erf := math.Erf(z)
		square := -math.Log1p(-erf * erf)
		if z > 1 {
			square = z*z - math.Log(erfcx(z)*(1+erf))
		}
		if square < depth*depth {
			low = z
		} else {
			high = z
		}
	}
	return high
}
