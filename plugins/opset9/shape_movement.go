package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var movementShapes = []sdk.Rule{
	sdk.Shape("Concat", concatShape),
	sdk.Shape("DepthToSpace", depthToSpaceShape),
	sdk.Shape("Expand", expandShape),
	sdk.Shape("Pad", padShape),
	sdk.Shape("SpaceToDepth", spaceToDepthShape),
	sdk.Shape("Split", splitShape),
	sdk.Shape("Tile", tileShape),
	sdk.Shape("Transpose", transposeShape),
	sdk.Shape("Upsample", infer.Upsample),
}

func concatShape(n *shape.Node) {
	inputs := n.Inputs()
	rank := inputs[max(slices.IndexFunc(inputs, shape.Input.Ranked), 0)].Rank()
	axis := concatAxis(n, rank)
	parts := make([][]sym.Expr, len(inputs))
	for i, in := range inputs {
		parts[i] = in.OfRank(rank)
	}
	dims := infer.ConcatDims(n, parts, axis)
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value {
		var values []*shape.Value
		for i, in := range inputs {
			if !parts[i][axis].Is(0) {
				values = append(values, in.Value())
			}
		}
		return shape.Concat(axis, values...)
	})
}

func concatAxis(n *shape.Node, rank int) int {
	if n.Opset() < 4 {
		return n.Wrap(n.IntOr("axis", 1), rank)
	}
	return n.Axis("axis", rank)
}

func splitShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axis := n.Wrap(n.IntOr("axis", 0), len(dims))
	sizes := splitSizes(n, dims[axis])
	n.Same(dims[axis], sym.Sum(sizes...))
	start := sym.Int(0)
	for i, size := range sizes {
		dims[axis] = size
		n.Out(i).Set(dims...).SetMoved(func() *shape.Value {
			part := n.Numbers(start, size)
			return n.In(0).Value().Slice(axis, part[0], part[1], 1)
		})
		start = start.Add(size)
	}
}

func splitSizes(n *shape.Node, d sym.Expr) []sym.Expr {
	count := n.NumOutputs()
	switch {
	case n.Has(1) && n.In(1).Type().IsFloat(): // at opset 1 the sizes have the type of the data
		return wholeNumbers(n, n.In(1), count)
	case n.Has(1) && !n.In(1).Dim(0).Is(0):
		return infer.SizesOf(n, n.In(1), count)
	case len(n.Ints("split")) > 0:
		return sym.Ints(n.IntsOf("split", count, 0)...)
	case !n.HasAttr("num_outputs"):
		return slices.Repeat([]sym.Expr{infer.Divided(n, d, sym.Int(int64(count)))}, count)
	case n.Positive("num_outputs") != int64(count):
		n.Invalid("attribute \"num_outputs\" is %d, but the node has %d outputs", n.Int("num_outputs"), count)
	}
	sizes := slices.Repeat([]sym.Expr{d.CeilDiv(sym.Int(int64(count)))}, count-1)
	return append(sizes, d.Sub(sym.Sum(sizes...)))
}

// wholeNumbers returns count sizes that an input of an early opset holds in floating point.
func wholeNumbers(n *shape.Node, in shape.Input, count int) []sym.Expr {
	sizes := n.FreshDims(count)
	if reals := fold.Reals(in.Fact()); len(reals) == count {
		for i, r := range reals {
			sizes[i] = fold.Truncate(r)
		}
	}
	return sizes
}

func transposeShape(n *shape.Node) {
	perm := n.Ints("perm")
	if len(perm) == 0 {
		for axis := n.In(0).Rank() - 1; axis >= 0; axis-- {
			perm = append(perm, int64(axis))
		}
	}
	input, axes := n.In(0).OfRank(len(perm)), n.WrapAll(perm, len(perm))
	dims := make([]sym.Expr, len(axes))
	for i, axis := range axes {
		dims[i] = input[axis]
	}
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value { return n.In(0).Value().Transpose(axes...) })
}

func expandShape(n *shape.Node) {
	in := n.In(0).Fact()
	dims := n.Broadcast(n.In(0).Dims(), infer.Sizes(n, n.In(1)))
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value { return n.In(0).Value().Broadcast(n.Numbers(dims...)...) })
	n.Out(0).SetNoZeros(fold.NoZeros(in))
}

// tileOneAxisShape is the rule of Tile below opset 6.
func tileOneAxisShape(n *shape.Node) {
	dims := n.In(0).Dims()
	n.Out(0).Set(n.FreshDims(len(dims))...)
	if given, known := wholeNumbers(n, n.In(2), 1)[0].Const(); known {
		axis := n.Wrap(given, len(dims))
		dims[axis] = dims[axis].Mul(wholeNumbers(n, n.In(1), 1)[0])
		n.Out(0).Set(dims...)
	}
}

