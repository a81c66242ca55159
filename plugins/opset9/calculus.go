package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var calculus = slices.Concat(
	numeric.Rules(differences, "aten::diff"),
	numeric.Rules(gradient, "aten::gradient"),
	numeric.Rules(trapezoid, "aten::trapezoid", "aten::trapz", "aten::cumulative_trapezoid"),
)

// ofNeighbours applies an operator to each element along an axis and the one before it.
func ofNeighbours(b *lower.Builder, op string, x lower.Value, axis int) lower.Value {
	return b.Op(op, stretch(b, x, axis, 1, 0), stretch(b, x, axis, 0, -1))
}

func differences(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis, order := c.Axis("dim", x.Rank()), c.Int("n")
	parts := slices.DeleteFunc([]lower.Value{c.Tensor("prepend"), x, c.Tensor("append")}, lower.Value.IsNone)
	if order == 0 {
		return x
	}
	t, op := lower.ResultType(parts...), "Sub"
	if t == dtype.Bool {
		op = "Xor"
	}
	for i, part := range parts {
		parts[i] = b.Cast(part, t)
	}
	x = b.Concat(axis, parts...)
	for range order {
		x = ofNeighbours(b, op, x, axis)
	}
	return x
}

func gradient(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	axes, order := c.Axes("dim", x.Rank()), c.Int("edge_order")
	if !c.Has("dim") {
		axes = lower.Axes(0, x.Rank())
	}
	spacings := []lower.Value{b.Size(sym.Int(1))}
	if c.Has("spacing") {
		spacings = c.Tensors("spacing")
	}
	slopes := make([]lower.Value, len(axes))
	for i, axis := range axes {
		spacing := spacings[min(i, len(spacings)-1)]
		t := lower.FloatType(lower.ResultType(x, spacing))
		wide := lower.ComputeType(t)
		slopes[i] = b.Cast(slopeAlong(b, b.Cast(x, wide), b.Const(wide, spacing), axis, order), t)
	}
	return slopes
}

// slopeAlong differentiates the parabola through each three neighbours. spacing is a scalar step or the coordinates.
func slopeAlong(b *lower.Builder, x, spacing lower.Value, axis, edgeOrder int) lower.Value {
	// step gives the lengths of a stretch of the intervals.
	step := func(int64, int64) lower.Value { return spacing }
	if spacing.Rank() > 0 {
		steps := ofNeighbours(b, "Sub", spacing, 0)
		step = func(start, end int64) lower.Value {
			return numeric.Along(b, stretch(b, steps, 0, start, end), axis, x.Rank())
		}
	}
	chords := b.Div(ofNeighbours(b, "Sub", x, axis), step(0, 0))
	before, after := step(0, -1), step(1, 0)
	span := b.Add(before, after)
	inner := b.Div(b.Add(b.Mul(stretch(b, chords, axis, 0, -1), after), b.Mul(stretch(b, chords, axis, 1, 0), before)), span)
	first, last := stretch(b, chords, axis, 0, 1), stretch(b, chords, axis, -1, 0)
	if edgeOrder == 2 {
		// A parabola's chord has the mean of the slopes at its ends.
		first = b.Sub(b.Mul(first, 2), stretch(b, inner, axis, 0, 1))
		last = b.Sub(b.Mul(last, 2), stretch(b, inner, axis, -1, 0))
	}
	return b.Concat(axis, first, inner, last)
}

func trapezoid(b *lower.Builder, c lower.Call) lower.Value {
	y, spacing := c.Tensor("y"), c.Tensor(c.Arg(1))
	axis, rank := c.Axis("dim", y.Rank()), y.Rank()
	t := lower.FloatType(lower.ResultType(y, spacing))
	wide := lower.ComputeType(t)
	widths := b.Const(wide, spacing)
	switch {
	case c.Overload() == "dx":
	case spacing.Rank() == 1:
		widths = numeric.Along(b, ofNeighbours(b, "Sub", widths, 0), axis, rank)
	default:
		widths = ofNeighbours(b, "Sub", b.Unsqueeze(widths, lower.Axes(0, rank-spacing.Rank())...), axis)
	}
	areas := b.Mul(ofNeighbours(b, "Add", b.Cast(y, wide), axis), b.Mul(widths, 0.5))
	if c.Name() == "aten::cumulative_trapezoid" {
		return b.Cast(b.Call("aten::cumsum", areas, axis), t)
	}
	return b.Cast(numeric.Sum(b, areas, []int{axis}, false), t)
}
