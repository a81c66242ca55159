package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// These draw from the same distributions as PyTorch, but not the same numbers.
var randomness = []sdk.Rule{
	sdk.Lower("aten::rand", randomFactory("RandomUniformLike")),
	sdk.Lower("aten::rand_like", randomFactory("RandomUniformLike")),
	sdk.Lower("aten::randn", randomFactory("RandomNormalLike")),
	sdk.Lower("aten::randn_like", randomFactory("RandomNormalLike")),
	sdk.Lower("aten::randint", randomIntegers),
	sdk.Lower("aten::randint_like", randomIntegers),
	sdk.Lower("aten::uniform", randomUniform),
	sdk.Lower("aten::normal", randomNormal),
	sdk.Lower("aten::normal_functional", randomNormal),
	sdk.Lower("aten::bernoulli", randomBernoulli),
	sdk.Lower("aten::multinomial", randomMultinomial),
}

// drawn returns samples of a standard distribution, in t's compute type.
func drawn(b *lower.Builder, c lower.Call, op string, t dtype.Type, dims []sym.Expr) lower.Value {
	if c.Has("generator") {
		b.Decline("a model cannot use a torch.Generator")
	}
	layer.NeedKernel(b, op)
	return b.Op(op, b.Full(lower.ComputeType(lower.FloatType(t)), 0, dims...))
}

func randomFactory(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		t, dims := newTensor(c, dtype.Float32)
		return b.Cast(drawn(b, c, op, t, dims), t)
	}
}

func randomIntegers(b *lower.Builder, c lower.Call) lower.Value {
	t, dims := newTensor(c, dtype.Int64)
	var low sym.Expr
	if c.Has("low") {
		low = c.Size("low")
	}
	scaled := b.Mul(drawn(b, c, "RandomUniformLike", dtype.Float64, dims), c.Size("high").Sub(low))
	return b.Cast(b.Add(b.Cast(scaled, dtype.Int64), low), t)
}

func randomUniform(b *lower.Builder, c lower.Call) lower.Value {
	t, dims := newTensor(c, dtype.Float32)
	from := c.Float("from")
	return b.Cast(b.Add(b.Mul(drawn(b, c, "RandomUniformLike", t, dims), c.Float("to")-from), from), t)
}

func randomNormal(b *lower.Builder, c lower.Call) lower.Value {
	mean, std := c.Tensor("mean"), c.Tensor("std")
	t, dims := newTensor(c, lower.FloatType(lower.ResultType(mean, std)))
	if !mean.IsNumber() || !std.IsNumber() {
		dims = b.BroadcastDims(mean, std)
	}
	samples := drawn(b, c, "RandomNormalLike", t, dims)
	return b.Cast(b.Add(b.Mul(samples, b.Const(samples.Type(), std)), b.Const(samples.Type(), mean)), t)
}

func randomBernoulli(b *lower.Builder, c lower.Call) lower.Value {
	t, dims := newTensor(c, dtype.Float32)
	p := c.Tensor("self")
	if c.Has("p") {
		p = c.Tensor("p")
	}
	if p.IsNumber() {
		layer.NeedTraining(b, "it draws a mask, as active dropout and stochastic depth do")
	}
	samples := drawn(b, c, "RandomUniformLike", t, dims)
	return b.Cast(b.Less(samples, b.Const(samples.Type(), p)), t)
}

// randomMultinomial races exponential clocks, one for each category with its weight as the rate.
// They ring in the order of a draw without replacement, and each draw with replacement has a race of its own.
func randomMultinomial(b *lower.Builder, c lower.Call) lower.Value {
	weights, count := c.Tensor("self"), c.Size("num_samples")
	weights = numeric.Widen(b, weights)
	dims, last := weights.Dims(), weights.Rank()-1
	replacement := c.Bool("replacement") || count.Is(1)
	if replacement {
		weights, dims = b.Unsqueeze(weights, last), slices.Insert(dims, last, count)
	}
	// Keeping the draw off 0 keeps the time finite, so a weight of 0 always loses.
	times := b.Neg(b.Op("Log", b.Max(drawn(b, c, "RandomUniformLike", weights.Type(), dims), 1e-30)))
	if replacement {
		return b.Op("ArgMax", b.Div(weights, times), lower.Attrs{"axis": last + 1, "keepdims": false})
	}
	return b.CallN(2, "aten::topk", b.Div(weights, times), count)[1]
}
