package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var padding = []sdk.Rule{
	sdk.Lower("aten::pad", padAnyMode).Example("aten::pad(x: f32[B,3,8], pad=[1,2], mode=\"reflect\")"),
	sdk.Lower("aten::constant_pad_nd", padMode("constant")),
	sdk.Lower("aten::reflection_pad1d", padMode("reflect")),
	sdk.Lower("aten::reflection_pad2d", padMode("reflect")),
	sdk.Lower("aten::reflection_pad3d", padMode("reflect")),
	sdk.Lower("aten::replication_pad1d", padMode("replicate")),
	sdk.Lower("aten::replication_pad2d", padMode("replicate")),
	sdk.Lower("aten::replication_pad3d", padMode("replicate")),
	sdk.Lower("aten::_pad_circular", padMode("circular")),
}

func padAnyMode(b *lower.Builder, c lower.Call) lower.Value { return padMode(c.String("mode"))(b, c) }

func padMode(mode string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, pads := c.Tensor("self"), c.Sizes(c.Arg(1))
		if len(pads)%2 != 0 || len(pads) > 2*x.Rank() {
			b.Fail("%d amounts of padding do not fit rank %d", len(pads), x.Rank())
		}
		before, after := make([]sym.Expr, x.Rank()), make([]sym.Expr, x.Rank())
		for i := range len(pads) / 2 {
			before[x.Rank()-1-i], after[x.Rank()-1-i] = pads[2*i], pads[2*i+1]
		}
		var fill any = 0
		if c.Has("value") {
			fill = c.Tensor("value")
		}
		switch mode {
		case "constant":
			return constantPadded(b, x, before, after, fill)
		case "reflect":
			return borderPadded(b, x, "reflect", before, after, reflectedPositions)
		case "replicate":
			return borderPadded(b, x, "edge", before, after, clampedPositions)
		case "circular":
			return circularPadded(b, x, before, after)
		}
		b.Fail("there is no padding mode %q", mode)
		return x
	}
}

// padFits reports whether ONNX's Pad takes x and these amounts at the target opset.
func padFits(b *lower.Builder, x lower.Value, before, after []sym.Expr) bool {
	_, constant := sym.Consts(slices.Concat(before, after))
	return b.Supports("Pad", lower.ComputeType(x.Type())) && (constant || b.Opset() >= 11) && !x.Count().Is(0)
}

// cropped takes off x what negative amounts ask for, and returns the amounts that are left to add.
func cropped(b *lower.Builder, x lower.Value, before, after []sym.Expr) (lower.Value, []sym.Expr, []sym.Expr) {
	before, after = slices.Clone(before), slices.Clone(after)
	zero := sym.Int(0)
	for axis, length := range x.Dims() {
		start, cut := sym.Max(before[axis].Neg(), zero), sym.Max(after[axis].Neg(), zero)
		if !start.Is(0) || !cut.Is(0) {
			x = b.Narrow(x, axis, start, length.Sub(start).Sub(cut))
		}
		before[axis], after[axis] = sym.Max(before[axis], zero), sym.Max(after[axis], zero)
	}
	return x, before, after
}

func constantPadded(b *lower.Builder, x lower.Value, before, after []sym.Expr, fill any) lower.Value {
	fits := padFits(b, x, before, after)
	// Pad crops too, but not every parser knows. With amounts of unknown sign it keeps the dims simple.
	if _, constant := sym.Consts(slices.Concat(before, after)); constant || !fits {
		x, before, after = cropped(b, x, before, after)
	}
	if padFits(b, x, before, after) {
		return b.Pad(x, "constant", before, after, fill)
	}
	dims := x.Dims()
	for axis, length := range dims {
		var parts []lower.Value
		for i, amount := range []sym.Expr{before[axis], length, after[axis]} {
			if dims[axis] = amount; i == 1 {
				parts = append(parts, x)
			} else if !amount.Is(0) {
				parts = append(parts, b.Full(x.Type(), fill, dims...))
			}
		}
		x, dims[axis] = b.Concat(axis, parts...), sym.Sum(before[axis], length, after[axis])
	}
	return x
}

// borderPadded pads x with its own elements. source maps positions outside an axis to those inside.
func borderPadded(b *lower.Builder, x lower.Value, mode string, before, after []sym.Expr,
	source func(b *lower.Builder, positions lower.Value, last sym.Expr) lower.Value,
) lower.Value {
	crops := func(amount sym.Expr) bool { return amount.GreaterEq(sym.Int(0)) != sym.Yes }
	if padFits(b, x, before, after) && !slices.ContainsFunc(slices.Concat(before, after), crops) {
		return b.Pad(x, mode, before, after, nil)
	}
	for axis, length := range x.Dims() {
		if !before[axis].Is(0) || !after[axis].Is(0) {
			positions := b.Sub(b.Iota(sym.Sum(before[axis], length, after[axis])), before[axis])
			x = b.Gather(x, axis, source(b, positions, length.AddInt(-1)))
		}
	}
	return x
}

func reflectedPositions(b *lower.Builder, positions lower.Value, last sym.Expr) lower.Value {
	return b.Sub(last, b.Op("Abs", b.Sub(last, b.Op("Abs", positions))))
}

func clampedPositions(b *lower.Builder, positions lower.Value, last sym.Expr) lower.Value {
	return b.Clip(positions, 0, last)
}

func circularPadded(b *lower.Builder, x lower.Value, before, after []sym.Expr) lower.Value {
	x, before, after = cropped(b, x, before, after)
	for axis, length := range x.Dims() {
		if !before[axis].Is(0) || !after[axis].Is(0) {
			// PyTorch wraps around at most once.
			positions := b.Concat(0, b.Add(b.Iota(before[axis]), length.Sub(before[axis])), b.Iota(length), b.Iota(after[axis]))
			x = b.Gather(x, axis, positions)
		}
	}
	return x
}
