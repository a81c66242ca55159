package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var movement = []sdk.Rule{
	sdk.Lower("aten::flip", flip).Since(10).Example("aten::flip(x: f32[B,3], dims=[1])"),
	sdk.Lower("aten::fliplr", flipAxis(1)).Since(10),
	sdk.Lower("aten::flipud", flipAxis(0)).Since(10),
	sdk.Lower("aten::rot90", rot90).Since(10),
	sdk.Lower("aten::pixel_shuffle", pixelShuffle).Since(11),
}

func flip(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Slice(x, c.Axes("dims", x.Rank()), lower.Reversed)
}

func flipAxis(axis int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Slice(c.Tensor("self"), []int{axis}, lower.Reversed)
	}
}

func rot90(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	plane := c.Axes("dims", x.Rank())
	if len(plane) != 2 {
		b.Fail("a rotation takes 2 axes, not %d", len(plane))
	}
	turns := (c.Int("k")%4 + 4) % 4
	x = b.Slice(x, [][]int{nil, plane[1:], plane, plane[:1]}[turns], lower.Reversed)
	if turns%2 == 0 {
		return x
	}
	return b.Call("aten::transpose.int", x, plane[0], plane[1])
}

func pixelShuffle(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	if x.Rank() != 4 || x.Count().Is(0) {
		b.Decline("DepthToSpace takes a batch of images")
	}
	return b.Op("DepthToSpace", x, lower.Attrs{"blocksize": c.Int("upscale_factor"), "mode": "CRD"})
}
