package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Advanced indexing, x[i, :, j], and assignment to it.
var indexing = []sdk.Rule{
	sdk.Lower("aten::index", advancedIndex),
	sdk.Lower("aten::_unsafe_index", advancedIndex),
	sdk.Lower("aten::index_put", indexPut),
	sdk.Lower("aten::_unsafe_index_put", indexPut),
	sdk.Lower("aten::_unsafe_masked_index", maskedIndex),
	sdk.Lower("aten::_unsafe_masked_index_put_accumulate", maskedIndexAdd),
}

// selection is a tensor whose indexed axes have been brought together and made one.
type selection struct {
	// merged has that axis at the place where the index's dims go in the result. positions indexes it.
	merged, positions lower.Value
	axis              int
	// The indexed axes were moved from these to those, giving a tensor of these dims.
	from, to []int
	dims     []sym.Expr
}

func isMask(index lower.Value) bool { return index.Type() == dtype.Bool || index.Type() == dtype.Uint8 }

// nonNegative turns indices that count from the end of an axis into ones that count from its start.
func nonNegative(b *lower.Builder, index lower.Value, length sym.Expr) lower.Value {
	known, ok := index.Fact().Elements()
	index = b.Cast(index, dtype.Int64)
	if ok && !slices.ContainsFunc(known, func(i sym.Expr) bool { return i.GreaterEq(sym.Int(0)) != sym.Yes }) {
		return index
	}
	return b.Where(b.Less(index, 0), b.Add(index, length), index)
}

// selectBy resolves indices, which are None for a whole axis, an integer tensor, or a mask over several axes.
func selectBy(b *lower.Builder, x lower.Value, indices []lower.Value) selection {
	var s selection
	axis, dims := 0, x.Dims()
	for _, index := range indices {
		if index.IsNone() {
			axis++
			continue
		}
		covered := 1
		if isMask(index) {
			covered = index.Rank()
		}
		if covered == 0 || axis+covered > len(dims) {
			b.Decline("an index is a scalar mask, or there are more indices than axes")
		}
		length := sym.Product(dims[axis : axis+covered]...)
		if isMask(index) {
			index = truePositions(b, index)
		} else {
			index = nonNegative(b, index, length)
		}
		if !s.positions.IsNone() {
			index = b.Add(b.Mul(s.positions, length), index)
		}
		s.positions, s.from = index, append(s.from, lower.Axes(axis, axis+covered)...)
		axis += covered
	}
	if len(s.from) == 0 {
		b.Fail("there is no index tensor")
	}
	if adjacent := s.from[len(s.from)-1]-s.from[0] == len(s.from)-1; adjacent {
		s.axis = s.from[0]
	}
	s.to = lower.Axes(s.axis, s.axis+len(s.from))
	moved := movedAxes(b, x, len(dims), s.from, s.to)
	s.dims = moved.Dims()
	end := s.axis + len(s.to)
	s.merged = b.Reshape(moved, slices.Replace(moved.Dims(), s.axis, end, sym.Product(s.dims[s.axis:end]...))...)
	return s
}

// onlyIndex returns the one index that is not None and its axis, if there is just one.
func onlyIndex(indices []lower.Value) (lower.Value, int, bool) {
	given := func(index lower.Value) bool { return !index.IsNone() }
	axis := slices.IndexFunc(indices, given)
	if axis < 0 || slices.ContainsFunc(indices[axis+1:], given) {
		return lower.Value{}, 0, false
	}
	return indices[axis], axis, true
}

func advancedIndex(b *lower.Builder, c lower.Call) lower.Value {
	return indexed(b, c.Tensor("self"), c.Tensors("indices"))
}

func indexed(b *lower.Builder, x lower.Value, indices []lower.Value) lower.Value {
	if index, axis, ok := onlyIndex(indices); ok && !isMask(index) && b.Opset() >= 11 {
		return b.Gather(x, axis, index)
	}
	s := selectBy(b, x, indices)
	return b.Gather(s.merged, s.axis, s.positions)
}

// maskedIndex is x[indices] where mask is true, and fill elsewhere.
func maskedIndex(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Where(c.Tensor("mask"), indexed(b, x, clampedIndices(b, c)), b.Const(x.Type(), c.Tensor("fill")))
}

func maskedIndexAdd(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::index_put", c.Tensor("self"), clampedIndices(b, c), b.Where(c.Tensor("mask"), c.Tensor("values"), 0), true)
}

// clampedIndices returns the indices of a masked operator, which may be out of range where the mask is false.
func clampedIndices(b *lower.Builder, c lower.Call) []lower.Value {
	x, indices := c.Tensor("self"), c.Tensors("indices")
	if x.Count().Is(0) {
		b.Decline("it indexes an empty tensor")
	}
	for axis, index := range indices {
		if !index.IsNone() {
			indices[axis] = b.Clip(b.Cast(index, dtype.Int64), x.Dim(axis).Neg(), x.Dim(axis).AddInt(-1))
		}
	}
	return indices
}

func indexPut(b *lower.Builder, c lower.Call) lower.Value {
	x, indices, accumulate := c.Tensor("self"), c.Tensors("indices"), c.Bool("accumulate")
	values := b.Const(x.Type(), c.Tensor("values"))
	if mask, axis, ok := onlyIndex(indices); ok && isMask(mask) {
		// Values that are the same for every selected position need no positions.
		trailing := x.Rank() - axis - mask.Rank()
		if extra := values.Rank() - trailing; extra <= 0 || sym.Product(values.Dims()[:extra]...).Is(1) {
			if values = b.Squeeze(values, lower.Axes(0, extra)...); accumulate {
				values = b.Add(x, values)
			}
			return b.Where(b.Unsqueeze(b.Cast(mask, dtype.Bool), lower.Axes(mask.Rank(), mask.Rank()+trailing)...), values, x)
		}
	}
	s := selectBy(b, x, indices)
	count, rest := s.positions.Count(), s.merged.Dims()
	values = assigned(b, values, x.Type(), slices.Concat(rest[:s.axis], s.positions.Dims(), rest[s.axis+1:]))
	rest[s.axis] = count
	op := "aten::index_copy"
	if accumulate {
		op = "aten::index_add"
	}
	updated := b.Call(op, s.merged, s.axis, b.Reshape(s.positions, count), b.Reshape(values, rest...))
	return movedAxes(b, b.Reshape(updated, s.dims...), x.Rank(), s.to, s.from)
}
