package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var tensorShapes = append(infer.Each(shape.LikeInput, "CumSum", "ReverseSequence", "ScatterElements", "ScatterND"),
	sdk.Shape("Det", detShape),
	sdk.Shape("GatherElements", gatherElementsShape),
	sdk.Shape("GatherND", gatherNDShape),
	sdk.Shape("Range", rangeShape),
	sdk.Shape("StringNormalizer", stringNormalizerShape),
	sdk.Shape("Unique", uniqueShape),
)

func detShape(n *shape.Node) {
	dims := n.In(0).AtLeast(2)
	n.Same(dims[len(dims)-2], dims[len(dims)-1])
	n.Out(0).Set(dims[:len(dims)-2]...)
}

func gatherElementsShape(n *shape.Node) {
	if !n.In(1).Ranked() {
		n.Out(0).Set(n.FreshDims(n.In(0).Rank())...)
		return
	}
	dims := n.In(1).Dims()
	axis := n.Axis("axis", len(dims))
	size, _ := n.In(0).OfRank(len(dims))[axis].Const()
	fold.Move(n.Out(0).Set(dims...), dims, n.In(0).Fact(), func(at []int64) []int64 {
		at[axis] = fold.Index(n.In(1).Fact(), at, size)
		return at
	})
}

func gatherNDShape(n *shape.Node) {
	data, indices, batch := n.In(0).AtLeast(1), n.In(1).AtLeast(1), n.IntOr("batch_dims", 0)
	depth, known := indices[len(indices)-1].Const()
	if !known {
		n.Stop()
	}
	if batch < 0 || batch >= int64(len(indices)) || depth > int64(len(data))-batch {
		n.Invalid("indices of %d coordinates after %d batch dims do not fit data of rank %d", depth, batch, len(data))
	}
	n.Out(0).Set(slices.Concat(indices[:len(indices)-1], data[batch+depth:])...)
}

func rangeShape(n *shape.Node) {
	out := n.Out(0).Set(sym.Unknown())
	if n.In(0).Type().IsFloat() {
		if r := slices.Concat(n.In(0).Fact().Reals, n.In(1).Fact().Reals, n.In(2).Fact().Reals); len(r) == 3 {
			out.Set(fold.Steps(r[0], r[1], r[2]))
		}
		return
	}
	if !fold.Known(n.In(0).Fact()) || !fold.Known(n.In(1).Fact()) || !fold.Known(n.In(2).Fact()) {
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

func stringNormalizerShape(n *shape.Node) {
	dims := n.In(0).AtLeast(1)
	if len(n.Texts("stopwords")) > 0 {
		dims[len(dims)-1] = n.Fresh()
	}
	n.Out(0).Set(dims...)
}

func uniqueShape(n *shape.Node) {
	count := n.Fresh()
	set := func(inverse sym.Expr, dims ...sym.Expr) {
		n.Out(0).Set(dims...)
		n.Out(1).Set(count)
		n.Out(2).Set(inverse)
		n.Out(3).Set(count)
	}
	if !n.HasAttr("axis") {
		set(sym.Unknown(), count)
		total := n.In(0).Count()
		count = distinctSlices(n.In(0).Fact(), total, sym.Int(1), count)
		set(total, count)
		return
	}
	dims := n.In(0).Dims()
	axis := n.Axis("axis", len(dims))
	length := dims[axis]
	count = distinctSlices(n.In(0).Fact(), length, sym.Product(dims[axis+1:]...), count)
	dims[axis] = count
	set(length, dims...)
}

// distinctSlices counts the different slices of a constant along an axis of this length and stride.
func distinctSlices(f *fact.Fact, length, stride, unknown sym.Expr) sym.Expr {
	values, known := f.Floats()
	sizes, ok := sym.Consts([]sym.Expr{length, stride})
	// Floats holds no larger integer exactly, and the comparison also fails for NaN.
	inexact := func(v float64) bool { return !(math.Abs(v) < 1<<53) }
	if !known || !ok || len(values) == 0 || slices.ContainsFunc(values, inexact) {
		return unknown
	}
	parts := make([][]float64, sizes[0])
	for i, v := range values {
		at := int64(i) / sizes[1] % sizes[0]
		parts[at] = append(parts[at], v)
	}
	slices.SortFunc(parts, slices.Compare)
	return sym.Int(int64(len(slices.CompactFunc(parts, slices.Equal))))
}
