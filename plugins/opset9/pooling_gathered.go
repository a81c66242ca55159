package main

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// gatheredWindows lists the elements of each window along one axis, for windows that no pooling operator can place.
type gatheredWindows struct {
	// positions has dims [count, width]. A window with fewer elements repeats one.
	positions    lower.Value
	count, width sym.Expr
}

// sumGathered replaces an axis, which has so many after it, by a sum for each row of positions. Those that are not used
// are dropped and not weighted by 0, which would turn an infinity into NaN.
func sumGathered(b *lower.Builder, x lower.Value, axis, after int, positions, used lower.Value) lower.Value {
	terms := b.Where(b.Unsqueeze(used, lower.Axes(2, 2+after)...), b.Gather(x, axis, positions), 0)
	return b.Reduce("ReduceSum", terms, []int{axis + 1}, false)
}

// maxOverGatheredWindow is maxOverWindow for what MaxPool does not take.
func maxOverGatheredWindow(b *lower.Builder, c lower.Call, x lower.Value, w poolWindow) []lower.Value {
	windows := make([]gatheredWindows, len(w.in))
	var missed lower.Value
	for i, in := range w.in {
		starts := b.Unsqueeze(b.Sub(b.Mul(b.Iota(w.count(i)), w.stride[i]), w.before[i]), 1)
		at := b.Add(starts, b.Mul(b.Iota(w.kernel[i]), w.dilation[i]))
		// The window's first element past the padding stands in for those outside the input.
		skipped := b.Div(b.Max(b.Sub(w.dilation[i]-1, starts), 0), w.dilation[i])
		first := b.Add(starts, b.Mul(skipped, w.dilation[i]))
		at = b.Where(b.And(b.Greater(at, -1), b.Less(at, in)), at, first)
		windows[i] = gatheredWindows{at, w.count(i), sym.Int(int64(w.kernel[i]))}
		if w.canMiss(i) != sym.No {
			outside := b.Reshape(b.GreaterEq(first, in), beforeOnes(w.count(i), len(w.in)-i)...)
			if !missed.IsNone() {
				outside = b.Or(missed, outside)
			}
			missed = outside
		}
	}
	return maxOverGathered(b, c, x, windows, missed)
}

// maxOverGathered is maxOverWindow for windows that are listed, one list for each of the last axes.
// missed is None, or true for a window that lies outside the input.
func maxOverGathered(b *lower.Builder, c lower.Call, x lower.Value, windows []gatheredWindows, missed lower.Value) []lower.Value {
	first := x.Rank() - len(windows)
	outer, in := x.Dims()[:first], x.Dims()[first:]
	table, out, width := joinWindows(b, in, windows)
	elements := b.Reshape(x, append(outer, sym.Product(in...))...)
	if missed.IsNone() {
		elements = b.Gather(elements, first, table)
	} else {
		elements = b.Where(missed, neutralFor("amax", x.Type()), b.Gather(elements, first, b.Where(missed, 0, table)))
	}
	results := make([]lower.Value, c.Results())
	results[0] = b.Call("aten::amax", elements, []int{-1})
	if c.Wanted(1) {
		count := sym.Product(out...)
		rows := b.Reshape(b.Mul(b.Iota(count), width), out...)
		results[1] = b.Gather(b.Reshape(table, count.Mul(width)), 0, b.Add(rows, b.Call("aten::argmax", elements, -1)))
	}
	return results
}

// joinWindows crosses the windows of several axes. The table has dims [out..., width] and holds positions in the
// flattened axes, in the order in which PyTorch visits them, so that the same one of equal elements comes first.
func joinWindows(b *lower.Builder, in []sym.Expr, windows []gatheredWindows) (table lower.Value, out []sym.Expr, width sym.Expr) {
	width = sym.Int(1)
	for i, w := range windows {
		dims := sym.Ones(2 * len(in))
		dims[i], dims[len(in)+i] = w.count, w.width
		positions := b.Reshape(w.positions, dims...)
		if i > 0 {
			positions = b.Add(b.Mul(table, in[i]), positions)
		}
		table, out, width = positions, append(out, w.count), width.Mul(w.width)
	}
	return b.Reshape(table, append(slices.Clip(out), width)...), out, width
}
