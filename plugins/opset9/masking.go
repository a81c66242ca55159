package main

import (
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Operators whose results follow the true elements of a tensor.
var masking = []sdk.Rule{
	sdk.Lower("aten::nonzero", nonzero),
	sdk.Lower("aten::argwhere", nonzero),
	sdk.Lower("aten::nonzero_numpy", nonzeroByAxis),
	sdk.Lower("aten::where.default", nonzeroByAxis),
	sdk.Lower("aten::nonzero_static", nonzeroStatic),
	sdk.Lower("aten::masked_select", maskedSelect),
	sdk.Lower("aten::masked_scatter", maskedScatter),
}

// truePositions returns where in the flattened tensor the elements that are not zero lie.
func truePositions(b *lower.Builder, x lower.Value) lower.Value {
	return b.Gather(b.Op("NonZero", raveled(b, b.Cast(x, dtype.Bool))), 0, 0)
}

func nonzero(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	if x.Rank() == 0 {
		return b.Full(dtype.Int64, 0, truePositions(b, x).Count(), sym.Int(0))
	}
	return b.Transpose(b.Op("NonZero", b.Cast(x, dtype.Bool)), 1, 0)
}

func nonzeroByAxis(b *lower.Builder, c lower.Call) []lower.Value {
	coordinates := b.Op("NonZero", elements.Vector(b, b.Cast(c.Tensor(c.Arg(0)), dtype.Bool)))
	vectors := make([]lower.Value, c.Results())
	for axis := range vectors {
		vectors[axis] = b.Gather(coordinates, 0, axis)
	}
	return vectors
}

func nonzeroStatic(b *lower.Builder, c lower.Call) lower.Value {
	size := c.Size("size")
	filler := b.Full(dtype.Int64, c.Size("fill_value"), size, sym.Int(int64(c.Tensor("self").Rank())))
	if filler.Count().Is(0) {
		return filler
	}
	return b.Gather(b.Concat(0, nonzero(b, c), filler), 0, b.Iota(size))
}

func maskedSelect(b *lower.Builder, c lower.Call) lower.Value {
	x, mask := c.Tensor("self"), c.Tensor("mask")
	dims := b.BroadcastDims(x, mask)
	return b.Gather(raveled(b, b.Expand(x, dims...)), 0, truePositions(b, b.Expand(mask, dims...)))
}

func maskedScatter(b *lower.Builder, c lower.Call) lower.Value {
	x, mask, src := c.Tensor("self"), c.Tensor("mask"), raveled(b, c.Tensor("source"))
	dims := b.BroadcastDims(x, mask)
	positions := truePositions(b, b.Expand(mask, dims...))
	filled := b.Call("aten::index_copy", raveled(b, b.Expand(x, dims...)), 0, positions, elements.Leading(b, src, 0, positions.Count()))
	return b.Reshape(filled, dims...)
}
