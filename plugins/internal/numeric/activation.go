package numeric

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// The constants with which SELU keeps a mean of 0 and a variance of 1.
const (
	SeluAlpha = 1.6732632423543772
	SeluScale = 1.0507009873554805
)

// Activation returns the function of an activation's own operator. It declines float64, which ONNX Runtime
// lacks for these, and computes bfloat16 in float32, since their definitions expand to nodes that lack it.
func Activation(op string, attrs lower.Attrs) Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value {
		switch t := x.Type(); t {
		case dtype.Float32, dtype.Float16:
			return b.Op(op, x, attrs)
		case dtype.BFloat16:
			return b.Cast(b.Op(op, Widen(b, x), attrs), t)
		default:
			b.Decline("ONNX Runtime cannot run %s on %s", op, t)
			return x
		}
	}
}

// ExponentialUnit is the definition that ELU, SELU and CELU share.
func ExponentialUnit(b *lower.Builder, x lower.Value, alpha, scale, inputScale float64) lower.Value {
	wide := Widen(b, x)
	below := b.Mul(Expm1(b, b.Mul(wide, inputScale)), alpha)
	return b.Cast(b.Mul(b.Where(b.Greater(wide, 0), wide, below), scale), x.Type())
}

// AlongAxis applies Softmax, LogSoftmax or Hardmax along one axis, which is not negative.
func AlongAxis(b *lower.Builder, op string, x lower.Value, axis int) lower.Value {
	if b.Opset() >= 13 {
		return b.Op(op, x, lower.Attrs{"axis": axis})
	}
	// Until then the operator takes all the axes from its own on as one.
	swap, last := lower.Axes(0, x.Rank()), x.Rank()-1
	swap[axis], swap[last] = last, axis
	return b.Transpose(b.Op(op, b.Transpose(x, swap...), lower.Attrs{"axis": last}), swap...)
}
