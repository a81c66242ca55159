package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/fact"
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
	out := n.Out(0).Set(dims...)
	if !slices.ContainsFunc(inputs, func(in shape.Input) bool { return fold.Known(in.Fact()) }) {
		return
	}
	fold.Collect(out, dims, func(at []int64) (*fact.Fact, []int64) {
		for i, part := range parts {
			size, ok := part[axis].Const()
			if !ok {
				break
			}
			if at[axis] < size {
				return inputs[i].Fact(), at
			}
			at[axis] -= size
		}
		return &fact.Fact{}, nil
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
	var start int64
	known := true
	for i, size := range sizes {
		dims[axis] = size
		out := n.Out(i).Set(dims...)
		if known {
			fold.Move(out, dims, n.In(0).Fact(), func(at []int64) []int64 { at[axis] += start; return at })
		}
		length, ok := size.Const()
		start, known = start+length, known && ok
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
	fold.Move(n.Out(0).Set(dims...), dims, n.In(0).Fact(), func(at []int64) []int64 {
		from := make([]int64, len(at))
		for i, axis := range axes {
			from[axis] = at[i]
		}
		return from
	})
}

func expandShape(n *shape.Node) {
	in := n.In(0).Fact()
	dims := n.Broadcast(n.In(0).Dims(), infer.Sizes(n, n.In(1)))
	fold.Move(n.Out(0).Set(dims...), dims, in, func(at []int64) []int64 { return fold.Unbroadcast(in, at) })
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
	sizes, _ := sym.Consts(dims)
	for i, times := range infer.SizesOf(n, n.In(1), len(dims)) {
		dims[i] = dims[i].Mul(times)
	}
	fold.Move(n.Out(0).Set(dims...), dims, n.In(0).Fact(), func(at []int64) []int64 {
		for i, size := range sizes {
			at[i] %= size
		}
		return at
	})
}

func padShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axes := infer.AxesOrAll(n, nil, len(dims))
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
	n.Out(0).Set(dims...)
}

func depthToSpaceShape(n *shape.Node) {
	d, block := n.In(0).OfRank(4), sym.Int(n.Positive("blocksize"))
	n.Out(0).Set(d[0], infer.Divided(n, d[1], block.Mul(block)), d[2].Mul(block), d[3].Mul(block))
}

func spaceToDepthShape(n *shape.Node) {
	d, block := n.In(0).OfRank(4), sym.Int(n.Positive("blocksize"))
	n.Out(0).Set(d[0], sym.Product(d[1], block, block), infer.Divided(n, d[2], block), infer.Divided(n, d[3], block))
}
