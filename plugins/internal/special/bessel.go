package special

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/lower"
)

// Order is that of a Bessel function: 0 or 1.
type Order int

// ScaledI returns the modified Bessel function of the first kind, times exp(-|x|).
func (n Order) ScaledI(b *lower.Builder, x lower.Value) lower.Value {
	size := numeric.Abs(b, x)
	y := b.Div(fitFrom(b, size, 0, 6, func(x float64) float64 {
		return n.scaledI(x) * math.Sqrt(x+1) * math.Pow(1+1/x, float64(n))
	}), numeric.Sqrt(b, b.Add(size, 1)))
	if n == 0 {
		return y
	}
	return b.Mul(y, b.Where(numeric.IsInf(b, x), 0, b.Div(x, b.Add(size, 1))))
}

// I returns the modified Bessel function of the first kind.
func (n Order) I(b *lower.Builder, x lower.Value) lower.Value {
	return b.Mul(n.ScaledI(b, x), numeric.Exp(b, numeric.Abs(b, x)))
}

// scaledI sums the power series, or for a large x the asymptotic one.
func (n Order) scaledI(x float64) float64 {
	order, sum, term := float64(n), 1.0, 1.0
	if x > 25 {
		for k := 1.0; k < 30; k++ {
			term *= ((2*k-1)*(2*k-1) - 4*order*order) / (8 * k * x)
			sum += term
		}
		return sum / math.Sqrt(2*math.Pi*x)
	}
	for k := 1.0; k < 60; k++ {
		term *= x * x / (4 * k * (k + order))
		sum += term
	}
	return sum * math.Pow(x/2, order) * math.Exp(-x)
}

// ScaledK returns the modified Bessel function of the second kind, times exp(x).
func (n Order) ScaledK(b *lower.Builder, x lower.Value) lower.Value {
	const border = 1
	near := n.nearPole(b, x, border, float64(2*n-1),
		func(x float64) float64 { return n.scaledI(x) * math.Exp(x) },
		func(x float64) float64 { return n.scaledK(x) * math.Exp(-x) })
	far := fitFrom(b, x, border, 2, func(x float64) float64 { return n.scaledK(x) * math.Sqrt(x) })
	y := b.Where(b.Less(x, border), b.Mul(near, numeric.Exp(b, x)), b.Div(far, numeric.Sqrt(b, x)))
	return b.Where(b.Equal(x, 0), math.Inf(1), y)
}

// K returns the modified Bessel function of the second kind.
func (n Order) K(b *lower.Builder, x lower.Value) lower.Value {
	return b.Mul(n.ScaledK(b, x), numeric.Exp(b, b.Neg(x)))
}

// scaledK integrates exp(x - x cosh t) cosh(nt), for which the trapezoid rule converges exponentially.
func (n Order) scaledK(x float64) float64 {
	step, sum := 0.125/math.Sqrt(max(x, 1)), 0.5
	for k := 1.0; k < 200; k++ {
		half := math.Sinh(k * step / 2)
		sum += math.Exp(-2*x*half*half) * math.Cosh(float64(n)*k*step)
	}
	return sum * step
}

// nearPole returns, for x up to border, a function of the second kind. Times xⁿ, that is a smooth
// function plus weight log(x) times the function of the first kind.
func (n Order) nearPole(b *lower.Builder, x lower.Value, border, weight float64, first, second func(float64) float64) lower.Value {
	square := numeric.Square(b, x)
	ofSquare := func(f func(x float64) float64) lower.Value {
		return fitUpTo(b, square, border*border, func(s float64) float64 { return f(math.Sqrt(s)) })
	}
	power := func(x float64) float64 { return math.Pow(x, float64(n)) }
	singular := b.Mul(numeric.Log(b, x), ofSquare(func(x float64) float64 { return weight * first(x) / power(x) }))
	smooth := ofSquare(func(x float64) float64 { return (second(x) - weight*math.Log(x)*first(x)) * power(x) })
	if n == 0 {
		return b.Add(singular, smooth)
	}
	return b.Add(b.Mul(singular, x), b.Div(smooth, x))
}

// waveBorder is where J and Y go over from a series about 0 to a damped wave.
const waveBorder = 3

func (n Order) j(x float64) float64 { return math.Jn(int(n), x) }
func (n Order) y(x float64) float64 { return math.Yn(int(n), x) }

// wave returns J, or Y if second, for a large x. Their amplitudes in sine and cosine vary slowly.
func (n Order) wave(b *lower.Builder, x lower.Value, second bool) lower.Value {
	p := fitFrom(b, x, waveBorder, waveBorder, func(x float64) float64 {
		return math.Sqrt(x) * (n.j(x)*math.Cos(x) + n.y(x)*math.Sin(x))
	})
	q := fitFrom(b, x, waveBorder, waveBorder, func(x float64) float64 {
		return math.Sqrt(x) * (n.j(x)*math.Sin(x) - n.y(x)*math.Cos(x))
	})
	if second {
		p, q = b.Neg(q), p
	}
	return b.Div(b.Add(b.Mul(p, numeric.Cos(b, x)), b.Mul(q, b.Op("Sin", x))), numeric.Sqrt(b, x))
}

// J returns the Bessel function of the first kind.
func (n Order) J(b *lower.Builder, x lower.Value) lower.Value {
	size := numeric.Abs(b, x)
	near := fitUpTo(b, numeric.Square(b, x), waveBorder*waveBorder, func(s float64) float64 {
		return n.j(math.Sqrt(s)) / math.Pow(s, float64(n)/2)
	})
	far := n.wave(b, size, false)
	if n == 1 {
		near, far = b.Mul(near, x), b.Mul(far, b.Op("Sign", x))
	}
	return b.Where(b.Less(size, waveBorder), near, far)
}

// Y returns the Bessel function of the second kind.
func (n Order) Y(b *lower.Builder, x lower.Value) lower.Value {
	y := b.Where(b.Less(x, waveBorder), n.nearPole(b, x, waveBorder, 2/math.Pi, n.j, n.y), n.wave(b, x, true))
	return b.Where(b.Equal(x, 0), math.Inf(-1), y)
}

// SphericalJ0 returns sin(x) / x and its limits.
func SphericalJ0(b *lower.Builder, x lower.Value) lower.Value {
	return b.Where(numeric.IsInf(b, x), 0, b.Where(b.Equal(x, 0), 1, b.Div(b.Op("Sin", x), x)))
}
