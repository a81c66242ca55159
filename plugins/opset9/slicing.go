package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var slicing = []sdk.Rule{
	sdk.Lower("aten::slice.Tensor", sliceAxis).Example("aten::slice.Tensor(x: f32[B,8], dim=1, start=2, end=-1)"),
	sdk.Lower("aten::slice_copy.Tensor", sliceAxis),
	sdk.Lower("aten::narrow", narrowAxis),
	sdk.Lower("aten::narrow_copy", narrowAxis),
	sdk.Lower("aten::select.int", selectIndex),
	sdk.Lower("aten::select_copy.int", selectIndex),
	sdk.Lower("aten::slice_scatter", sliceScatter),
	sdk.Lower("aten::select_scatter", selectScatter),
	sdk.Lower("aten::unfold", slidingWindows),
	sdk.Lower("aten::unfold_copy", slidingWindows),
	sdk.Lower("aten::roll", roll),
	sdk.Lower("aten::fft_fftshift", spectrumShift(1)),
	sdk.Lower("aten::fft_ifftshift", spectrumShift(-1)),
}

func sliceAxis(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis, span := c.Axis("dim", x.Rank()), sliceSpan(b, c)
	if span.End.GreaterEq(x.Dim(axis)) == sym.Yes {
		span.End = lower.End
	}
	if span.Start.Is(0) && span.End.Equal(lower.End) && span.Step == 1 {
		return x
	}
	return b.Slice(x, []int{axis}, span)
}

func sliceSpan(b *lower.Builder, c lower.Call) lower.Span {
	span := lower.Span{End: lower.End, Step: c.Int("step")}
	if c.Has("start") {
		span.Start = c.Size("start")
	}
	if c.Has("end") {
		span.End = c.Size("end")
	}
	if span.Step < 1 {
		b.Fail("a slice's step must be positive, not %d", span.Step)
	}
	return span
}

// stretch returns x[start:end] along an axis, where an end of 0 is the axis's own.
func stretch(b *lower.Builder, x lower.Value, axis int, start, end int64) lower.Value {
	span := lower.Span{Start: sym.Int(start), End: sym.Int(end)}
	if end == 0 {
		span.End = lower.End
	}
	return b.Slice(x, []int{axis}, span)
}

func narrowAxis(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis := c.Axis("dim", x.Rank())
	return b.Narrow(x, axis, lower.FromStart(c.Size("start"), x.Dim(axis)), c.Size("length"))
}

func selectIndex(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis, index := c.Axis("dim", x.Rank()), c.Size("index")
	if _, static := x.Dim(axis).Const(); b.Opset() < 11 || static && index.Less(sym.Int(0)) == sym.Yes {
		index = lower.FromStart(index, x.Dim(axis))
	}
	return b.Gather(x, axis, index)
}

func sliceScatter(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis, span := c.Axis("dim", x.Rank()), sliceSpan(b, c)
	return overwritten(b, x, axis, lower.Clamp(span.Start, x.Dim(axis)), span.Step, c.Tensor("src"))
}

func selectScatter(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis := c.Axis("dim", x.Rank())
	return overwritten(b, x, axis, lower.FromStart(c.Size("index"), x.Dim(axis)), 1, b.Unsqueeze(c.Tensor("src"), axis))
}

// overwritten returns x with src written along an axis, at every step-th position from start.
func overwritten(b *lower.Builder, x lower.Value, axis int, start sym.Expr, step int, src lower.Value) lower.Value {
	length, count := x.Dim(axis), src.Dim(axis)
	src = b.Cast(src, x.Type())
	if bounds, constant := sym.Consts([]sym.Expr{start, count, length}); constant && step == 1 {
		parts := []lower.Value{src}
		if bounds[0] > 0 {
			parts = []lower.Value{b.Narrow(x, axis, 0, start), src}
		}
		if end := bounds[0] + bounds[1]; end < bounds[2] {
			parts = append(parts, b.Narrow(x, axis, end, bounds[2]-end))
		}
		return b.Concat(axis, parts...)
	}
	if count.Equal(length) && start.Is(0) {
		return src
	}
	// Picking from both keeps the dim as it is, where a sum of clamped slices would not simplify.
	positions := b.Iota(length)
	offset := b.Sub(positions, start)
	nth := b.Div(offset, step)
	written := b.And(b.GreaterEq(offset, 0), b.Less(nth, count))
	if step > 1 {
		written = b.And(written, b.Equal(b.Mul(nth, step), offset))
	}
	return b.Gather(b.Concat(axis, x, src), axis, b.Where(written, b.Add(nth, length), positions))
}

func slidingWindows(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis, size, step := c.Axis("dimension", x.Rank()), c.Size("size"), c.Size("step")
	if x.Rank() == 0 {
		return b.Narrow(raveled(b, x), 0, 0, size)
	}
	starts := b.Mul(b.Iota(x.Dim(axis).Sub(size).FloorDiv(step).AddInt(1)), step)
	windows := b.Gather(x, axis, b.Add(b.Unsqueeze(starts, 1), b.Iota(size)))
	return movedAxes(b, windows, x.Rank()+1, []int{axis + 1}, []int{x.Rank()})
}

func roll(b *lower.Builder, c lower.Call) lower.Value {
	x, shifts, axes := c.Tensor("self"), c.Sizes("shifts"), c.Ints("dims")
	if len(shifts) != max(len(axes), 1) {
		b.Fail("%d shifts do not fit %d axes", len(shifts), len(axes))
	}
	if len(axes) == 0 || x.Rank() == 0 {
		return b.Reshape(rolled(b, raveled(b, x), 0, x.Count(), shifts[0]), x.Dims()...)
	}
	result := x
	for i, axis := range axes {
		result = rolled(b, result, lower.Axis(axis, x.Rank()), x.Dim(axis), shifts[i])
	}
	return result
}

func rolled(b *lower.Builder, x lower.Value, axis int, length, shift sym.Expr) lower.Value {
	first := shift.Neg().Mod(sym.Max(length, sym.Int(1))) // the position that comes to the front
	if first.Is(0) {
		return x
	}
	if _, constant := first.Const(); constant {
		return b.Concat(axis, b.Slice(x, []int{axis}, lower.Span{Start: first, End: lower.End}), b.Narrow(x, axis, 0, first))
	}
	if first.IsUnknown() { // the length is an expression too large to divide by, so the model divides
		return b.Gather(x, axis, b.Call("aten::remainder.Tensor", b.Sub(b.Iota(length), shift), length))
	}
	positions := b.Add(b.Iota(length), first)
	return b.Gather(x, axis, b.Where(b.Less(positions, length), positions, b.Sub(positions, length)))
}

func spectrumShift(direction int64) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		axes, shifted := lower.Axes(0, x.Rank()), x
		if c.Has("dim") {
			axes = c.Axes("dim", x.Rank())
		}
		for _, axis := range axes {
			shifted = rolled(b, shifted, axis, x.Dim(axis), x.Dim(axis).DivInt(2).MulInt(direction))
		}
		return shifted
	}
}
