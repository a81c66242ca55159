package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var uniques = []sdk.Rule{
	sdk.Lower("aten::_unique", unique).Since(11),
	sdk.Lower("aten::_unique2", unique).Since(11),
	sdk.Lower("aten::unique_dim", unique).Since(11),
	sdk.Lower("aten::unique_consecutive", uniqueConsecutive).Since(11),
	sdk.Lower("aten::unique_dim_consecutive", uniqueConsecutive).Since(11),
}

// uniqueResults returns the values, and the inverse and the counts if they were asked for. Otherwise those are empty.
func uniqueResults(b *lower.Builder, c lower.Call, values, inverse, counts lower.Value) []lower.Value {
	// Along an axis PyTorch gives both, whatever was asked for.
	always := c.Has("dim")
	if x := c.Tensor("self"); !always {
		inverse = b.Reshape(inverse, x.Dims()...)
	}
	if !c.Bool("return_inverse") && !always {
		inverse = b.Ints()
	}
	if counted := c.Has("return_counts") && c.Bool("return_counts"); !counted && !always {
		counts = b.Ints()
	}
	return []lower.Value{values, inverse, counts}[:c.Results()]
}

// uniqueInput returns the tensor and the axis whose slices are compared: without a dim, the flattened tensor.
func uniqueInput(b *lower.Builder, c lower.Call) (lower.Value, int) {
	x := c.Tensor("self")
	if x.Count().Is(0) {
		b.Decline("the tensor is empty")
	}
	if c.Has("dim") {
		return x, c.Axis("dim", x.Rank())
	}
	return b.Reshape(x, x.Count()), 0
}

func unique(b *lower.Builder, c lower.Call) []lower.Value {
	c.Ignore("sorted") // PyTorch sorts either way
	x, axis := uniqueInput(b, c)
	if !x.Type().IsFloat() || b.Plain() {
		found := b.OpN(4, "Unique", x, lower.Attrs{"axis": axis, "sorted": true})
		return uniqueResults(b, c, found[0], found[2], found[3])
	}
	// ONNX Runtime takes a NaN to equal every number, and PyTorch none. So a NaN sorts as infinity, and a last column
	// sets each slice that has one apart.
	rows := b.Cast(slicesAsRows(b, x, axis), dtype.Float64)
	apart := b.Where(numeric.Any(b, numeric.IsNaN(b, rows), []int{1}, true), b.Unsqueeze(b.Iota(x.Dim(axis)), 1), -1)
	keys := b.Concat(1, numeric.ReplaceNaN(b, rows, math.Inf(1)), b.Cast(apart, dtype.Float64))
	found := b.OpN(4, "Unique", keys, lower.Attrs{"axis": 0, "sorted": true})
	return uniqueResults(b, c, b.Gather(x, axis, found[1]), found[2], found[3])
}

// slicesAsRows returns a matrix with a row for each position along an axis.
func slicesAsRows(b *lower.Builder, x lower.Value, axis int) lower.Value {
	return b.Reshape(b.MoveAxis(x, axis, 0), x.Dim(axis), sym.Product(slices.Delete(x.Dims(), axis, axis+1)...))
}

func uniqueConsecutive(b *lower.Builder, c lower.Call) []lower.Value {
	if c.Has("dim") && c.Int("dim") == -1 {
		b.Decline("PyTorch captures a wrong shape for dim=-1; count the axis from the front")
	}
	x, axis := uniqueInput(b, c)
	length := x.Dim(axis)
	positions := b.Iota(length)
	rows := slicesAsRows(b, x, axis)
	repeats := b.Call("aten::all.dim", b.Equal(rows, b.Gather(rows, 0, b.Sub(positions, 1))), 1)
	opens := b.Or(b.Equal(positions, 0), b.Not(repeats))
	starts := b.Gather(b.Op("NonZero", opens), 0, 0)
	ends := b.Gather(b.Concat(0, starts, b.Sizes(length)), 0, b.Add(b.Iota(starts.Count()), 1))
	inverse := b.Sub(b.Op("CumSum", b.Cast(opens, dtype.Int64), 0), 1)
	return uniqueResults(b, c, b.Gather(x, axis, starts), inverse, b.Sub(ends, starts))
}
