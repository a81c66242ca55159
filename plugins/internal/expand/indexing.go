package expand

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var indexing = []sdk.Rule{
	One("Gather", gatherBySlices),
	One("GatherElements", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Call("aten::gather", n.Input(0), axisOf(n), elementIndices(b, n))
	}),
	One("GatherND", gatherND),
	One("ScatterElements", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		reduce := torchReduction(n)
		if reduce == "" {
			b.Decline("ScatterElements is expanded only with a reduction")
		}
		return b.Call("aten::scatter_reduce.two", n.Input(0), axisOf(n), elementIndices(b, n), n.Input(2), reduce)
	}),
	One("ScatterND", scatterND),
	One("TensorScatter", tensorScatter),
	One("OneHot", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		indices, depth := b.Cast(n.Input(0), dtype.Int64), b.SizeOf(n.Input(1))
		rank := n.Input(0).Rank() + 1
		axis := lower.Axis(n.Int("axis"), rank)
		hot := b.Equal(b.Unsqueeze(wrapped(b, indices, depth), axis), numeric.Along(b, b.Iota(depth), axis, rank))
		return b.Where(hot, b.Gather(n.Input(2), 0, 1), b.Gather(n.Input(2), 0, 0))
	}),
}

// gatherBySlices takes only constant indices. A guard's check relies on Gather failing at a computed one.
func gatherBySlices(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, axis := n.Input(0), axisOf(n)
	elements, _ := n.Input(1).Fact().Elements()
	indices, constant := sym.Consts(elements)
	if !constant || len(indices) == 0 {
		b.Decline("its indices must be constant")
	}
	var parts []lower.Value
	for first := 0; first < len(indices); {
		end := first + 1
		for end < len(indices) && indices[end] == indices[end-1]+1 && indices[end] != 0 {
			end++
		}
		parts, first = append(parts, b.Narrow(x, axis, lower.FromStart(sym.Int(indices[first]), x.Dim(axis)), end-first)), end
	}
	return b.Reshape(b.Concat(axis, parts...), n.Result().Dims()...)
}

// wrapped returns indices into an axis of that length, none of which is negative.
func wrapped(b *lower.Builder, indices lower.Value, length sym.Expr) lower.Value {
	elements, known := indices.Fact().Elements()
	if known && !slices.ContainsFunc(elements, func(e sym.Expr) bool { return e.GreaterEq(sym.Int(0)) != sym.Yes }) {
		return indices
	}
	return b.Where(b.Less(indices, 0), b.Add(indices, length), indices)
}

func elementIndices(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	return b.Cast(wrapped(b, n.Input(1), n.Input(0).Dim(n.Int("axis"))), dtype.Int64)
}

// flatten takes as one the axes of data that tuples index, and the batch axes before them. It returns the position there of each tuple.
func flatten(b *lower.Builder, data, tuples lower.Value, batch int) (rows, positions lower.Value) {
	dims, rank := data.Dims(), tuples.Rank()-1
	end := batch + number(b, tuples.Dim(-1), "number of indexed axes")
	if end > len(dims) || batch > rank {
		b.Fail("it indexes %d axes of %d", end, len(dims))
	}
	positions, tuples = b.Const(dtype.Int64, 0), b.Cast(tuples, dtype.Int64)
	for axis, length := range dims[:end] {
		var index lower.Value
		if axis < batch {
			index = numeric.Along(b, b.Iota(length), axis, rank)
		} else {
			index = wrapped(b, b.Gather(tuples, rank, axis-batch), length)
		}
		positions = b.Add(b.Mul(positions, length), index)
	}
	return b.Reshape(data, slices.Concat([]sym.Expr{sym.Product(dims[:end]...)}, dims[end:])...), positions
}

func gatherND(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	rows, positions := flatten(b, n.Input(0), n.Input(1), n.Int("batch_dims"))
	return b.Gather(rows, 0, positions)
}

func scatterND(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	rows, positions := flatten(b, n.Input(0), n.Input(1), 0)
	dims := rows.Dims()
	dims[0] = positions.Count()
	indices := b.Expand(numeric.Along(b, b.Reshape(positions, dims[0]), 0, len(dims)), dims...)
	updates := b.Reshape(n.Input(2), dims...)
	if reduce := torchReduction(n); reduce != "" {
		rows = b.Call("aten::scatter_reduce.two", rows, 0, indices, updates, reduce)
	} else {
		rows = b.Scatter(rows, 0, indices, updates)
	}
	return b.Reshape(rows, n.Input(0).Dims()...)
}

// torchReduction returns PyTorch's name for a scatter's reduction, or "" if it has none.
func torchReduction(n *lower.MatchedNode) string {
	return map[string]string{"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}[n.String("reduction")]
}

func tensorScatter(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	cache, update, axis := n.Input(0), n.Input(1), axisOf(n)
	at := numeric.Along(b, b.Iota(update.Dim(axis)), axis, cache.Rank())
	if starts := n.Input(2); !starts.IsNone() {
		at = b.Add(at, numeric.Along(b, starts, 0, cache.Rank()))
	}
	if n.String("mode") == "circular" {
		at = b.Call("aten::remainder.Scalar", at, cache.Dim(axis))
	}
	return b.Scatter(cache, axis, b.Expand(at, update.Dims()...), update)
}
