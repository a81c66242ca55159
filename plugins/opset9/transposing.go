package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var transposing = []sdk.Rule{
	sdk.Lower("aten::permute", permuteAxes),
	sdk.Lower("aten::permute_copy", permuteAxes),
	sdk.Lower("prims::transpose", permuteAxes),
	sdk.Lower("aten::transpose.int", swapAxes),
	sdk.Lower("aten::transpose_copy.int", swapAxes),
	sdk.Lower("aten::swapaxes", swapAxes),
	sdk.Lower("aten::swapdims", swapAxes),
	sdk.Lower("aten::t", reverseAxes),
	sdk.Lower("aten::t_copy", reverseAxes),
	sdk.Lower("aten::numpy_T", reverseAxes),
	sdk.Lower("aten::matrix_H", reverseAxes),
	sdk.Lower("aten::mT", swapLastAxes),
	sdk.Lower("aten::mH", swapLastAxes),
	sdk.Lower("aten::adjoint", swapLastAxes),
	sdk.Lower("aten::movedim", moveAxes),
	sdk.Lower("aten::moveaxis", moveAxes),
	sdk.Lower("aten::pixel_shuffle", pixelShuffle),
	sdk.Lower("aten::pixel_unshuffle", pixelUnshuffle),
	sdk.Lower("aten::channel_shuffle", channelShuffle),
	sdk.Lower("aten::native_channel_shuffle", channelShuffle),
}

func permuteAxes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor(c.Arg(0))
	perm := c.Axes(c.Arg(1), x.Rank())
	if len(perm) != x.Rank() {
		b.Fail("a permutation of %d axes does not fit rank %d", len(perm), x.Rank())
	}
	return b.Transpose(x, perm...)
}

func swapAxes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return swappedAxes(b, x, c.Axis(c.Arg(1), x.Rank()), c.Axis(c.Arg(2), x.Rank()))
}

func swapLastAxes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return swappedAxes(b, x, max(x.Rank()-2, 0), max(x.Rank()-1, 0))
}

func swappedAxes(b *lower.Builder, x lower.Value, i, j int) lower.Value {
	if i == j {
		return x
	}
	perm := lower.Axes(0, x.Rank())
	perm[i], perm[j] = j, i
	return b.Transpose(x, perm...)
}

func reverseAxes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	perm := lower.Axes(0, x.Rank())
	slices.Reverse(perm)
	return b.Transpose(x, perm...)
}

func moveAxes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	from, to := c.Axes("source", x.Rank()), c.Axes("destination", x.Rank())
	if len(from) != len(to) {
		b.Fail("cannot move %d axes to %d places", len(from), len(to))
	}
	return movedAxes(b, x, x.Rank(), from, to)
}

// movedAxes puts each axis from[i] at to[i], and keeps the others in order.
func movedAxes(b *lower.Builder, x lower.Value, rank int, from, to []int) lower.Value {
	others := slices.DeleteFunc(lower.Axes(0, rank), func(axis int) bool { return slices.Contains(from, axis) })
	perm := make([]int, rank)
	for axis := range perm {
		if i := slices.Index(to, axis); i >= 0 {
			perm[axis] = from[i]
		} else {
			perm[axis], others = others[0], others[1:]
		}
	}
	return b.Transpose(x, perm...)
}

func pixelShuffle(b *lower.Builder, c lower.Call) lower.Value {
	x, r := c.Tensor("self"), c.Size("upscale_factor")
	channels, height, width := x.Dim(-3).FloorDiv(r.Mul(r)), x.Dim(-2), x.Dim(-1)
	batch := x.Dims()[:x.Rank()-3]
	blocks := b.Reshape(x, sym.Product(batch...), channels, r, r, height, width)
	return b.Reshape(b.Transpose(blocks, 0, 1, 4, 2, 5, 3), append(batch, channels, height.Mul(r), width.Mul(r))...)
}

func pixelUnshuffle(b *lower.Builder, c lower.Call) lower.Value {
	x, r := c.Tensor("self"), c.Size("downscale_factor")
	channels, height, width := x.Dim(-3), x.Dim(-2).FloorDiv(r), x.Dim(-1).FloorDiv(r)
	batch := x.Dims()[:x.Rank()-3]
	blocks := b.Reshape(x, sym.Product(batch...), channels, height, r, width, r)
	return b.Reshape(b.Transpose(blocks, 0, 1, 3, 5, 2, 4), append(batch, channels.Mul(r).Mul(r), height, width)...)
}

func channelShuffle(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Reshape(swappedAxes(b, unflattened(b, x, 1, c.Size("groups"), sym.Int(-1)), 1, 2), x.Dims()...)
}
