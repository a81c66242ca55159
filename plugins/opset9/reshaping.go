package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var reshapes = []sdk.Rule{
	sdk.Lower("aten::view.default", reshapeTo).Example("aten::view(x: f32[B,6], size=[-1,2,3])"),
	sdk.Lower("aten::view_copy.default", reshapeTo),
	sdk.Lower("aten::reshape", reshapeTo),
	sdk.Lower("aten::_unsafe_view", reshapeTo),
	sdk.Lower("aten::_reshape_copy", reshapeTo),
	sdk.Lower("aten::_reshape_alias", reshapeTo),
	sdk.Lower("prims::reshape", reshapeTo),
	sdk.Lower("aten::view_as", reshapeAs),
	sdk.Lower("aten::reshape_as", reshapeAs),
	sdk.Lower("aten::ravel", ravel),
	sdk.Lower("aten::flatten.using_ints", flattenAxes),
	sdk.Lower("prims::collapse_view", flattenAxes),
	sdk.Lower("aten::unflatten.int", unflatten),
	sdk.Lower("prims::split_dim", splitDim),
	sdk.Lower("aten::squeeze", squeezeAxes).Strided(),
	sdk.Lower("aten::squeeze_copy", squeezeAxes).Strided(),
	sdk.Lower("prims::squeeze", squeezeAxes),
	sdk.Lower("aten::unsqueeze", unsqueezeAxis),
	sdk.Lower("aten::unsqueeze_copy", unsqueezeAxis),
	sdk.Lower("aten::atleast_1d", atLeastRank(1)),
	sdk.Lower("aten::atleast_2d", atLeastRank(2)),
	sdk.Lower("aten::atleast_3d", atLeastRank(3)),
}

func reshapeTo(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("stride") // _reshape_alias is given the strides that a view of that size has anyway
	return b.Reshape(c.Tensor(c.Arg(0)), c.Sizes(c.Arg(1))...)
}

func reshapeAs(b *lower.Builder, c lower.Call) lower.Value {
	return b.Reshape(c.Tensor("self"), c.Tensor("other").Dims()...)
}

func ravel(b *lower.Builder, c lower.Call) lower.Value { return raveled(b, c.Tensor("self")) }

func raveled(b *lower.Builder, x lower.Value) lower.Value { return b.Reshape(x, x.Count()) }

func flattenAxes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor(c.Arg(0))
	dims, first, last := x.Dims(), c.Axis(c.Arg(1), x.Rank()), c.Axis(c.Arg(2), x.Rank())
	if len(dims) == 0 {
		return raveled(b, x)
	}
	if first > last {
		b.Fail("cannot flatten from axis %d to the earlier axis %d", first, last)
	}
	return b.Reshape(x, slices.Replace(dims, first, last+1, sym.Product(dims[first:last+1]...))...)
}

func unflatten(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return unflattened(b, x, c.Axis("dim", x.Rank()), c.Sizes("sizes")...)
}

func splitDim(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("a")
	return unflattened(b, x, c.Axis("dim", x.Rank()), c.Size("outer_length"), sym.Int(-1))
}

// unflattened replaces one axis with several, of which one may be -1.
func unflattened(b *lower.Builder, x lower.Value, axis int, sizes ...sym.Expr) lower.Value {
	for i, size := range sizes {
		if size.Is(-1) {
			sizes[i] = x.Dim(axis).FloorDiv(sym.Product(sizes...).Neg())
		}
	}
	return b.Reshape(x, slices.Replace(x.Dims(), axis, axis+1, sizes...)...)
}

func squeezeAxes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor(c.Arg(0))
	axes := lower.Axes(0, x.Rank())
	if c.Has("dim") || c.Has("dimensions") {
		axes = c.Axes(c.Arg(1), x.Rank())
	}
	dropped := squeezedAtCapture(c, x, axes)
	for _, axis := range axes {
		fromEnd := axis - x.Rank()
		for _, gone := range dropped {
			if gone > axis {
				fromEnd++
			}
		}
		switch single := lower.Equal(x.Dim(axis), sym.Int(1)); {
		case slices.Contains(dropped, axis):
			b.Guard(isSingle(x.Dim(axis))) // Squeeze itself fails on a 0
		case !c.OnlyBatch(0, fromEnd):
			b.Guard(single.Not())
		}
	}
	return b.Squeeze(x, dropped...)
}

// squeezedAtCapture returns those of the axes that the rest of the program takes to be gone.
func squeezedAtCapture(c lower.Call, x lower.Value, axes []int) []int {
	// A dim such as min(1,batch) is 1 in any capture.
	alwaysOne := func(axis int) bool { return !x.Dim(axis).Is(0) && isSingle(x.Dim(axis)).Truth() == sym.Yes }
	if !c.HasLayouts() {
		return slices.DeleteFunc(slices.Clone(axes), func(axis int) bool { return !alwaysOne(axis) })
	}
	// A dynamic axis whose example is 1 goes in a trace, and may stay in a program.
	var ones, dynamic []int
	for _, axis := range axes {
		if one := c.Layout(x).Sizes[axis] == 1; one && alwaysOne(axis) {
			ones = append(ones, axis)
		} else if one {
			dynamic = append(dynamic, axis)
		}
	}
	ones = append(ones, dynamic...)
	return ones[:min(len(ones), max(x.Rank()-len(c.ResultLayout(0).Sizes), 0))]
}

func unsqueezeAxis(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Unsqueeze(x, c.Axis("dim", x.Rank()+1))
}

func atLeastRank(rank int) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value { return raisedTo(b, c.Tensors(c.Arg(0)), rank) }
}

// raisedTo adds axes as torch.atleast_3d and its kin do: the first two in front, the third behind.
func raisedTo(b *lower.Builder, tensors []lower.Value, rank int) []lower.Value {
	for i, x := range tensors {
		axes := lower.Axes(0, min(rank, 2)-x.Rank())
		if rank == 3 && x.Rank() < 3 {
			axes = append(axes, 2)
		}
		tensors[i] = b.Unsqueeze(x, axes...)
	}
	return tensors
}

// onAxis returns the elements of v as a tensor of that rank which has them all on one axis.
func onAxis(b *lower.Builder, v lower.Value, axis, rank int) lower.Value {
	dims := sym.Ones(rank)
	dims[axis] = v.Count()
	return b.Reshape(v, dims...)
}

// beforeOnes returns the dims of a vector that broadcasts along the axis that has so many after it.
func beforeOnes(size sym.Expr, after int) []sym.Expr {
	return append([]sym.Expr{size}, sym.Ones(after)...)
}

func allOne(dims []sym.Expr) bool {
	return !slices.ContainsFunc(dims, func(d sym.Expr) bool { return !d.Is(1) })
}
