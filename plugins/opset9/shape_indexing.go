package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var indexingShapes = []sdk.Rule{
	sdk.Shape("Compress", compressShape),
	sdk.Shape("Gather", gatherShape),
	sdk.Shape("NonZero", nonZeroShape),
	sdk.Shape("Scatter", shape.LikeInput),
}

func gatherShape(n *shape.Node) {
	data, indices := n.In(0).Dims(), n.In(1).Dims()
	axis := n.Axis("axis", len(data))
	dims := slices.Concat(data[:axis], indices, data[axis+1:])
	out := n.Out(0).Set(dims...)
	size, _ := data[axis].Const()
	fold.Move(out, dims, n.In(0).Fact(), func(at []int64) []int64 {
		end := axis + len(indices)
		return slices.Concat(at[:axis], []int64{fold.Index(n.In(1).Fact(), at[axis:end], size)}, at[end:])
	})
}

func nonZeroShape(n *shape.Node) {
	n.Out(0).Set(sym.Unknown(), sym.Unknown())
	rank := max(n.In(0).Rank(), 1) // ONNX Runtime reads a scalar as a vector
	count := nonZeros(n.In(0).Fact(), sym.PosInf)
	if n.In(0).Fact().NoZeros {
		count = n.In(0).Count() // below opset 11, a range is written as the positions in a vector of ones
	}
	n.Out(0).Set(sym.Int(int64(rank)), count)
}

func compressShape(n *shape.Node) {
	selected := func(among sym.Expr) sym.Expr {
		if size, ok := among.Const(); ok {
			return nonZeros(n.In(1).Fact(), size)
		}
		return sym.Unknown()
	}
	if !n.HasAttr("axis") {
		n.Out(0).Set(sym.Unknown())
		n.Out(0).Set(selected(n.In(0).Count()))
		return
	}
	dims := n.In(0).Dims()
	axis := n.Axis("axis", len(dims))
	dims[axis] = selected(dims[axis])
	n.Out(0).Set(dims...)
}

// nonZeros counts the elements that are not 0 among the first limit of a constant.
func nonZeros(f *fact.Fact, limit int64) sym.Expr {
	values, ok := f.Floats()
	if !ok {
		return sym.Unknown()
	}
	values = values[:min(int64(len(values)), limit)]
	return sym.Int(int64(len(slices.DeleteFunc(values, func(v float64) bool { return v == 0 }))))
}
