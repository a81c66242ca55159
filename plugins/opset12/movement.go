package main

import (
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var movement = []sdk.Rule{
	sdk.Lower("aten::tril", triangle(false)).Since(14),
	sdk.Lower("aten::triu", triangle(true)).Since(14),
	sdk.Lower("aten::scatter_reduce.two", scatterReduce).Since(16),
}

func triangle(upper bool) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Op("Trilu", c.Tensor("self"), c.Size("diagonal"), lower.Attrs{"upper": upper})
	}
}

func scatterReduce(b *lower.Builder, c lower.Call) lower.Value {
	return elements.Reduce(b, c, map[string]string{"sum": "add", "prod": "mul"})
}
