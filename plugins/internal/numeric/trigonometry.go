package numeric

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Trigonometric returns the function of a circular or hyperbolic ONNX operator, or of its inverse.
// ONNX Runtime has most of them only for float32, so float64 goes through an identity.
func Trigonometric(op string) Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value {
		if x.Type() != dtype.Float64 || b.Supports(op, x.Type()) {
			return b.Op(op, x)
		}
		cosine := func() lower.Value { return Sqrt(b, b.Mul(b.Sub(1, x), b.Add(1, x))) }
		switch op {
		case "Tan":
			return b.Div(b.Op("Sin", x), Cos(b, x))
		case "Cos":
			return b.Sub(1, b.Mul(Square(b, b.Op("Sin", b.Mul(x, 0.5))), 2))
		case "Atan":
			// One step of Halley's method triples the digits of float32's answer.
			rough := b.Cast(b.Op("Atan", b.Cast(x, dtype.Float32)), dtype.Float64)
			sin, cos, slope := b.Op("Sin", rough), Cos(b, rough), b.Clip(x, -1e300, 1e300)
			return b.Add(rough, b.Div(b.Sub(b.Mul(slope, cos), sin), b.Add(cos, b.Mul(slope, sin))))
		case "Asin":
			return Atan2(b, x, cosine())
		case "Acos":
			return Atan2(b, cosine(), x)
		case "Sinh":
			return b.Mul(b.Sub(Expm1(b, x), Expm1(b, b.Neg(x))), 0.5)
		case "Cosh":
			return b.Mul(b.Add(Exp(b, x), Exp(b, b.Neg(x))), 0.5)
		case "Asinh":
			size := Abs(b, x)
			excess := b.Div(Square(b, size), b.Add(Sqrt(b, b.Add(Square(b, size), 1)), 1))
			return CopySign(b, logOfTwice(b, size, Log1p(b, b.Add(size, excess))), x)
		case "Acosh":
			above := b.Sub(x, 1)
			return logOfTwice(b, x, Log1p(b, b.Add(above, b.Mul(Sqrt(b, above), Sqrt(b, b.Add(x, 1))))))
		case "Atanh":
			return b.Mul(b.Sub(Log1p(b, x), Log1p(b, b.Neg(x))), 0.5)
		default:
			return b.Op(op, x)
		}
	}
}

// logOfTwice returns log(2x), which the inverse hyperbolic functions approach, for a large x, and small elsewhere.
func logOfTwice(b *lower.Builder, x, small lower.Value) lower.Value {
	return b.Where(b.Greater(x, 1e9), b.Add(Log(b, x), math.Ln2), small)
}

// Cos returns the cosine.
func Cos(b *lower.Builder, x lower.Value) lower.Value { return Trigonometric("Cos")(b, x) }

// Atan2 returns the angle of the point (x, y).
func Atan2(b *lower.Builder, y, x lower.Value) lower.Value {
	rise, run := Abs(b, y), Abs(b, x)
	// Two zeros have slope 0, and two infinities slope 1.
	slope := b.Where(b.Equal(rise, run), b.Op("Sign", rise), b.Div(rise, run))
	angle := Trigonometric("Atan")(b, slope)
	return CopySign(b, b.Where(SignBit(b, x), b.Sub(math.Pi, angle), angle), y)
}

// Sinc returns sin(πx) / (πx), and 1 at 0.
func Sinc(b *lower.Builder, x lower.Value) lower.Value {
	angle := b.Mul(x, math.Pi)
	return b.Where(b.Equal(x, 0), 1, b.Div(b.Op("Sin", angle), angle))
}
