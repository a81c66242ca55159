package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var movement = []sdk.Rule{
	sdk.Lower("aten::flip", flip).Since(10).Example("aten::flip(x: f32[B,3], dims=[1])"),
	sdk.Lower("aten::pixel_shuffle", pixelShuffle).Since(11),
}

func flip(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Slice(x, c.Axes("dims", x.Rank()), lower.Reversed)
}

func pixelShuffle(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	if x.Rank() != 4 || x.Count().Is(0) {
		b.Decline("DepthToSpace takes a batch of images")
	}
	return b.Op("DepthToSpace", x, lower.Attrs{"blocksize": c.Int("upscale_factor"), "mode": "CRD"})
}
