package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var orderStatistics = slices.Concat(
	numeric.Rules(sortAlong, "aten::sort"),
	numeric.Rules(argsort, "aten::argsort"),
	numeric.Rules(msort, "aten::msort"),
	numeric.Rules(topK, "aten::topk"),
	numeric.Rules(kthValue, "aten::kthvalue"),
	numeric.Rules(medianAlong, "aten::median.dim", "aten::nanmedian.dim"),
	numeric.Rules(medianOfAll, "aten::median.default", "aten::nanmedian.default"),
	numeric.Rules(quantile, "aten::quantile", "aten::nanquantile"),
	numeric.Rules(mostFrequent, "aten::mode"),
)

// firstInOrder returns the k first elements along an axis, and their indices.
// Equal elements keep their order, and NaN is the largest.
func firstInOrder(b *lower.Builder, x lower.Value, axis int, k sym.Expr, descending bool) []lower.Value {
	t, dims := x.Type(), x.Dims()
	if len(dims) == 0 {
		return []lower.Value{x, b.Const(dtype.Int64, 0)}
	}
	top := func(key lower.Value, k sym.Expr, largest bool) []lower.Value {
		return b.OpN(2, "TopK", key, lower.Attrs{"k": k, "axis": axis, "largest": largest, "sorted": true})
	}
	switch {
	case k.Is(0):
		dims[axis] = k
		return []lower.Value{b.Full(t, 0, dims...), b.Full(dtype.Int64, 0, dims...)}
	case b.Opset() >= 11 || descending && t != dtype.Int64:
		return top(x, k, descending)
	}
	// Until then TopK finds only the largest, and only of floats.
	key := func(v lower.Value) lower.Value {
		if v = b.Cast(v, dtype.Float64); descending {
			return v
		}
		return b.Neg(v)
	}
	var indices lower.Value
	switch {
	case t == dtype.Int64:
		// No float holds 64 bits, so this sorts by the low half and then by the high.
		high := numeric.FloorDiv(b, x, b.Const(t, 1<<32))
		order := top(key(b.Sub(x, b.Mul(high, 1<<32))), dims[axis], true)[1]
		indices = pickAlong(b, order, axis, top(key(pickAlong(b, high, axis, order)), k, true)[1])
	case t.IsFloat():
		indices = top(numeric.ReplaceNaN(b, b.Max(key(x), -math.MaxFloat64), math.Inf(-1)), k, true)[1]
	default:
		indices = top(key(x), k, true)[1]
	}
	return []lower.Value{pickAlong(b, x, axis, indices), indices}
}

func pickAlong(b *lower.Builder, x lower.Value, axis int, indices lower.Value) lower.Value {
	return b.Call("aten::gather", x, axis, indices)
}

func inOrder(b *lower.Builder, x lower.Value, axis int, descending bool) []lower.Value {
	length := sym.Int(1)
	if x.Rank() > 0 {
		length = x.Dim(axis)
	}
	return firstInOrder(b, x, axis, length, descending)
}

func sortAlong(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	c.Ignore("stable") // it always is
	return inOrder(b, x, c.Axis("dim", x.Rank()), c.Bool("descending"))
}

func argsort(b *lower.Builder, c lower.Call) lower.Value { return sortAlong(b, c)[1] }

func msort(b *lower.Builder, c lower.Call) lower.Value {
	return inOrder(b, c.Tensor("self"), 0, false)[0]
}

func topK(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	c.Ignore("sorted") // without it any order will do
	return firstInOrder(b, x, c.Axis("dim", x.Rank()), c.Size("k"), c.Bool("largest"))
}

// chosenAlong reads "dim" and "keepdim", and returns the element and the index that choose leaves along that axis.
func chosenAlong(b *lower.Builder, c lower.Call, choose func(x lower.Value, axis int) []lower.Value) []lower.Value {
	x := c.Tensor("self")
	axis, keep := c.Axis("dim", x.Rank()), c.Bool("keepdim")
	if x.Rank() == 0 {
		return []lower.Value{x, b.Const(dtype.Int64, 0)}
	}
	chosen := choose(x, axis)
	return []lower.Value{numeric.Drop(b, chosen[0], []int{axis}, keep), numeric.Drop(b, chosen[1], []int{axis}, keep)}
}

// pickBoth picks from both sorted elements and their indices.
func pickBoth(b *lower.Builder, sorted []lower.Value, axis int, at lower.Value) []lower.Value {
	return []lower.Value{pickAlong(b, sorted[0], axis, at), pickAlong(b, sorted[1], axis, at)}
}

func kthSmallest(b *lower.Builder, x lower.Value, axis int, k sym.Expr) []lower.Value {
	first, last := firstInOrder(b, x, axis, k, false), []sym.Expr{k.AddInt(-1)}
	return []lower.Value{b.Gather(first[0], axis, last), b.Gather(first[1], axis, last)}
}

