// Package numeric builds element-wise functions, reductions and scans from the operators of opset 9, with
// PyTorch's answers for infinities, NaN and signed zeros. Its functions take tensors of the type to compute in.
//
// ONNX Runtime's Where turns a -0 from its first choice into 0, so a value whose sign counts is the second choice.
package numeric

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Unary is a function of one tensor.
type Unary func(b *lower.Builder, x lower.Value) lower.Value

// Binary is a function of two tensors of one type.
type Binary func(b *lower.Builder, x, y lower.Value) lower.Value

// Operator returns the function that one ONNX operator computes.
func Operator(op string) Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value { return b.Op(op, x) }
}

// Widened returns f computed in float32 for the half types, so that a formula rounds once, as PyTorch's kernels do.
func Widened(f Unary) Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value { return b.Cast(f(b, Widen(b, x)), x.Type()) }
}

// Widen returns x in its lower.ComputeType.
func Widen(b *lower.Builder, x lower.Value) lower.Value {
	return b.Cast(x, lower.ComputeType(x.Type()))
}

// IsNaN tells which elements of a floating-point tensor are NaN.
func IsNaN(b *lower.Builder, x lower.Value) lower.Value { return b.Op("IsNaN", x) }

// ReplaceNaN returns x with an operand in place of each NaN.
func ReplaceNaN(b *lower.Builder, x lower.Value, with any) lower.Value {
	if !x.Type().IsFloat() {
		return x
	}
	return b.Where(IsNaN(b, x), with, x)
}

// isNumber is the opposite of IsNaN, by an operator that more runtimes have.
func isNumber(b *lower.Builder, x lower.Value) lower.Value {
	if b.Opset() < 11 {
		return b.Not(IsNaN(b, x))
	}
	return b.Op("Equal", x, x)
}

// ZeroForNaN is ReplaceNaN where the sign of a zero does not count.
func ZeroForNaN(b *lower.Builder, x lower.Value) lower.Value {
	if !x.Type().IsFloat() {
		return x
	}
	return b.Where(isNumber(b, x), x, 0)
}

// IsInf tells which elements of a floating-point tensor are infinite.
func IsInf(b *lower.Builder, x lower.Value) lower.Value {
	_, largest := x.Type().Limits()
	return b.Greater(Abs(b, x), largest)
}

// IsFinite tells which elements of a floating-point tensor are neither infinite nor NaN.
func IsFinite(b *lower.Builder, x lower.Value) lower.Value { return b.Less(Abs(b, x), math.Inf(1)) }

// SignBit tells which elements are negative, -0 among them. ONNX cannot see the sign of a NaN.
func SignBit(b *lower.Builder, x lower.Value) lower.Value {
	if x.Type().IsFloat() {
		x = b.Add(x, b.Op("Reciprocal", x))
	}
	return b.Less(x, 0)
}

// CopySign returns the magnitude of x with the sign of y.
func CopySign(b *lower.Builder, x, y lower.Value) lower.Value {
	return b.Mul(Abs(b, x), b.Where(SignBit(b, y), b.Const(x.Type(), -1), 1))
}

// Abs returns |x|.
func Abs(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Abs", x) }

// Exp returns e to the power x.
func Exp(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Exp", x) }

// Log returns the natural logarithm.
func Log(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Log", x) }

// Sqrt returns the square root.
func Sqrt(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Sqrt", x) }

// Rsqrt returns the reciprocal of the square root.
func Rsqrt(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Reciprocal", Sqrt(b, x)) }

// Square returns x * x.
func Square(b *lower.Builder, x lower.Value) lower.Value { return b.Mul(x, x) }

// Pow returns a floating-point tensor to the power of an operand.
func Pow(b *lower.Builder, x lower.Value, exponent any) lower.Value {
	return b.Op("Pow", x, b.Const(x.Type(), exponent))
}

// Floor rounds down.
func Floor(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Floor", x) }

// Trunc rounds toward zero.
func Trunc(b *lower.Builder, x lower.Value) lower.Value {
	return b.Where(b.Greater(x, 0), Floor(b, x), b.Op("Ceil", x))
}

// Odd returns 1 for the odd among whole numbers, and 0 for the even. Integers must not be negative.
func Odd(b *lower.Builder, x lower.Value) lower.Value {
	half := b.Div(x, 2)
	if x.Type().IsFloat() {
		half = Floor(b, half)
	}
	return b.Sub(x, b.Mul(half, 2))
}

// Log1p returns log(1 + x), accurate for a small x.
func Log1p(b *lower.Builder, x lower.Value) lower.Value {
	sum := b.Add(x, 1)
	if b.Plain() {
		return Log(b, sum)
	}
	lost := b.Sub(x, b.Sub(sum, 1))
	return b.Add(Log(b, sum), ZeroForNaN(b, b.Div(lost, sum)))
}

// Expm1 returns exp(x) - 1, accurate for a small x, as tanh(x/2) (exp(x) + 1).
func Expm1(b *lower.Builder, x lower.Value) lower.Value {
	// ONNX Runtime's Tanh overshoots 1, and the result is never below -1.
	return b.Mul(b.Clip(b.Op("Tanh", b.Mul(x, 0.5)), -1, 1), b.Add(Exp(b, x), 1))
}

// Softplus returns log(1 + exp(x)) without overflow.
func Softplus(b *lower.Builder, x lower.Value) lower.Value {
	if x.Type() != dtype.Float64 {
		return b.Op("Softplus", x)
	}
	return b.Add(b.Op("Relu", x), Log1p(b, Exp(b, b.Neg(Abs(b, x)))))
}

// LogAddExp returns log(exp(x) + exp(y)) without overflow.
func LogAddExp(b *lower.Builder, x, y lower.Value) lower.Value {
	return b.Add(b.Max(x, y), Softplus(b, b.Neg(Gap(b, x, y))))
}

// Gap returns |x - y|, but 0 where that is NaN, as between equal infinities.
func Gap(b *lower.Builder, x, y lower.Value) lower.Value {
	return ReplaceNaN(b, Abs(b, b.Sub(x, y)), 0)
}

// Hypot returns sqrt(x² + y²) without overflow.
func Hypot(b *lower.Builder, x, y lower.Value) lower.Value {
	p, q := Abs(b, x), Abs(b, y)
	long := b.Max(p, q)
	ratio := ReplaceNaN(b, b.Div(b.Min(p, q), long), 0)
	length := b.Mul(long, Sqrt(b, b.Add(Square(b, ratio), 1)))
	return b.Where(b.Or(IsInf(b, x), IsInf(b, y)), math.Inf(1), length)
}

// Lerp returns the point a fraction weight of the way from start to end. It is exact at both.
func Lerp(b *lower.Builder, start, end, weight lower.Value) lower.Value {
	span := b.Sub(end, start)
	if w, ok := weight.Const(); ok && weight.Rank() == 0 {
		if math.Abs(w) < 0.5 {
			return b.Add(start, b.Mul(span, weight))
		}
		return b.Add(end, b.Mul(span, w-1))
	}
	near := b.Less(Abs(b, weight), 0.5)
	return b.Add(b.Where(near, start, end), b.Mul(span, b.Where(near, weight, b.Sub(weight, 1))))
}
