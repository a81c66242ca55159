package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var sliceShapes = []sdk.Rule{sdk.Shape("Slice", sliceShape)}

// axisCut is what Slice does to one axis.
type axisCut struct {
	axis             int
	start, end, step sym.Expr
}

func sliceShape(n *shape.Node) {
	input := n.In(0).Dims()
	n.Out(0).Set(slices.Repeat([]sym.Expr{sym.Unknown()}, len(input))...)
	dims, cuts := slices.Clone(input), axisCuts(n, len(input))
	firsts := make([]sym.Expr, len(dims))
	for _, c := range cuts {
		if c.step.Is(0) {
			n.Invalid("the step on axis %d is 0", c.axis)
		}
		first, count := c.apply(input)
		if c.step.Less(sym.Int(0)) == sym.Yes && c.endsAtInfinity() { // ONNX clamps such an end, which leaves nothing
			count = infer.Agreed(n, count, sym.Int(0))
		}
		firsts[c.axis], dims[c.axis] = first, infer.Dim(n, count)
	}
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value {
		x := n.In(0).Value()
		for _, c := range cuts {
			cut := n.Numbers(firsts[c.axis], dims[c.axis], c.step)
			x = x.Slice(c.axis, cut[0], cut[1], cut[2])
		}
		return x
	})
}

// axisCuts ends the rule if it is unknown which axes are cut.
func axisCuts(n *shape.Node, rank int) []axisCut {
	axes, known := infer.Axes(n, 3)
	if !known {
		n.Stop()
	}
	var starts, ends []sym.Expr
	switch {
	case n.Opset() < 10:
		starts, ends = sym.Ints(n.Ints("starts")...), sym.Ints(n.Ints("ends")...)
	case len(axes) > 0:
		starts, ends = n.In(1).ElementsOf(len(axes)), n.In(2).ElementsOf(len(axes))
	default:
		starts = n.In(1).Elements()
		ends = n.In(2).ElementsOf(len(starts))
	}
	if len(axes) == 0 {
		for i := range starts {
			axes = append(axes, int64(i))
		}
	}
	if len(starts) != len(axes) || len(ends) != len(axes) {
		n.Invalid("there are %d starts and %d ends for %d axes", len(starts), len(ends), len(axes))
	}
	steps := sym.Ones(len(axes))
	if n.Has(4) {
		steps = n.In(4).ElementsOf(len(axes))
	}
	cuts := make([]axisCut, len(axes))
	for i, axis := range n.WrapAll(axes, rank) {
		cuts[i] = axisCut{axis, starts[i], ends[i], steps[i]}
	}
	return cuts
}

// endsAtInfinity reports an end that ONNX Runtime reads as "to the end" in either direction.
func (c axisCut) endsAtInfinity() bool { return c.end.Is(math.MaxInt64) || c.end.Is(math.MaxInt32) }

// apply returns the first index taken, and how many are.
func (c axisCut) apply(input []sym.Expr) (first, count sym.Expr) {
	d := input[c.axis]
	_, fixedStart := c.start.Const()
	_, fixedEnd := c.end.Const()
	if fold.NonNegative(d) || !fixedStart || !fixedEnd {
		return c.of(d, input)
	}
	// A dim such as h-2 is never negative, which only a symbol in its place can show.
	standIn := sym.Symbol{Name: sym.FreshMark + "dim", Max: sym.PosInf}
	_, count = c.of(standIn.Expr(), input)
	return sym.Unknown(), count.Subst(func(s sym.Symbol) (sym.Expr, bool) { return d, s == standIn })
}

func (c axisCut) of(d sym.Expr, input []sym.Expr) (first, count sym.Expr) {
	start, end, step := fromFront(c.start, d, input), fromFront(c.end, d, input), c.step
	zero := sym.Int(0)
	var length sym.Expr
	switch {
	case fold.NonNegative(step):
		first, end = sym.Max(start, zero), sym.Min(end, d)
		length = sym.Min(end.Sub(start), end)
	case fold.NonNegative(step.Neg()):
		if c.endsAtInfinity() {
			end = sym.Int(-1)
		}
		first = sym.Min(sym.Max(start, zero), d.AddInt(-1))
		length, step = first.Sub(sym.Max(end, sym.Int(-1))), step.Neg()
	default:
		return sym.Unknown(), sym.Unknown()
	}
	if !isSizeOf(length, input) {
		length = atLeastZero(length)
	}
	return first, fold.Simplify(length.CeilDiv(step))
}

// fromFront counts an index from the front of a dim, without clamping it. An index that stands for
// infinity comes out just past the end that it points to.
func fromFront(index, d sym.Expr, input []sym.Expr) sym.Expr {
	switch v, number := index.Const(); {
	case number && (v >= math.MaxInt64/2 || v == math.MaxInt32):
		return d
	case number && (v <= math.MinInt64/2 || v == math.MinInt32 || v == -math.MaxInt32):
		return sym.Int(-1)
	case isSizeOf(index, input):
		return index
	}
	if cropped, ok := croppedFromEnd(index); ok {
		return d.Sub(cropped)
	}
	return index.Add(d.Mul(fold.Less(index, sym.Int(0))))
}

// croppedFromEnd returns c for an index that is -c, or the largest int32 where c is 0. That is how converters
// write "all but the last c", since an end of -0 would take nothing.
func croppedFromEnd(index sym.Expr) (sym.Expr, bool) {
	multiples := func(v int64) int64 { return int64(math.Round(float64(v) / math.MaxInt32)) }
	constant, terms := index.Terms()
	toEnd := sym.Int(multiples(constant))
	for _, t := range terms {
		part := sym.Int(multiples(t.Coef))
		for _, factor := range t.Factors {
			part = part.Mul(factor.Expr())
		}
		toEnd = toEnd.Add(part)
	}
	c := toEnd.MulInt(math.MaxInt32).Sub(index)
	return c, !toEnd.Is(0) && fold.NonNegative(c) && fold.Equal(c, sym.Int(0)).Equal(toEnd)
}

// isSizeOf reports whether e is never negative, by its range or because it is no less than one of these dims.
func isSizeOf(e sym.Expr, dims []sym.Expr) bool {
	return fold.NonNegative(e) || slices.ContainsFunc(dims, func(d sym.Expr) bool { return e.GreaterEq(d) == sym.Yes })
}

func atLeastZero(e sym.Expr) sym.Expr { return sym.Max(e, sym.Int(0)) }