func kthValue(b *lower.Builder, c lower.Call) []lower.Value {
	k := c.Size("k")
	return chosenAlong(b, c, func(x lower.Value, axis int) []lower.Value { return kthSmallest(b, x, axis, k) })
}

// countNumbers returns how many elements along an axis, which it keeps, are not NaN.
func countNumbers(b *lower.Builder, x lower.Value, axis int) lower.Value {
	return numeric.CountTrue(b, b.Not(numeric.IsNaN(b, x)), dtype.Int64, []int{axis}, true)
}

// lowerMedian takes the first length elements along an axis. Any others must be NaN.
func lowerMedian(b *lower.Builder, c lower.Call, x lower.Value, axis int, length sym.Expr) []lower.Value {
	if !x.Type().IsFloat() {
		return kthSmallest(b, x, axis, length.AddInt(1).DivInt(2))
	}
	numbers := countNumbers(b, x, axis)
	middle := b.Div(b.Sub(numbers, 1), 2)
	if c.Name() == "aten::median" {
		middle = b.Where(b.Less(numbers, length), numbers, middle) // the first NaN
	}
	return pickBoth(b, inOrder(b, x, axis, false), axis, middle)
}

func medianAlong(b *lower.Builder, c lower.Call) []lower.Value {
	return chosenAlong(b, c, func(x lower.Value, axis int) []lower.Value { return lowerMedian(b, c, x, axis, x.Dim(axis)) })
}

func medianOfAll(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	count := x.Count()
	flat := b.Reshape(x, count)
	if x.Type().IsFloat() && count.Greater(sym.Int(0)) != sym.Yes {
		flat = b.Concat(0, flat, b.Floats(x.Type(), math.NaN())) // the median of nothing
	} else if count.Is(0) {
		b.Decline("the median of no integers is not defined")
	}
	return b.Squeeze(lowerMedian(b, c, flat, 0, count)[0], 0)
}

func quantile(b *lower.Builder, c lower.Call) lower.Value {
	x, q := c.Tensor("self"), c.Tensor("q")
	t := x.Type()
	axes, keep := reducedAxes(c, x.Rank())
	length, last := numeric.Count(x, axes), x.Rank()-len(axes)
	if len(axes) == 1 {
		x = b.MoveAxis(x, axes[0], last)
	} else {
		x = b.Reshape(x, length)
	}
	// Each row has a rank for each quantile. A row with a NaN has that as all of them, unless NaNs are passed over.
	numbers := countNumbers(b, x, last)
	ranks := b.Op("Relu", b.Mul(b.Const(t, q), b.Cast(b.Sub(numbers, 1), t)))
	if c.Name() == "aten::quantile" {
		ranks = b.Where(b.Less(numbers, length), b.Cast(numbers, t), ranks)
	}
	sorted := inOrder(b, x, last, false)[0]
	at := func(whole lower.Value) lower.Value { return pickAlong(b, sorted, last, b.Cast(whole, dtype.Int64)) }
	var y lower.Value
	switch interpolation := c.String("interpolation"); interpolation {
	case "lower":
		y = at(ranks)
	case "higher":
		y = at(b.Op("Ceil", ranks))
	case "nearest":
		y = at(b.Call("aten::round", ranks))
	case "midpoint":
		y = numeric.Lerp(b, at(ranks), at(b.Op("Ceil", ranks)), b.Const(t, 0.5))
	case "linear":
		y = numeric.Lerp(b, at(ranks), at(b.Op("Ceil", ranks)), b.Sub(ranks, numeric.Floor(b, ranks)))
	default:
		b.Fail("there is no interpolation %q", interpolation)
	}
	if keep {
		y, last = b.Unsqueeze(y, axes...), last+len(axes)
	}
	if q.Rank() == 0 {
		return b.Squeeze(y, last)
	}
	return b.MoveAxis(y, last, 0)
}

// mostFrequent finds the end of the first longest run among the sorted elements.
func mostFrequent(b *lower.Builder, c lower.Call) []lower.Value {
	return chosenAlong(b, c, func(x lower.Value, axis int) []lower.Value {
		sorted, dims := inOrder(b, x, axis, false), x.Dims()
		positions := numeric.Positions(b, dims, axis)
		previous := b.Gather(sorted[0], axis, b.Max(b.Sub(b.Iota(dims[axis]), 1), 0))
		starts := b.Where(b.Equal(sorted[0], previous), 0, positions)
		starts = b.Call("aten::cummax", starts, axis)
		return pickBoth(b, sorted, axis, numeric.Position(b, "ArgMax", b.Sub(positions, starts), axis, true))
	})
}
