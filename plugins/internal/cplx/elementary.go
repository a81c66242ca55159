package cplx

import (
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// The functions here take tensors that have both parts, and give the principal value.

// Polar returns the tensor with these magnitudes and angles.
func Polar(b *lower.Builder, size, angle lower.Value) Tensor {
	return Tensor{b, b.Mul(size, numeric.Cos(b, angle)), b.Mul(size, b.Op("Sin", angle))}
}

func (z Tensor) real(op string, x lower.Value) lower.Value { return numeric.Trigonometric(op)(z.b, x) }

// times is a product in which 0 wins over infinity, as the imaginary part of exp(x + 0i) is 0 for any x.
func (z Tensor) times(large, small lower.Value) lower.Value {
	if z.b.Plain() {
		return z.b.Mul(large, small)
	}
	return z.b.Where(z.b.Equal(small, 0), 0, z.b.Mul(large, small))
}

// Exp returns e to the power z.
func (z Tensor) Exp() Tensor {
	size := numeric.Exp(z.b, z.Re)
	return Tensor{z.b, z.b.Mul(size, z.real("Cos", z.Im)), z.times(size, z.real("Sin", z.Im))}
}

// Expm1 returns exp(z) - 1, accurate for a small z.
func (z Tensor) Expm1() Tensor {
	b := z.b
	versine := b.Mul(numeric.Square(b, z.real("Sin", b.Mul(z.Im, 0.5))), 2)
	return Tensor{b, b.Sub(b.Mul(numeric.Expm1(b, z.Re), z.real("Cos", z.Im)), versine), z.Exp().Im}
}

// Log returns the natural logarithm.
func (z Tensor) Log() Tensor { return Tensor{z.b, numeric.Log(z.b, z.Abs()), z.Angle()} }

// Log1p returns log(1 + z), accurate for a small z.
func (z Tensor) Log1p() Tensor {
	b, log := z.b, z.Add(z.Const(1)).Log()
	near := b.Mul(numeric.Log1p(b, b.Add(z.AbsSquared(), b.Mul(z.Re, 2))), 0.5)
	return Tensor{b, b.Where(b.Less(z.largestPart(), 0.25), near, log.Re), log.Im}
}

// Sqrt returns the square root. The larger part is computed first, since the other would be a difference of near equals.
func (z Tensor) Sqrt() Tensor {
	b := z.b
	larger := numeric.Sqrt(b, b.Add(b.Mul(z.Abs(), 0.5), b.Mul(numeric.Abs(b, z.Re), 0.5)))
	smaller := b.Where(b.Equal(larger, 0), 0, b.Div(numeric.Abs(b, z.Im), b.Mul(larger, 2)))
	left := b.Less(z.Re, 0)
	return Tensor{b, b.Where(left, smaller, larger), numeric.CopySign(b, b.Where(left, larger, smaller), z.Im)}
}

// Reciprocal returns 1 / z.
func (z Tensor) Reciprocal() Tensor { return z.Const(1).Div(z) }

// Pow returns z to the power w.
func (z Tensor) Pow(w Tensor) Tensor {
	b, t, log := z.b, z.Re.Type(), z
	if !b.Plain() { // the exponent magnifies the last digit of the logarithm
		log = z.Cast(dtype.Float64)
	}
	power := log.Log().Cast(t).Mul(w).Exp()
	ofZero := Tensor{b: b, Re: b.Cast(w.IsZero(), z.Re.Type())}
	return Where(b.And(z.IsZero(), b.Or(b.Greater(w.Re, 0), w.IsZero())), ofZero, power)
}

// Sinh returns the hyperbolic sine.
func (z Tensor) Sinh() Tensor {
	return Tensor{z.b, z.b.Mul(z.real("Sinh", z.Re), z.real("Cos", z.Im)), z.times(z.real("Cosh", z.Re), z.real("Sin", z.Im))}
}

// Cosh returns the hyperbolic cosine.
func (z Tensor) Cosh() Tensor {
	return Tensor{z.b, z.b.Mul(z.real("Cosh", z.Re), z.real("Cos", z.Im)), z.times(z.real("Sinh", z.Re), z.real("Sin", z.Im))}
}

// Tanh returns the hyperbolic tangent.
func (z Tensor) Tanh() Tensor {
	const saturated = 30 // beyond it the result is ±1 in any precision, and sinh² would soon overflow
	b := z.b
	x := b.Clip(z.Re, -saturated, saturated)
	sinh, cos := z.real("Sinh", x), z.real("Cos", z.Im)
	top := Tensor{b, b.Mul(sinh, z.real("Cosh", x)), b.Mul(z.real("Sin", z.Im), cos)}
	return top.Div(Tensor{b: b, Re: Tensor{b, sinh, cos}.AbsSquared()})
}

// Sin returns the sine.
func (z Tensor) Sin() Tensor { return z.TimesI().Sinh().OverI() }

// Cos returns the cosine.
func (z Tensor) Cos() Tensor { return z.TimesI().Cosh() }

// Tan returns the tangent.
func (z Tensor) Tan() Tensor { return z.TimesI().Tanh().OverI() }

// roots returns sqrt(1 - z) and sqrt(1 + z). Kahan's formulas for the inverse functions use them, and so cancel nothing.
func (z Tensor) roots() (below, above Tensor) {
	b := z.b
	return Tensor{b, b.Sub(1, z.Re), b.Neg(z.Im)}.Sqrt(), Tensor{b, b.Add(z.Re, 1), z.Im}.Sqrt()
}

// Asin returns the inverse sine.
func (z Tensor) Asin() Tensor {
	below, above := z.roots()
	return Tensor{z.b, numeric.Atan2(z.b, z.Re, below.Mul(above).Re), z.real("Asinh", below.Conj().Mul(above).Im)}
}

// Acos returns the inverse cosine.
func (z Tensor) Acos() Tensor {
	below, above := z.roots()
	return Tensor{z.b, z.b.Mul(numeric.Atan2(z.b, below.Re, above.Re), 2), z.real("Asinh", above.Conj().Mul(below).Im)}
}

// Atan returns the inverse tangent.
func (z Tensor) Atan() Tensor { return z.TimesI().Atanh().OverI() }

// Asinh returns the inverse hyperbolic sine.
func (z Tensor) Asinh() Tensor { return z.TimesI().Asin().OverI() }

// Acosh returns the inverse hyperbolic cosine.
func (z Tensor) Acosh() Tensor {
	angle := z.Acos()
	return Tensor{z.b, numeric.Abs(z.b, angle.Im), numeric.CopySign(z.b, angle.Re, z.Im)}
}

// Atanh returns the inverse hyperbolic tangent.
func (z Tensor) Atanh() Tensor { return z.Log1p().Sub(z.Neg().Log1p()).Scale(0.5) }
