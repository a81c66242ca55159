package main

import (
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var gathering = []sdk.Rule{
	sdk.Lower("aten::index_select", indexSelect),
	sdk.Lower("aten::take", take),
	sdk.Lower("aten::gather", gatherElements),
	sdk.Lower("aten::take_along_dim", takeAlongDim),
}

func indexSelect(b *lower.Builder, c lower.Call) lower.Value {
	x, index := c.Tensor("self"), c.Tensor("index")
	picked := b.Gather(elements.Vector(b, x), c.Axis("dim", x.Rank()), elements.Vector(b, index))
	return elements.RankedLike(b, picked, x)
}

func take(b *lower.Builder, c lower.Call) lower.Value {
	return indexed(b, raveled(b, c.Tensor("self")), []lower.Value{c.Tensor("index")})
}

// gatherElements indexes every axis, since GatherElements is not there yet.
func gatherElements(b *lower.Builder, c lower.Call) lower.Value {
	return elements.Gather(b, c, func(x lower.Value, axis int, index lower.Value) lower.Value {
		return b.Gather(raveled(b, x), 0, flatPositions(b, x.Dims(), axis, index))
	})
}

// flatPositions returns where in a flattened tensor of these dims each element of a gather's or a scatter's index points.
func flatPositions(b *lower.Builder, dims []sym.Expr, axis int, index lower.Value) lower.Value {
	positions := b.Mul(index, sym.Product(dims[axis+1:]...))
	for other, length := range index.Dims() {
		if other != axis {
			steps := b.Mul(b.Iota(length), sym.Product(dims[other+1:]...))
			positions = b.Add(positions, numeric.Along(b, steps, other, len(dims)))
		}
	}
	return positions
}

func takeAlongDim(b *lower.Builder, c lower.Call) lower.Value {
	x, index := c.Tensor("self"), c.Tensor("indices")
	if !c.Has("dim") {
		return indexed(b, raveled(b, x), []lower.Value{raveled(b, index)})
	}
	axis, from, to := c.Axis("dim", x.Rank()), x.Dims(), index.Dims()
	for i := range from {
		if i != axis {
			from[i] = sym.Broadcast(from[i], to[i])
			to[i] = from[i]
		}
	}
	return b.Call("aten::gather", b.Expand(x, from...), axis, b.Expand(nonNegative(b, index, x.Dim(axis)), to...))
}
