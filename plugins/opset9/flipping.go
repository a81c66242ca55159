package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var flipping = []sdk.Rule{
	sdk.Lower("aten::flip", flipByGather),
	sdk.Lower("aten::fliplr", flipAxis(1)),
	sdk.Lower("aten::flipud", flipAxis(0)),
	sdk.Lower("aten::rot90", rot90),
}

func flipByGather(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	flipped := x
	for _, axis := range c.Axes("dims", x.Rank()) {
		flipped = b.Gather(flipped, axis, b.Sub(x.Dim(axis).AddInt(-1), b.Iota(x.Dim(axis))))
	}
	return flipped
}

func flipAxis(axis int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Call("aten::flip", c.Tensor("self"), []int{axis})
	}
}

func rot90(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	plane := c.Axes("dims", x.Rank())
	if len(plane) != 2 {
		b.Fail("a rotation takes 2 axes, not %d", len(plane))
	}
	turns := (c.Int("k")%4 + 4) % 4
	flipped := b.Call("aten::flip", x, [][]int{nil, plane[1:], plane, plane[:1]}[turns])
	if turns%2 == 0 {
		return flipped
	}
	return swappedAxes(b, flipped, plane[0], plane[1])
}
