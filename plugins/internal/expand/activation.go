package expand

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var activations = []sdk.Rule{
	unary("Relu", func(b *lower.Builder, x lower.Value) lower.Value { return b.Max(x, 0) }),
	unary("Relu", func(b *lower.Builder, x lower.Value) lower.Value { return b.Clip(x, 0, math.Inf(1)) }),
	One("LeakyRelu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return Leak(b, n.Input(0), n.Float("alpha")) }),
	One("PRelu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return Leak(b, n.Input(0), n.Input(1)) }),
	One("Elu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return numeric.ExponentialUnit(b, n.Input(0), n.Float("alpha"), 1, 1)
	}),
	One("Selu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return numeric.ExponentialUnit(b, n.Input(0), n.Float("alpha"), n.Float("gamma"), 1)
	}),
	One("Celu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		if n.Float("alpha") <= 0 {
			b.Decline("Celu is expanded only with a positive alpha")
		}
		return b.Call("aten::celu", n.Input(0), n.Float("alpha"))
	}),
	One("ThresholdedRelu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Where(b.Greater(n.Input(0), n.Float("alpha")), n.Input(0), 0)
	}),
	One("Shrink", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x, width, bias := n.Input(0), n.Float("lambd"), n.Float("bias")
		needFloat(b, x)
		return b.Where(b.Less(x, -width), b.Add(x, bias), b.Where(b.Greater(x, width), b.Sub(x, bias), 0))
	}),
	One("HardSigmoid", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Clip(b.Add(b.Mul(n.Input(0), n.Float("alpha")), n.Float("beta")), 0, 1)
	}),
	unary("Sigmoid", numeric.Widened(func(b *lower.Builder, x lower.Value) lower.Value { return b.Div(1, b.Add(b.Op("Exp", b.Neg(x)), 1)) })),
	unary("Sigmoid", numeric.Widened(func(b *lower.Builder, x lower.Value) lower.Value {
		return b.Add(b.Mul(b.Op("Tanh", b.Mul(x, 0.5)), 0.5), 0.5)
	})),
	unary("Tanh", numeric.Widened(func(b *lower.Builder, x lower.Value) lower.Value {
		return b.Sub(b.Mul(b.Op("Sigmoid", b.Mul(x, 2)), 2), 1)
	})),
	unary("Softplus", numeric.Widened(func(b *lower.Builder, x lower.Value) lower.Value {
		return b.Add(b.Max(x, 0), numeric.Log1p(b, b.Op("Exp", b.Neg(b.Op("Abs", x)))))
	})),
	unary("Softsign", func(b *lower.Builder, x lower.Value) lower.Value { return b.Div(x, b.Add(b.Op("Abs", x), 1)) }),
	asTorch("HardSwish", "aten::hardswish"),
	asTorch("Mish", "aten::mish"),
	One("Gelu", gelu),
	One("Swish", Swish),
	One("GeGLU", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return b.Mul(gelu(b, n), n.Input(1)) }),
	One("SwiGLU", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return b.Mul(Swish(b, n), n.Input(1)) }),
	One("Softmax", softmax),
	One("LogSoftmax", softmax),
	One("Hardmax", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return overSoftmaxAxis(b, n, func(x lower.Value, axis int) lower.Value {
			first := b.Op("ArgMax", x, lower.Attrs{"axis": axis})
			return b.Cast(b.Equal(first, numeric.Along(b, b.Iota(x.Dim(axis)), axis, x.Rank())), x.Type())
		})
	}),
}

// Leak multiplies the negative elements by a slope.
func Leak(b *lower.Builder, x lower.Value, slope any) lower.Value {
	return b.Add(b.Max(x, 0), b.Mul(b.Min(x, 0), slope))
}

func gelu(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	return b.Call("aten::gelu", n.Input(0), lower.Named{"approximate": n.String("approximate")})
}

// Swish gates the first input by the sigmoid of alpha times itself.
func Swish(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	return b.Mul(n.Input(0), b.Op("Sigmoid", b.Mul(n.Input(0), n.Float("alpha"))))
}

func softmax(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	return overSoftmaxAxis(b, n, func(given lower.Value, axis int) lower.Value {
		x := numeric.Widen(b, given)
		x = b.Sub(x, b.Reduce("ReduceMax", x, []int{axis}, true))
		powers := b.Op("Exp", x)
		total := b.Reduce("ReduceSum", powers, []int{axis}, true)
		if n.Op() == "Softmax" {
			return b.Cast(b.Div(powers, total), given.Type())
		}
		// With a Sub, OpenCV would fuse these nodes back into its LogSoftmax, which underflows.
		return b.Cast(b.Add(x, b.Op("Neg", b.Op("Log", total))), given.Type())
	})
}
