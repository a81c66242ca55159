package main

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var strided = []sdk.Rule{
	sdk.Lower("aten::as_strided", asStrided).Strided(),
	sdk.Lower("aten::as_strided_copy", asStrided).Strided(),
	sdk.Lower("aten::as_strided_scatter", asStridedScatter).Strided(),
	sdk.Lower("aten::sym_stride.int", strideOfAxis).Strided(),
	sdk.Lower("aten::sym_storage_offset", storageOffset).Strided(),
}

// memoryOrder returns the axes of x from the one with the largest stride to the one with the smallest.
// It declines if x has gaps or repeats in memory, since the model holds only its elements.
func memoryOrder(b *lower.Builder, layout lower.Layout) []int {
	order := lower.Axes(0, len(layout.Sizes))
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(layout.Strides[j], layout.Strides[i]) })
	dense := int64(1)
	for _, axis := range slices.Backward(order) {
		if layout.Sizes[axis] > 1 && layout.Strides[axis] != dense {
			b.Decline("it depends on the memory under a tensor that has gaps or repeats")
		}
		dense *= max(layout.Sizes[axis], 1)
	}
	return order
}

// stridedPositions returns where in memory each element of such a tensor is, and where the last one is.
func stridedPositions(b *lower.Builder, sizes, strides []sym.Expr, offset sym.Expr) (positions lower.Value, last sym.Expr) {
	positions, last = b.Const(dtype.Int64, offset), offset
	for axis, size := range sizes {
		steps := numeric.Along(b, b.Mul(b.Iota(size), strides[axis]), axis, len(sizes))
		positions, last = b.Add(positions, steps), last.Add(size.AddInt(-1).Mul(strides[axis]))
	}
	return positions, last
}

func asStrided(b *lower.Builder, c lower.Call) lower.Value {
	memory, _, positions := inMemory(b, c)
	return b.Gather(raveled(b, memory), 0, positions)
}

func asStridedScatter(b *lower.Builder, c lower.Call) lower.Value {
	memory, order, positions := inMemory(b, c)
	return movedAxes(b, putAt(b, memory, positions, c.Tensor("src")), len(order), lower.Axes(0, len(order)), order)
}

// inMemory returns self with its axes in the order of memory, and the positions in it that the call's strides reach.
func inMemory(b *lower.Builder, c lower.Call) (memory lower.Value, order []int, positions lower.Value) {
	x, sizes, strides := c.Tensor("self"), c.Sizes("size"), c.Sizes("stride")
	layout, offset := c.Layout(x), sym.Int(0)
	if c.Has("storage_offset") {
		if offset = c.Size("storage_offset"); layout.Offset != 0 {
			b.Decline("it reads from an offset into the memory of a larger tensor")
		}
	}
	positions, last := stridedPositions(b, sizes, strides, offset)
	if last.GreaterEq(x.Count()) == sym.Yes && !sym.Product(sizes...).Is(0) {
		b.Decline("it reads memory past the end of its input")
	}
	order = memoryOrder(b, layout)
	return b.Transpose(x, order...), order, positions
}

func strideOfAxis(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	order, stride := memoryOrder(b, c.Layout(x)), sym.Int(1)
	for _, inner := range order[slices.Index(order, c.Axis("dim", x.Rank()))+1:] {
		stride = stride.Mul(x.Dim(inner))
	}
	return b.Size(stride)
}

func storageOffset(b *lower.Builder, c lower.Call) lower.Value {
	if c.Layout(c.Tensor("self")).Offset != 0 {
		b.Decline("it depends on where a view lies in the memory of a larger tensor")
	}
	return b.Size(sym.Int(0))
}
