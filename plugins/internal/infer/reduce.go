package infer

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Axes returns the axes that a node gives as an input or, in older opsets, as the attribute "axes".
// It is false if they are not constants. None are an empty list.
func Axes(n *shape.Node, input int) ([]int64, bool) {
	if n.Has(input) {
		return n.In(input).Consts()
	}
	return n.Ints("axes"), true
}

// AxesOrAll wraps axes, or returns all of rank axes if there are none.
func AxesOrAll(n *shape.Node, axes []int64, rank int) []int {
	if len(axes) > 0 {
		return n.WrapAll(axes, rank)
	}
	return lower.Axes(0, rank)
}

// Reduced returns dims without the given axes, or with 1 in their place if keep is set.
func Reduced(dims []sym.Expr, axes []int, keep bool) []sym.Expr {
	var kept []sym.Expr
	for i, d := range dims {
		if !slices.Contains(axes, i) {
			kept = append(kept, d)
		} else if keep {
			kept = append(kept, sym.Int(1))
		}
	}
	return kept
}

// Reduce is the rule of ReduceSum and its kind, at any opset.
func Reduce(n *shape.Node) {
	axes, known := Axes(n, 1)
	keep, noop := n.IntOr("keepdims", 1) != 0, n.Bool("noop_with_empty_axes")
	switch {
	case !known && keep:
		dims := n.In(0).Dims()
		for i, d := range dims {
			if !d.Is(1) {
				dims[i] = n.Fresh()
			}
		}
		n.Out(0).Set(dims...)
	case !known:
		n.Out(0).Set(n.FreshDims(n.In(0).Rank() - len(n.In(1).Elements()))...)
	case len(axes) == 0 && noop:
		n.Out(0).Like(n.In(0))
	case len(axes) == 0 && !keep:
		n.Out(0).Set()
	default:
		dims := n.In(0).Dims()
		wrapped := lower.Axes(0, len(dims))
		if len(axes) > 0 && len(dims) > 0 {
			wrapped = nil
			for _, axis := range axes { // an axis may be named twice
				wrapped = append(wrapped, n.Wrap(axis, len(dims)))
			}
		}
		n.Out(0).Set(Reduced(dims, wrapped, keep)...)
	}
}