func tileShape(n *shape.Node) {
	if n.Opset() < 6 && n.Has(2) {
		tileOneAxisShape(n)
		return
	}
	var dims []sym.Expr
	if n.In(0).Ranked() {
		dims = n.In(0).Dims()
	} else {
		dims = n.FreshDims(len(n.In(1).Elements()))
	}
	repeats := infer.SizesOf(n, n.In(1), len(dims))
	for i, times := range repeats {
		dims[i] = dims[i].Mul(times)
	}
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value {
		x := n.In(0).Value()
		var once, repeated []int64
		for i, size := range x.Dims() {
			once, repeated = append(once, 1, size), append(repeated, n.Numbers(repeats[i])[0], size)
		}
		return x.Reshape(once...).Broadcast(repeated...)
	})
}

func padShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axes := lower.Axes(0, len(dims))
	if n.Has(3) {
		n.Out(0).Set(n.FreshDims(len(dims))...)
		given, known := n.In(3).Consts()
		if !known {
			n.Stop()
		}
		axes = n.WrapAll(given, len(dims))
	}
	var pads []sym.Expr
	switch {
	case n.HasAttr("paddings"): // its name at opset 1
		pads = sym.Ints(n.IntsOf("paddings", 2*len(axes), 0)...)
	case n.Opset() < 11:
		pads = sym.Ints(n.IntsOf("pads", 2*len(axes), 0)...)
	default:
		pads = n.In(1).ElementsOf(2 * len(axes))
	}
	for i, axis := range axes {
		dims[axis] = infer.Dim(n, fold.Rejoin(sym.Sum(dims[axis], pads[i], pads[len(axes)+i])))
	}
	n.Out(0).Set(dims...).SetValue(func() *shape.Value {
		x, amounts := n.In(0).Value(), n.Numbers(pads...)
		for i, axis := range axes {
			x = padAxis(n, x, axis, amounts[i], amounts[len(axes)+i])
		}
		return x
	})
}

// padAxis crops by a negative amount first, and pads what is left.
func padAxis(n *shape.Node, x *shape.Value, axis int, before, after int64) *shape.Value {
	length := x.Dims()[axis] + min(before, 0) + min(after, 0)
	x, before, after = x.Slice(axis, -min(before, 0), length, 1), max(before, 0), max(after, 0)
	part := func(from *shape.Value, count int64) *shape.Value {
		return from.Broadcast(slices.Replace(x.Dims(), axis, axis+1, count)...)
	}
	switch mode := n.Text("mode"); {
	case before == 0 && after == 0:
		return x
	case mode == "edge":
		return shape.Concat(axis, part(x.Slice(axis, 0, 1, 1), before), x, part(x.Slice(axis, length-1, 1, 1), after))
	case mode == "reflect":
		return shape.Concat(axis, x.Slice(axis, before, before, -1), x, x.Slice(axis, length-2, after, -1))
	case mode == "wrap":
		return shape.Concat(axis, x.Slice(axis, length-before, before, 1), x, x.Slice(axis, 0, after, 1))
	case mode != "constant":
		n.Stop()
	}
	fill := shape.Scalar(x.Type(), float64(n.Attr("value", onnx.AttributeProto_FLOAT).GetF()))
	if n.Has(2) {
		fill = n.In(2).Value().Reshape()
	}
	return shape.Concat(axis, part(fill, before), x, part(fill, after))
}

func depthToSpaceShape(n *shape.Node) {
	d, block := n.In(0).OfRank(4), sym.Int(n.Positive("blocksize"))
	depth := infer.Divided(n, d[1], block.Mul(block))
	n.Out(0).Set(d[0], depth, d[2].Mul(block), d[3].Mul(block)).SetValue(func() *shape.Value {
		if n.TextOr("mode", "DCR") == "CRD" {
			return n.In(0).Value().Reshape(n.Numbers(d[0], depth, block, block, d[2], d[3])...).Transpose(0, 1, 4, 2, 5, 3)
		}
		return n.In(0).Value().Reshape(n.Numbers(d[0], block, block, depth, d[2], d[3])...).Transpose(0, 3, 4, 1, 5, 2)
	})
}

func spaceToDepthShape(n *shape.Node) {
	d, block := n.In(0).OfRank(4), sym.Int(n.Positive("blocksize"))
	height, width := infer.Divided(n, d[2], block), infer.Divided(n, d[3], block)
	n.Out(0).Set(d[0], sym.Product(d[1], block, block), height, width).SetValue(func() *shape.Value {
		blocks := n.In(0).Value().Reshape(n.Numbers(d[0], d[1], height, block, width, block)...)
		if n.TextOr("mode", "DCR") == "CRD" {
			return blocks.Transpose(0, 1, 3, 5, 2, 4)
		}
		return blocks.Transpose(0, 3, 5, 1, 2, 4)
	})
}
