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
