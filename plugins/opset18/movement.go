package main

import (
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var movement = []sdk.Rule{
	sdk.Lower("aten::scatter_reduce.two", scatterReduce).Since(18),
	sdk.Lower("aten::view.dtype", reinterpret).Since(26),
	sdk.Lower("aten::view_copy.dtype", reinterpret).Since(26),
}

func scatterReduce(b *lower.Builder, c lower.Call) lower.Value {
	return elements.Reduce(b, c, map[string]string{"amax": "max", "amin": "min"})
}

func reinterpret(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	to := c.Type("dtype", x.Type())
	if to.Bits() != x.Type().Bits() || to == x.Type() {
		b.Decline("BitCast needs two types of one width")
	}
	return b.Op("BitCast", x, lower.Attrs{"to": to})
}
