package main

import (
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var indexing = []sdk.Rule{
	sdk.Lower("aten::gather", gatherElements).Since(11),
	sdk.Lower("aten::index_copy", indexCopy).Since(11),
}

func gatherElements(b *lower.Builder, c lower.Call) lower.Value {
	return elements.Gather(b, c, func(x lower.Value, axis int, index lower.Value) lower.Value {
		return b.Op("GatherElements", x, index, lower.Attrs{"axis": axis})
	})
}

func indexCopy(b *lower.Builder, c lower.Call) lower.Value {
	x, index, src := c.Tensor("self"), c.Tensor("index"), c.Tensor("source")
	if c.Axis("dim", x.Rank()) != 0 || x.Rank() == 0 || src.Rank() == 0 || x.Count().Is(0) {
		b.Decline("ScatterND writes along the first axis")
	}
	return b.Op("ScatterND", x, b.Reshape(b.Cast(index, dtype.Int64), index.Count(), sym.Int(1)), src)
}
