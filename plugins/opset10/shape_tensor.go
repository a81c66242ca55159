package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var tensorShapes = []sdk.Rule{
	fold.LikeInput("CumSum", fold.Cumulative(element.Add, 0)),
	sdk.Shape("Det", detShape),
	sdk.Shape("Range", fold.With(rangeShape, rangeValue)),
	sdk.Shape("StringNormalizer", stringNormalizerShape),
}

func detShape(n *shape.Node) {
	dims := n.In(0).AtLeast(2)
	n.Same(dims[len(dims)-2], dims[len(dims)-1])
	n.Out(0).Set(dims[:len(dims)-2]...)
}

func rangeShape(n *shape.Node) {
	out := n.Out(0).Set(sym.Unknown())
	if n.In(0).Type().IsFloat() {
		if r := slices.Concat(n.In(0).Fact().Reals, n.In(1).Fact().Reals, n.In(2).Fact().Reals); len(r) == 3 {
			out.Set(fold.Steps(r[0], r[1], r[2]))
		}
		return
	}
	if !n.In(0).Fact().HasElements() || !n.In(1).Fact().HasElements() || !n.In(2).Fact().HasElements() {
		return
	}
	start, limit, delta := n.In(0).Scalar(), n.In(1).Scalar(), n.In(2).Scalar()
	if delta.Is(0) {
		n.Invalid("delta is 0")
	}
	count := sym.Max(limit.Sub(start).CeilDiv(delta), sym.Int(0))
	_, small, _ := fold.Small([]sym.Expr{count})
	ints := make([]sym.Expr, small)
	for i := range ints {
		ints[i] = start.Add(delta.MulInt(int64(i)))
	}
	out.Set(count).SetInts(ints...)
}

// rangeValue adds the step again and again as ONNX Runtime does, which for floats differs from multiplying it.
func rangeValue(n *shape.Node) *shape.Value {
	a, delta := fold.Read(n, 0), fold.Read(n, 2)
	a.Dims = n.Numbers(n.Out(0).Dims()...)
	count := fold.Count(n, a.Dims...)
	if a.Len() != 1 || delta.Len() != 1 || count == 0 || a.Type.Bits() < 32 && a.Type.IsFloat() {
		n.Stop()
	}
	a.Ints = append(a.Ints, slices.Repeat(delta.Ints, int(count-1))...)
	a.Floats = append(a.Floats, slices.Repeat(delta.Floats, int(count-1))...)
	add := a.Updater(element.Add, a)
	for i := range count - 1 {
		add(i+1, i)
	}
	return a.Value()
}

func stringNormalizerShape(n *shape.Node) {
	dims := n.In(0).AtLeast(1)
	if len(n.Texts("stopwords")) > 0 {
		dims[len(dims)-1] = n.Fresh()
	}
	n.Out(0).Set(dims...)
}
