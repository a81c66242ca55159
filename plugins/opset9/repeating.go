package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var repeating = []sdk.Rule{
	sdk.Lower("aten::expand", expandTo),
	sdk.Lower("aten::expand_copy", expandTo),
	sdk.Lower("aten::broadcast_to", expandTo),
	sdk.Lower("aten::expand_as", expandAs),
	sdk.Lower("prims::broadcast_in_dim", broadcastInDim),
	sdk.Lower("aten::broadcast_tensors", broadcastTensors),
	sdk.Lower("aten::sum_to_size", sumToSize),
	sdk.Lower("aten::meshgrid", meshgrid),
	sdk.Lower("aten::cartesian_prod", cartesianProd),
	sdk.Lower("aten::combinations", combinations),
	sdk.Lower("aten::repeat", repeatWhole),
	sdk.Lower("aten::tile", repeatWhole),
	sdk.Lower("aten::repeat_interleave.Tensor", repeatIndices),
	sdk.Lower("aten::repeat_interleave", repeatInterleave),
}

func expandTo(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("implicit")
	x, sizes := c.Tensor("self"), c.Sizes("size")
	for i, size := range sizes {
		if size.Is(-1) {
			sizes[i] = x.Dim(i - len(sizes))
		}
	}
	return b.Expand(x, sizes...)
}

func expandAs(b *lower.Builder, c lower.Call) lower.Value {
	return b.Expand(c.Tensor("self"), c.Tensor("other").Dims()...)
}

func broadcastInDim(b *lower.Builder, c lower.Call) lower.Value {
	sizes, kept := c.Sizes("shape"), c.Ints("broadcast_dimensions")
	added := slices.DeleteFunc(lower.Axes(0, len(sizes)), func(axis int) bool { return slices.Contains(kept, axis) })
	return b.Expand(b.Unsqueeze(c.Tensor("a"), added...), sizes...)
}

func broadcastTensors(b *lower.Builder, c lower.Call) []lower.Value {
	tensors := c.Tensors("tensors")
	dims := b.BroadcastDims(tensors...)
	for i, x := range tensors {
		tensors[i] = b.Expand(x, dims...)
	}
	return tensors
}

// sumToSize undoes a broadcast.
func sumToSize(b *lower.Builder, c lower.Call) lower.Value {
	x, sizes := c.Tensor("self"), c.Sizes("size")
	added := x.Rank() - len(sizes)
	axes := slices.DeleteFunc(lower.Axes(0, x.Rank()), func(axis int) bool {
		return axis >= added && (!sizes[axis-added].Is(1) || x.Dim(axis).Is(1))
	})
	if len(axes) == 0 {
		return x
	}
	return b.Reshape(b.Call("aten::sum.dim_IntList", x, axes, true), sizes...)
}

func meshgrid(b *lower.Builder, c lower.Call) []lower.Value {
	vectors := c.Tensors("tensors")
	if xy := c.Has("indexing") && c.String("indexing") == "xy"; !xy || len(vectors) < 2 {
		return gridOf(b, vectors)
	}
	slices.Reverse(vectors[:2])
	grid := gridOf(b, vectors)
	slices.Reverse(grid[:2])
	return grid
}

// gridOf spreads each vector along its own axis of a grid.
func gridOf(b *lower.Builder, vectors []lower.Value) []lower.Value {
	dims, grid := make([]sym.Expr, len(vectors)), make([]lower.Value, len(vectors))
	for i, v := range vectors {
		dims[i] = v.Count()
	}
	for i, v := range vectors {
		grid[i] = b.Expand(onAxis(b, v, i, len(dims)), dims...)
	}
	return grid
}

func cartesianProd(b *lower.Builder, c lower.Call) lower.Value {
	grid := gridOf(b, c.Tensors("tensors"))
	if len(grid) == 1 {
		return grid[0]
	}
	for i, x := range grid {
		grid[i] = raveled(b, x)
	}
	return stacked(b, 1, grid)
}

func combinations(b *lower.Builder, c lower.Call) lower.Value {
	x, r, repeats := c.Tensor("self"), c.Int("r"), c.Bool("with_replacement")
	if r == 0 {
		return b.Full(x.Type(), 0, sym.Int(0))
	}
	// The positions in the grid of all index tuples where the indices rise.
	indices, rising := b.Iota(x.Count()), b.Full(dtype.Bool, true, x.Count())
	for axis := 1; axis < r; axis++ {
		previous := b.Unsqueeze(indices, 1)
		if repeats {
			previous = b.Sub(previous, 1)
		}
		rising = b.And(b.Unsqueeze(rising, axis), b.Less(previous, indices))
	}
	return b.Gather(x, 0, b.Transpose(b.Op("NonZero", rising), 1, 0))
}

func repeatWhole(b *lower.Builder, c lower.Call) lower.Value {
	x, repeats := c.Tensor("self"), c.Sizes(c.Arg(1))
	repeats = append(sym.Ones(x.Rank()-len(repeats)), repeats...)
	x = b.Unsqueeze(x, lower.Axes(0, len(repeats)-x.Rank())...)
	if allOne(repeats) {
		return x
	}
	return b.Op("Tile", x, repeats)
}

func repeatInterleave(b *lower.Builder, c lower.Call) lower.Value {
	x, repeats, axis := c.Tensor("self"), c.Tensor("repeats"), 0
	if c.Has("dim") {
		axis = c.Axis("dim", x.Rank())
	} else {
		x = raveled(b, x)
	}
	if !repeats.Count().Is(1) {
		return b.Gather(x, axis, repeatIndices(b, c))
	}
	c.Ignore("output_size")
	dims, times := x.Dims(), sym.Max(b.SizeOf(repeats), sym.Int(0))
	copies := b.Expand(b.Unsqueeze(x, axis+1), slices.Insert(x.Dims(), axis+1, times)...)
	dims[axis] = dims[axis].Mul(times)
	return b.Reshape(copies, dims...)
}

// repeatIndices gives each index i repeats[i] times: the rows of the ones in a table with that many in row i.
func repeatIndices(b *lower.Builder, c lower.Call) lower.Value {
	repeats := c.Tensor("repeats")
	counts := b.Cast(repeats, dtype.Int64)
	most := b.Call("aten::max", b.Concat(0, counts, b.Ints(0)))
	indices := b.Gather(b.Op("NonZero", b.Less(b.Iota(most), b.Unsqueeze(counts, 1))), 0, 0)
	if c.Has("output_size") {
		indices = b.Declare(b.Op("Reshape", indices, []sym.Expr{c.Size("output_size")}), dtype.Int64, c.Size("output_size"))
	}
	return b.Cast(indices, repeats.Type())
}
