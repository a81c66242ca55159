package expand

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

var movement = []sdk.Rule{
	One("Reshape", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { // for sizes that are too involved to respell
		if n.Int("allowzero") == 0 || !descends(b, n, 14) {
			b.Decline("")
		}
		return reshapeTo(b, n.Input(0), n.Input(1))
	}),
	One("Flatten", asReshape),
	One("Squeeze", asReshape),
	One("Unsqueeze", asReshape),
	One("Expand", expandByArithmetic),
	One("Tile", tile),
	Many("Split", func(b *lower.Builder, n *lower.MatchedNode) (parts []lower.Value) {
		start := size(0)
		for _, length := range splitLengths(b, n) {
			parts, start = append(parts, b.Narrow(n.Input(0), axisOf(n), start, length)), start.Add(length)
		}
		return parts
	}),
	One("Slice", SliceByGather),
	One("Concat", concatByPadding),
	One("Pad", pad),
	One("CenterCropPad", centre),
	One("ConstantOfShape", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		fill := b.Const(dtype.Float32, 0)
		if a := n.Attr("value"); a != nil {
			fill = b.Reshape(b.Tensor(a.GetT()))
		}
		return b.Op("Expand", fill, n.Input(0))
	}),
	One("Range", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		n.Ignore("stash_type")
		start, step := numeric.Widen(b, n.Input(0)), numeric.Widen(b, n.Input(2))
		span := b.Div(b.Cast(b.Sub(numeric.Widen(b, n.Input(1)), start), dtype.Float64), b.Cast(step, dtype.Float64))
		count := n.Result().Dim(0)
		if count.HasFresh() {
			count = b.SizeOf(b.Neg(numeric.Floor(b, b.Neg(span))))
		}
		return b.Cast(b.Add(b.Mul(b.Cast(positions(b, count), start.Type()), step), start), n.Input(0).Type())
	}),
	One("Shape", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		span := lower.Span{Start: size(n.Int("start")), End: lower.End}
		if n.Attr("end") != nil {
			span.End = size(n.Int("end"))
		}
		return b.Slice(b.Op("Shape", n.Input(0)), []int{0}, span)
	}),
	One("Trilu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		diagonal := size(0)
		if !n.Input(1).IsNone() {
			diagonal = b.SizeOf(n.Input(1))
		}
		if n.Int("upper") != 0 {
			return b.Call("aten::triu", n.Input(0), diagonal)
		}
		return b.Call("aten::tril", n.Input(0), diagonal)
	}),
}

// positions is Builder.Iota without Range.
func positions(b *lower.Builder, count sym.Expr) lower.Value {
	if _, fixed := count.Const(); fixed || !b.Has("CumSum") {
		return b.Iota(count)
	}
	return b.Op("CumSum", b.Full(dtype.Int64, 1, sym.Max(count, size(0))), 0, lower.Attrs{"exclusive": 1})
}

func asReshape(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	n.Ignore("axis", "axes")
	return b.Reshape(n.Input(0), n.Result().Dims()...)
}

func expandByArithmetic(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x := n.Input(0)
	if x.Type() == dtype.Bool {
		return b.And(x, b.Op("ConstantOfShape", n.Input(1), lower.Attrs{"value": onnx.IntTensor(dtype.Bool, []int64{1}, []int64{1})}))
	}
	ones := b.Op("ConstantOfShape", n.Input(1), lower.Attrs{"value": onnx.FloatTensor(dtype.Float32, []int64{1}, []float64{1})})
	return b.Mul(x, b.Cast(ones, x.Type()))
}

func tile(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x := n.Input(0)
	dims := x.Dims()
	repeats := sizesIn(b, n.Input(1), "repeats")
	if len(repeats) != len(dims) {
		b.Fail("it has %d repeats for rank %d", len(repeats), len(dims))
	}
	for axis, times := range repeats {
		if !times.Is(1) {
			spread := b.Expand(b.Unsqueeze(x, axis), slices.Insert(slices.Clone(dims), axis, times)...)
			dims[axis] = dims[axis].Mul(times)
			x = b.Reshape(spread, dims...)
		}
	}
	return x
}

func splitLengths(b *lower.Builder, n *lower.MatchedNode) []sym.Expr {
	n.Ignore("num_outputs")
	count, lengths := len(n.Outputs()), sym.Ints(n.Attr("split").GetInts()...)
	if given := n.Input(1); !given.IsNone() {
		return sizesIn(b, given, "lengths")
	}
	if len(lengths) > 0 {
		return lengths
	}
	whole := n.Input(0).Dim(n.Int("axis"))
	part := whole.CeilDiv(size(count))
	return append(slices.Repeat([]sym.Expr{part}, count-1), whole.Sub(part.MulInt(int64(count-1))))
}

func sliceSpans(b *lower.Builder, n *lower.MatchedNode) (axes []int, spans []lower.Span) {
	starts, ends := sym.Ints(n.Attr("starts").GetInts()...), sym.Ints(n.Attr("ends").GetInts()...)
	if n.Version() >= 10 {
		starts, ends = sizesIn(b, n.Input(1), "bounds"), sizesIn(b, n.Input(2), "bounds")
	}
	steps := n.Ints("steps")
	if axes = n.Ints("axes"); len(axes) == 0 {
		axes = lower.Axes(0, len(starts))
	}
	if len(starts) != len(axes) || len(ends) != len(axes) || len(steps) != 0 && len(steps) != len(axes) {
		b.Fail("its lists differ in length")
	}
	for i := range axes {
		spans, axes[i] = append(spans, lower.Span{Start: starts[i], End: ends[i], Step: 1}), lower.Axis(axes[i], n.Input(0).Rank())
		if len(steps) > 0 {
			spans[i].Step = steps[i]
		}
		if step := spans[i].Step; step > math.MaxInt32 || step < math.MinInt32 {
			b.Decline("counting with its step of %d would overflow", step)
		}
	}
	return axes, spans
}

