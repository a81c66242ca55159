package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var tensorShapes = slices.Concat(
	ms(shape.LikeInput, "Trilu"),
	ms(func(n *shape.Node) { n.Out(0).Set(sym.Int(2), n.Fresh()) }, "DynamicTimeWarping"),
	ms(gatherBlockQuantizedShape, "GatherBlockQuantized"),
	ms(qLinearConcatShape, "QLinearConcat"),
	ms(qLinearReduceMeanShape, "QLinearReduceMean"),
	ms(tokenizerShape, "Tokenizer"),
	ms(unfoldTensorShape, "UnfoldTensor"),
)

func gatherBlockQuantizedShape(n *shape.Node) {
	data := n.In(0).AtLeast(1)
	axis, last := n.Axis("gather_axis", len(data)), len(data)-1
	switch n.In(0).Type() {
	case dtype.Uint8: // each byte packs several elements of the last axis
		data[last] = data[last].MulInt(8 / n.Positive("bits"))
	case dtype.Unknown:
		data[last] = n.Fresh()
	}
	n.Out(0).Set(slices.Concat(data[:axis], n.In(1).Dims(), data[axis+1:])...)
}

// qLinearConcatShape skips the output's scale and zero point, and those that follow each part.
func qLinearConcatShape(n *shape.Node) {
	rank := n.In(2).Rank()
	var parts [][]sym.Expr
	for i := 2; i < n.NumInputs(); i += 3 {
		parts = append(parts, n.In(i).OfRank(rank))
	}
	n.Out(0).Set(infer.ConcatDims(n, parts, n.Axis("axis", rank))...)
}

func qLinearReduceMeanShape(n *shape.Node) {
	dims := n.In(0).Dims()
	n.Out(0).Set(infer.Reduced(dims, infer.AxesOrAll(n, n.Ints("axes"), len(dims)), n.IntOr("keepdims", 1) != 0)...)
}

// tokenizerShape adds an axis of tokens. An input that is empty gets none.
func tokenizerShape(n *shape.Node) {
	dims := n.In(0).AtLeast(1)
	if n.In(0).Count().Is(0) {
		dims[len(dims)-1] = sym.Int(0)
		n.Out(0).Set(dims...)
		return
	}
	n.Out(0).Set(append(dims, n.Fresh())...)
}

func unfoldTensorShape(n *shape.Node) {
	dims := n.In(0).Dims()
	n.Out(0).Set(unfolded(dims, n.Axis("dim", len(dims)), sym.Int(n.Int("size")), sym.Int(n.Positive("step")))...)
}

// unfolded returns the dims of all the windows along an axis, with their elements in a new last dim.
func unfolded(dims []sym.Expr, axis int, size, step sym.Expr) []sym.Expr {
	dims[axis] = dims[axis].Sub(size).FloorDiv(step).AddInt(1)
	return append(dims, size)
}
