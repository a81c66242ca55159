package main

import (
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// The products with which a mixture of experts applies each expert's matrix to its own run of rows.
var groupedProducts = []sdk.Rule{
	sdk.Lower("aten::_grouped_mm", groupedProduct).Since(10),
	sdk.Lower("transformers::grouped_mm_fallback", groupedProduct).Since(10).Schema("(Tensor input, Tensor weight, Tensor offs) -> Tensor"),
}

func groupedProduct(b *lower.Builder, c lower.Call) lower.Value {
	x, weights := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1))
	t := c.Type("out_dtype", x.Type())
	if c.Has("bias") || weights.Rank() != 3 || c.Has("offs") != (x.Rank() == 2) {
		b.Decline("only rows or batches times a batch of matrices are supported, without a bias")
	}
	if x.Rank() == 3 {
		return b.Cast(b.Call("aten::bmm", x, weights), t)
	}
	groups, static := weights.Dim(0).Const()
	if !static {
		b.Decline("the number of groups must be a constant")
	}
	ends, start := b.Cast(c.Tensor("offs"), dtype.Int64), b.Ints(0)
	parts := make([]lower.Value, groups+1)
	for group := range int(groups) {
		end := b.Narrow(ends, 0, group, 1)
		rows := b.Op("Slice", x, start, end, []int{0})
		parts[group], start = b.Op("MatMul", rows, b.Gather(weights, 0, group)), end
	}
	// Rows past the last group are zeros.
	parts[groups] = b.Full(x.Type(), 0, x.Dim(0), weights.Dim(2))
	return b.Cast(elements.Leading(b, b.Concat(0, parts...), 0, x.Dim(0)), t)
}
