package main

import (
	"math/bits"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Operators that look values up among others, or count them.
var searching = []sdk.Rule{
	sdk.Lower("aten::searchsorted", searchSorted),
	sdk.Lower("aten::bucketize", bucketize),
	sdk.Lower("aten::isin", isIn),
	sdk.Lower("aten::one_hot", oneHot),
	sdk.Lower("aten::bincount", bincount),
	sdk.Lower("aten::histc", histc),
}

// maxLinearSearch is the most boundaries that are all compared with every value, if their number is known.
const maxLinearSearch = 32

func searchSorted(b *lower.Builder, c lower.Call) lower.Value {
	sorted := c.Tensor("sorted_sequence")
	if c.Has("sorter") {
		sorted = b.Call("aten::gather", sorted, -1, c.Tensor("sorter"))
	}
	left, right := c.String("side") == "left", c.String("side") == "right"
	return insertionPoints(b, c, sorted, c.Bool("right") && !left || right)
}

func bucketize(b *lower.Builder, c lower.Call) lower.Value {
	return insertionPoints(b, c, c.Tensor("boundaries"), c.Bool("right"))
}

// insertionPoints counts for each element of self the boundaries that go before it. A NaN goes after all.
func insertionPoints(b *lower.Builder, c lower.Call, sorted lower.Value, right bool) lower.Value {
	t := dtype.Int64
	if c.Bool("out_int32") {
		t = dtype.Int32
	}
	sorted, values := b.Promote(sorted, c.Tensor("self"))
	length, dims := sorted.Dim(-1), values.Dims()
	before := func(boundary, value lower.Value) lower.Value {
		if right {
			return b.Not(b.Greater(boundary, value))
		}
		return b.Not(b.GreaterEq(boundary, value))
	}
	n, static := length.Const()
	if static && n == 0 || values.Count().Is(0) {
		return b.Full(t, 0, dims...)
	}
	if !static || n <= maxLinearSearch {
		if sorted.Rank() > 1 {
			sorted = b.Unsqueeze(sorted, sorted.Rank()-1)
		}
		passed := b.Cast(before(sorted, b.Unsqueeze(values, len(dims))), dtype.Int32)
		return b.Cast(b.Reduce("ReduceSum", passed, []int{len(dims)}, false), t)
	}
	// A binary search, a bit of the answer at a time.
	count := b.Full(dtype.Int64, 0, dims...)
	for step := int64(1) << (bits.Len64(uint64(n)) - 1); step > 0; step /= 2 {
		more := b.Min(b.Add(count, step), n)
		boundary := b.Gather(sorted, 0, b.Sub(more, 1))
		if sorted.Rank() > 1 {
			boundary = b.Call("aten::gather", sorted, -1, b.Sub(more, 1))
		}
		count = b.Where(before(boundary, values), more, count)
	}
	return b.Cast(count, t)
}

func isIn(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("assume_unique")
	values, candidates := b.Promote(c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1)))
	found := b.Call("aten::any.dim", b.Equal(b.Unsqueeze(values, values.Rank()), raveled(b, candidates)), -1)
	if c.Bool("invert") {
		return b.Not(found)
	}
	return found
}

// classCount returns one more than the largest of some int64 classes, or 0 if there are none.
func classCount(b *lower.Builder, classes lower.Value) sym.Expr {
	return sym.Max(b.SizeOf(b.Call("aten::max", b.Concat(0, raveled(b, classes), b.Ints(-1)))).AddInt(1), sym.Int(0))
}

func oneHot(b *lower.Builder, c lower.Call) lower.Value {
	classes, count := b.Cast(c.Tensor("self"), dtype.Int64), c.Size("num_classes")
	if count.Is(-1) {
		count = classCount(b, classes)
	}
	return b.Cast(b.Equal(b.Unsqueeze(classes, classes.Rank()), b.Iota(count)), dtype.Int64)
}

func bincount(b *lower.Builder, c lower.Call) lower.Value {
	classes := b.Cast(c.Tensor("self"), dtype.Int64)
	weights := b.Full(dtype.Int64, 1, classes.Dims()...)
	if c.Has("weights") {
		if weights = c.Tensor("weights"); weights.Type() != dtype.Float32 {
			weights = b.Cast(weights, dtype.Float64)
		}
	}
	bins := b.Full(weights.Type(), 0, sym.Max(classCount(b, classes), c.Size("minlength")))
	return b.Call("aten::scatter_add", bins, 0, classes, weights)
}

func histc(b *lower.Builder, c lower.Call) lower.Value {
	x, bins := c.Tensor("self"), c.Size("bins")
	t := lower.FloatType(x.Type())
	if t != lower.ComputeType(t) {
		b.Decline("PyTorch picks the bins in %s arithmetic, which ONNX Runtime does not reproduce", t)
	}
	values := raveled(b, b.Cast(x, t))
	low, high := b.Const(t, c.Float("min")), b.Const(t, c.Float("max"))
	if values.Count().Is(0) {
		return b.Full(x.Type(), 0, bins)
	}
	if c.Float("min") == c.Float("max") {
		low, high = b.Call("aten::min", values), b.Call("aten::max", values)
		margin := b.Cast(b.Equal(low, high), t)
		low, high = b.Sub(low, margin), b.Add(high, margin)
	}
	inside := b.And(b.GreaterEq(values, low), b.LessEq(values, high))
	scaled := b.Div(b.Mul(b.Sub(b.Where(inside, values, low), low), bins), b.Sub(high, low))
	bin := b.Min(b.Cast(scaled, dtype.Int64), bins.AddInt(-1))
	return b.Cast(b.Call("aten::scatter_add", b.Full(dtype.Int64, 0, bins), 0, bin, b.Cast(inside, dtype.Int64)), x.Type())
}
