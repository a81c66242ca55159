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
	sdk.Shape("Compress", fold.With(compressShape, compressValue)),
	sdk.Shape("Gather", gatherShape),
	sdk.Shape("NonZero", fold.With(nonZeroShape, nonZeroValue)),
	fold.LikeInput("Scatter", fold.ScatterElements),
}

func gatherShape(n *shape.Node) {
	data, indices := n.In(0).Dims(), n.In(1).Dims()
	axis := n.Axis("axis", len(data))
	dims := slices.Concat(data[:axis], indices, data[axis+1:])
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value { return n.In(0).Value().Gather(axis, n.In(1).Value()) })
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

func nonZeroValue(n *shape.Node) *shape.Value {
	a := fold.Read(n, 0)
	dims := a.Dims
	if len(dims) == 0 {
		dims = []int64{1}
	}
	var places []int64
	var i, count int64
	fold.Each(n, dims, func(at []int64) {
		if i++; a.IsSet(i - 1) {
			count++
			fold.Count(n, count, int64(len(dims)))
			places = append(places, at...)
		}
	})
	return fold.Ints(places, count, int64(len(dims))).Transpose(1, 0)
}

func compressValue(n *shape.Node) *shape.Value {
	x, condition, axis := n.In(0).Value(), fold.Read(n, 1), 0
	if n.HasAttr("axis") {
		axis = n.Axis("axis", n.In(0).Rank())
	} else {
		x = x.Reshape(x.Count())
	}
	var selected []int64
	for i := range min(condition.Len(), x.Dims()[axis]) {
		if condition.IsSet(i) {
			selected = append(selected, i)
		}
	}
	return x.Gather(axis, fold.Ints(selected, int64(len(selected))))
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
