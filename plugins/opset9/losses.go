package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

// Losses that are a formula for each element or pair, and a reduction.
var losses = []sdk.Rule{
	sdk.Lower("aten::mse_loss", reducedLoss(squaredError)),
	sdk.Lower("aten::l1_loss", reducedLoss(absoluteError)),
	sdk.Lower("aten::smooth_l1_loss", reducedLoss(smoothL1Loss)),
	sdk.Lower("aten::huber_loss", reducedLoss(huberLoss)),
	sdk.Lower("aten::soft_margin_loss", reducedLoss(softMarginLoss)),
	sdk.Lower("aten::binary_cross_entropy", reducedLoss(binaryCrossEntropy)),
	sdk.Lower("aten::binary_cross_entropy_with_logits", reducedLoss(binaryCrossEntropyOfLogits)),
	sdk.Lower("aten::kl_div", reducedLoss(klDivergence)),
	sdk.Lower("aten::poisson_nll_loss", reducedLoss(poissonLoss)),
	sdk.Lower("aten::hinge_embedding_loss", reducedLoss(hingeEmbeddingLoss)),
	sdk.Lower("aten::margin_ranking_loss", reducedLoss(marginRankingLoss)),
	sdk.Lower("aten::cosine_embedding_loss", reducedLoss(cosineEmbeddingLoss)),
	sdk.Lower("aten::triplet_margin_loss", reducedLoss(tripletMarginLoss)),
}

// The values of a loss's reduction argument.
const (
	lossEach = iota
	lossMean
	lossSum
)

// reducedLoss makes a rule of a formula, which gets the first two arguments in the type to compute in.
func reducedLoss(formula func(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1))
		t := lower.FloatType(lower.ResultType(x, y))
		wide := lower.ComputeType(t)
		return b.Cast(lossTotal(b, c, formula(b, c, b.Cast(x, wide), b.Cast(y, wide))), t)
	}
}

func lossTotal(b *lower.Builder, c lower.Call, each lower.Value) lower.Value {
	switch c.Int("reduction") {
	case lossMean:
		return b.Call("aten::mean", each)
	case lossSum:
		return b.Call("aten::sum", each)
	default:
		return each
	}
}

// lossWeighted multiplies by an optional tensor argument.
func lossWeighted(b *lower.Builder, c lower.Call, x lower.Value, weight string) lower.Value {
	if !c.Has(weight) {
		return x
	}
	return b.Mul(x, b.Cast(c.Tensor(weight), x.Type()))
}

func squaredError(b *lower.Builder, _ lower.Call, x, y lower.Value) lower.Value {
	return numeric.Square(b, b.Sub(x, y))
}

func absoluteError(b *lower.Builder, _ lower.Call, x, y lower.Value) lower.Value {
	return b.Op("Abs", b.Sub(x, y))
}

func smoothL1Loss(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	distance, beta := absoluteError(b, c, x, y), c.Float("beta")
	if beta == 0 {
		return distance
	}
	return b.Where(b.Less(distance, beta), b.Mul(b.Mul(distance, distance), 0.5/beta), b.Sub(distance, beta/2))
}

func huberLoss(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	distance, delta := absoluteError(b, c, x, y), c.Float("delta")
	return b.Where(b.Less(distance, delta), b.Mul(b.Mul(distance, distance), 0.5), b.Mul(b.Sub(distance, delta/2), delta))
}

func softMarginLoss(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	// PyTorch keeps the exponential in the input's type, where a half overflows early.
	grown := b.Cast(b.Op("Exp", b.Neg(b.Mul(x, y))), lower.FloatType(c.Tensor("self").Type()))
	return b.Call("aten::log1p", b.Cast(grown, x.Type()))
}

func binaryCrossEntropy(b *lower.Builder, c lower.Call, p, y lower.Value) lower.Value {
	const floor = -100 // PyTorch's, which keeps the loss finite
	ofZero, ofOne := b.Max(b.Call("aten::log1p", b.Neg(p)), floor), b.Max(b.Op("Log", p), floor)
	return lossWeighted(b, c, b.Sub(b.Mul(b.Sub(y, 1), ofZero), b.Mul(y, ofOne)), "weight")
}

func binaryCrossEntropyOfLogits(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	logP := b.Call("aten::log_sigmoid", x)
	if c.Has("pos_weight") {
		logP = b.Mul(logP, b.Add(b.Mul(b.Sub(b.Cast(c.Tensor("pos_weight"), x.Type()), 1), y), 1))
	}
	return lossWeighted(b, c, b.Sub(b.Mul(b.Sub(1, y), x), logP), "weight")
}

func klDivergence(b *lower.Builder, c lower.Call, logQ, target lower.Value) lower.Value {
	if c.Bool("log_target") {
		return b.Mul(b.Op("Exp", target), b.Sub(target, logQ))
	}
	return b.Sub(b.Call("aten::xlogy.Tensor", target, target), b.Mul(target, logQ))
}

func poissonLoss(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	rate, logRate := x, b.Op("Log", b.Add(x, c.Float("eps")))
	if c.Bool("log_input") {
		rate, logRate = b.Op("Exp", x), x
	}
	loss := b.Sub(rate, b.Mul(y, logRate))
	if !c.Bool("full") {
		return loss
	}
	stirling := b.Add(b.Sub(b.Mul(y, b.Op("Log", y)), y), b.Mul(b.Op("Log", b.Mul(y, 2*math.Pi)), 0.5))
	return b.Add(loss, b.Where(b.LessEq(y, 1), 0, stirling))
}

func hingeEmbeddingLoss(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	return b.Add(b.Where(b.Equal(y, 1), 0, b.Max(b.Sub(c.Float("margin"), x), 0)), b.Where(b.Equal(y, -1), 0, x))
}

func marginRankingLoss(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	return b.Max(b.Add(b.Mul(b.Cast(c.Tensor("target"), x.Type()), b.Sub(y, x)), c.Float("margin")), 0)
}

func cosineEmbeddingLoss(b *lower.Builder, c lower.Call, x, y lower.Value) lower.Value {
	const epsilon = 1e-12
	dot := func(u, v lower.Value) lower.Value { return b.Call("aten::sum.dim_IntList", b.Mul(u, v), []int{-1}) }
	cosine := b.Div(dot(x, y), b.Op("Sqrt", b.Mul(b.Add(dot(x, x), epsilon), b.Add(dot(y, y), epsilon))))
	target := b.Cast(c.Tensor("target"), x.Type())
	return b.Where(b.Equal(target, 1), b.Sub(1, cosine), b.Where(b.Equal(target, -1), b.Max(b.Sub(cosine, c.Float("margin")), 0), 0))
}

func tripletMarginLoss(b *lower.Builder, c lower.Call, anchor, positive lower.Value) lower.Value {
	negative := b.Cast(c.Tensor("negative"), anchor.Type())
	near, far := rowDistance(b, c, anchor, positive, false), rowDistance(b, c, anchor, negative, false)
	if c.Bool("swap") {
		far = b.Min(far, rowDistance(b, c, positive, negative, false))
	}
	return b.Max(b.Sub(b.Add(near, c.Float("margin")), far), 0)
}