// SliceByGather picks the positions that a Slice takes.
func SliceByGather(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x := n.Input(0)
	axes, spans := sliceSpans(b, n)
	for i, axis := range axes {
		length := n.Input(0).Dim(axis)
		first := lower.Clamp(spans[i].Start, length)
		if spans[i].Step < 0 {
			first = sym.Min(first, length.AddInt(-1))
		}
		x = b.Gather(x, axis, b.Add(b.Mul(b.Iota(n.Result().Dim(axis)), spans[i].Step), first))
	}
	return x
}

func concatByPadding(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	axis, rank, start := axisOf(n), n.Input(0).Rank(), size(0)
	total, parts := size(0), n.Inputs()
	for _, part := range parts {
		total = total.Add(part.Dim(axis))
	}
	for i, part := range parts {
		before, after := make([]sym.Expr, rank), make([]sym.Expr, rank)
		before[axis], start = start, start.Add(part.Dim(axis))
		after[axis] = total.Sub(start)
		parts[i] = b.Pad(part, "constant", before, after, nil)
	}
	if n.Input(0).Type() == dtype.Bool {
		return combine(b, parts, func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Or(x, y) })
	}
	return combine(b, parts, Plus)
}

// padding is a Pad of any version, with an amount for each axis. fill is nil where it has none.
type padding struct {
	mode          string
	before, after []sym.Expr
	fill          any
}

func readPad(b *lower.Builder, n *lower.MatchedNode) padding {
	rank, axes := n.Input(0).Rank(), axesOf(n)
	p := padding{mode: n.String("mode"), before: make([]sym.Expr, rank), after: make([]sym.Expr, rank)}
	pads := sym.Ints(n.Attr("pads").GetInts()...)
	if n.Version() >= 11 {
		pads = sizesIn(b, n.Input(1), "amounts")
	}
	if len(pads) != 2*len(axes) {
		b.Fail("it has %d amounts for %d axes", len(pads), len(axes))
	}
	for i, axis := range axes {
		p.before[axis], p.after[axis] = pads[i], pads[len(axes)+i]
	}
	if value := n.Float("value"); p.mode == "constant" && value != 0 {
		p.fill = value
	} else if given := n.Input(2); p.mode == "constant" && !isAbsent(given) {
		p.fill = given
	}
	return p
}

func pad(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, p := n.Input(0), readPad(b, n)
	dims := x.Dims()
	for axis, length := range x.Dims() {
		before, after := p.before[axis], p.after[axis]
		if before.Is(0) && after.Is(0) {
			continue
		}
		crops := before.GreaterEq(size(0)) != sym.Yes || after.GreaterEq(size(0)) != sym.Yes
		switch {
		case p.mode == "constant":
			// Cropping comes last, since one side may crop what the other has added.
			if x = surround(b, x, axis, dims, sym.Max(before, size(0)), sym.Max(after, size(0)), p.fill); crops {
				x = b.Narrow(x, axis, sym.Max(before.Neg(), size(0)), before.Add(length).Add(after))
			}
		case crops:
			b.Decline("amounts that may be negative are expanded only in the mode constant")
		default:
			x = b.Gather(x, axis, sourcePositions(b, p.mode, before, length, after))
		}
		dims[axis] = before.Add(length).Add(after)
	}
	return x
}

func surround(b *lower.Builder, x lower.Value, axis int, dims []sym.Expr, before, after sym.Expr, fill any) lower.Value {
	scalar := b.Const(x.Type(), 0)
	if fill != nil {
		scalar = b.Reshape(b.Const(x.Type(), fill))
	}
	margin := func(length sym.Expr) []lower.Value {
		if length.Is(0) {
			return nil
		}
		return []lower.Value{b.Full(x.Type(), scalar, slices.Replace(slices.Clone(dims), axis, axis+1, length)...)}
	}
	return b.Concat(axis, slices.Concat(margin(before), []lower.Value{x}, margin(after))...)
}

// sourcePositions gives, for each position of a padded axis, the one that it copies.
func sourcePositions(b *lower.Builder, mode string, before, length, after sym.Expr) lower.Value {
	at, last := b.Sub(b.Iota(before.Add(length).Add(after)), before), length.AddInt(-1)
	switch mode {
	case "edge":
		return b.Min(b.Max(at, 0), last)
	case "wrap":
		return b.Call("aten::remainder.Scalar", at, length)
	}
	at = b.Call("aten::remainder.Scalar", at, sym.Max(last.MulInt(2), size(1)))
	return b.Min(at, b.Sub(last.MulInt(2), at))
}

func centre(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, axes := n.Input(0), axesOf(n)
	dims, wanted := x.Dims(), sizesIn(b, n.Input(1), "sizes")
	if len(wanted) != len(axes) {
		b.Fail("it has %d sizes for %d axes", len(wanted), len(axes))
	}
	for i, axis := range axes {
		kept := sym.Min(dims[axis], wanted[i])
		missing := wanted[i].Sub(kept)
		x = b.Narrow(x, axis, dims[axis].Sub(kept).DivInt(2), kept)
		x, dims[axis] = surround(b, x, axis, dims, missing.DivInt(2), missing.Sub(missing.DivInt(2)), nil), wanted[i]
	}
	return x
}
