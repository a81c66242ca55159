package main

import (
	"math"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var embeddings = []sdk.Rule{
	sdk.Lower("aten::embedding.default", embedding).Example("aten::embedding(w: f32[10,4], i: i64[B,S])"),
	sdk.Lower("aten::embedding_renorm.default", embeddingRenorm),
	sdk.Lower("aten::embedding_bag.default", embeddingBag),
	sdk.Lower("aten::embedding_bag.padding_idx", embeddingBag),
	sdk.Lower("aten::_embedding_bag.default", embeddingBag),
	sdk.Lower("aten::_embedding_bag_forward_only.default", embeddingBag),
}

func embedding(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("padding_idx", "scale_grad_by_freq", "sparse") // they shape only the gradient
	return b.Gather(c.Tensor("weight"), 0, c.Tensor("indices"))
}

// embeddingRenorm shortens those of the named rows that are longer than max_norm.
func embeddingRenorm(b *lower.Builder, c lower.Call) lower.Value {
	weight, limit := c.Tensor("self"), c.Float("max_norm")
	norms := b.Call("aten::linalg_vector_norm", weight, c.Float("norm_type"), []int{1}, true)
	indices := b.Cast(b.Reshape(c.Tensor("indices"), sym.Int(-1)), dtype.Int64)
	named := b.Call("aten::index_fill.int_Scalar", b.Full(dtype.Float32, 0, weight.Dim(0), sym.Int(1)), 0, indices, 1)
	shortened := b.Mul(weight, b.Div(limit, b.Add(norms, 1e-7)))
	return b.Where(b.And(b.Greater(named, 0), b.Greater(norms, limit)), shortened, weight)
}

// embeddingBag pads every bag to the length of the longest, so that one reduction serves them all and no loop is needed.
func embeddingBag(b *lower.Builder, c lower.Call) []lower.Value {
	const sum, mean, greatest = 0, 1, 2
	c.Ignore("scale_grad_by_freq", "sparse")
	if c.Wanted(1) || c.Wanted(2) || c.Wanted(3) {
		b.Decline("the results after the first serve the backward pass and differ between PyTorch's kernels")
	}
	weight, indices := c.Tensor("weight"), b.Cast(c.Tensor("indices"), dtype.Int64)
	t, count := lower.ComputeType(weight.Type()), indices.Count()
	positions, used, bags := bagPositions(b, c, count)
	// A position that is not used reads one added element, as there may be no other.
	read := func(x lower.Value) lower.Value {
		return b.Gather(b.Concat(0, b.Reshape(x, count), b.Cast(b.Ints(0), x.Type())), 0, positions)
	}
	rows := read(indices)
	if c.Has("padding_idx") {
		padding := c.Size("padding_idx")
		if c.Name() == "aten::embedding_bag" {
			padding = padding.Mod(weight.Dim(0))
		}
		used = b.And(used, b.Not(b.Equal(rows, padding)))
	}
	used = b.Unsqueeze(used, 2)
	members, sizes := b.Cast(b.Gather(weight, 0, rows), t), b.Reduce("ReduceSum", b.Cast(used, t), []int{1}, false)
	if c.Has("per_sample_weights") {
		members = b.Mul(members, b.Unsqueeze(read(b.Cast(c.Tensor("per_sample_weights"), t)), 2))
	}
	y := b.Reduce("ReduceSum", b.Where(used, members, 0), []int{1}, false)
	switch mode := c.Int("mode"); mode {
	case sum:
	case mean:
		y = b.Div(y, b.Max(sizes, 1))
	case greatest:
		y = b.Where(b.Greater(sizes, 0), b.Reduce("ReduceMax", b.Where(used, members, math.Inf(-1)), []int{1}, false), 0)
	default:
		b.Fail("mode is %d, and not 0, 1 or 2", mode)
	}
	return []lower.Value{b.Declare(b.Cast(y, weight.Type()), weight.Type(), bags, weight.Dim(1)), {}, {}, {}}
}

// bagPositions returns, with dims [bags, longest], which of count indices each bag has. Where used is false, that is count.
func bagPositions(b *lower.Builder, c lower.Call, count sym.Expr) (positions, used lower.Value, bags sym.Expr) {
	bounds := b.Cast(c.Tensor("offsets"), dtype.Int64)
	bags = bounds.Dim(0).AddInt(-1)
	if !c.Bool("include_last_offset") {
		bounds, bags = b.Concat(0, bounds, b.Sizes(count)), bags.AddInt(1)
	}
	starts, ends := stretch(b, bounds, 0, 0, -1), stretch(b, bounds, 0, 1, 0)
	positions = b.Add(b.Unsqueeze(starts, 1), b.Iota(longest(b, b.Sub(ends, starts))))
	used = b.Less(positions, b.Unsqueeze(ends, 1))
	return b.Where(used, positions, count), used, bags
}
