package main

import (
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var distances = []sdk.Rule{
	sdk.Lower("aten::cdist", cdist),
	sdk.Lower("aten::_cdist_forward", cdist),
	sdk.Lower("aten::_euclidean_dist", cdist),
	sdk.Lower("aten::pdist", pdist),
	sdk.Lower("aten::_pdist_forward", pdist),
	sdk.Lower("aten::pairwise_distance", pairwiseDistance),
	sdk.Lower("aten::cosine_similarity", cosineSimilarity),
}

// lastAxisNorm returns the p-norms of the vectors along the last axis.
func lastAxisNorm(b *lower.Builder, x lower.Value, p float64, keep bool) lower.Value {
	return b.Call("aten::linalg_vector_norm", x, p, []int{-1}, keep)
}

// cdist subtracts every pair. That takes more memory than expanding the square, but does not cancel for close points.
func cdist(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("compute_mode")
	x, y, p := c.Tensor("x1"), c.Tensor("x2"), normOrder(c)
	differences := b.Sub(b.Unsqueeze(x, -2), b.Unsqueeze(y, -3))
	if x.Dim(-1).Is(0) {
		return b.Full(x.Type(), 0, differences.Dims()[:differences.Rank()-1]...)
	}
	return lastAxisNorm(b, differences, p, false)
}

func pdist(b *lower.Builder, c lower.Call) lower.Value {
	x, p := c.Tensor("self"), c.Float("p")
	n := x.Dim(0)
	count := n.Mul(n.AddInt(-1)).DivInt(2)
	if x.Dim(1).Is(0) || count.Is(0) {
		return b.Full(x.Type(), 0, count)
	}
	pairs := b.Op("NonZero", b.Greater(diagonalNumbers(b, n, n), 0))
	rows := func(side int) lower.Value {
		return b.Gather(x, 0, elements.Leading(b, b.Gather(pairs, 0, side), 0, count))
	}
	return lastAxisNorm(b, b.Sub(rows(0), rows(1)), p, false)
}

func pairwiseDistance(b *lower.Builder, c lower.Call) lower.Value {
	return rowDistance(b, c, c.Tensor("x1"), c.Tensor("x2"), c.Bool("keepdim"))
}

func rowDistance(b *lower.Builder, c lower.Call, x, y lower.Value, keep bool) lower.Value {
	difference := b.Sub(b.Promote(x, y))
	return lastAxisNorm(b, b.Add(b.Cast(difference, lower.FloatType(difference.Type())), c.Tensor("eps")), c.Float("p"), keep)
}

func cosineSimilarity(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("x1"), c.Tensor("x2")
	t, dims, axes := lower.ResultType(x, y), b.BroadcastDims(x, y), []int{c.Int("dim")}
	unit := func(v lower.Value) lower.Value {
		v = b.Expand(b.Cast(v, lower.ComputeType(t)), dims...)
		return b.Div(v, b.Max(b.Call("aten::linalg_vector_norm", v, 2, axes, true), c.Tensor("eps")))
	}
	return b.Cast(b.Call("aten::sum.dim_IntList", b.Mul(unit(x), unit(y)), axes), t)
}
