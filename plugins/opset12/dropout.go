package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// dropouts are those of a module in training.
var dropouts = slices.Concat(
	numeric.Since(12, numeric.Rules(dropout, "aten::dropout", "aten::native_dropout")),
	numeric.Since(12, numeric.Rules(featureDropout, "aten::feature_dropout")),
	numeric.Since(12, numeric.Rules(alphaDropout(lower.Value.Dims), "aten::alpha_dropout")),
	numeric.Since(12, numeric.Rules(alphaDropout(oneForEachChannel), "aten::feature_alpha_dropout")),
)

// dropRate returns the share of elements to drop. It leaves a dropout that drops nothing to the rule for opset 9.
func dropRate(b *lower.Builder, c lower.Call) float64 {
	if c.Has("train") && !c.Bool("train") || c.Float("p") == 0 {
		b.Decline("it drops nothing")
	}
	layer.NeedTraining(b, layer.ActiveDropout)
	return c.Float("p")
}

// drop returns x with some elements zeroed and the others scaled up, and which were kept.
func drop(b *lower.Builder, x lower.Value, rate float64) []lower.Value {
	if rate == 1 { // which Dropout does not take
		return []lower.Value{b.Mul(x, 0), b.Full(dtype.Bool, false, x.Dims()...)}
	}
	return b.OpN(2, "Dropout", x, b.Const(dtype.Float32, rate), b.Const(dtype.Bool, true))
}

func dropout(b *lower.Builder, c lower.Call) []lower.Value {
	return drop(b, c.Tensor("input"), dropRate(b, c))[:c.Results()]
}

func oneForEachChannel(x lower.Value) []sym.Expr {
	return append(x.Dims()[:min(x.Rank(), 2)], sym.Ones(x.Rank()-2)...)
}

func featureDropout(b *lower.Builder, c lower.Call) lower.Value {
	x, rate := c.Tensor("input"), dropRate(b, c)
	return b.Mul(x, drop(b, b.Full(x.Type(), 1, oneForEachChannel(x)...), rate)[0])
}

// alphaDropout returns the rule that sets dropped elements to SELU's lower limit, then restores mean and variance.
func alphaDropout(maskDims func(lower.Value) []sym.Expr) func(*lower.Builder, lower.Call) lower.Value {
	const limit = -numeric.SeluAlpha * numeric.SeluScale
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, rate := c.Tensor("input"), dropRate(b, c)
		if rate == 1 {
			return b.Mul(x, 0)
		}
		kept := drop(b, b.Full(dtype.Float32, 1, maskDims(x)...), rate)[1]
		deviation := math.Sqrt((1 - rate) * (1 + rate*limit*limit))
		return b.Div(b.Sub(b.Where(kept, x, limit), rate*limit), deviation)
	}
}
