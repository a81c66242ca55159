package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var indexingShapes = []sdk.Rule{
	sdk.Shape("GatherElements", gatherElementsShape),
	sdk.Shape("GatherND", gatherNDShape),
	fold.LikeInput("ReverseSequence", reverseSequenceValue),
	fold.LikeInput("ScatterElements", fold.ScatterElements),
	fold.LikeInput("ScatterND", scatterNDValue),
	sdk.Shape("Unique", uniqueShape),
}

func gatherElementsShape(n *shape.Node) {
	if !n.In(1).Ranked() {
		n.Out(0).Set(n.FreshDims(n.In(0).Rank())...)
		return
	}
	dims := n.In(1).Dims()
	axis := n.Axis("axis", len(dims))
	n.In(0).OfRank(len(dims))
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value {
		x, given := n.In(0).Value(), n.In(1).Fact().Ints
		if len(given) == 0 {
			given = sym.Ints(fold.Indices(n, 1).Ints...)
		}
		// A symbolic index picks an element that is not known, and leaves the others known.
		from, sizes, known := x.Dims(), n.Numbers(dims...), true
		var offsets []int64
		fold.Each(n, sizes, func(at []int64) {
			if at[axis], known = given[len(offsets)].Const(); known {
				offsets = append(offsets, fold.Offset(n, from, at))
			} else {
				offsets = append(offsets, x.Count())
			}
		})
		return x.Reshape(x.Count()).Gather(0, fold.Ints(offsets, sizes...))
	})
}

func gatherNDShape(n *shape.Node) {
	data, indices, batch := n.In(0).AtLeast(1), n.In(1).AtLeast(1), n.IntOr("batch_dims", 0)
	depth, known := indices[len(indices)-1].Const()
	if !known {
		n.Stop()
	}
	if batch < 0 || batch >= int64(len(indices)) || depth > int64(len(data))-batch {
		n.Invalid("indices of %d coordinates after %d batch dims do not fit data of rank %d", depth, batch, len(data))
	}
	n.Out(0).Set(slices.Concat(indices[:len(indices)-1], data[batch+depth:])...).SetValue(func() *shape.Value {
		rows := n.Numbers(sym.Product(data[:batch+depth]...), sym.Product(data[batch+depth:]...))
		offsets := rowsOf(n, batch)
		return n.In(0).Value().Reshape(rows...).Gather(0, fold.Ints(offsets, int64(len(offsets))))
	})
}

// rowsOf returns, for each tuple of coordinates in input 1, its row-major index among the leading axes of input 0.
func rowsOf(n *shape.Node, batch int64) (rows []int64) {
	n.In(1).AtLeast(1)
	indices := fold.Indices(n, 1)
	tuples, depth := indices.Dims[:len(indices.Dims)-1], indices.Dims[len(indices.Dims)-1]
	dims := n.Numbers(n.In(0).AtLeast(int(batch + depth))...)[:batch+depth]
	fold.Each(n, tuples, func(at []int64) {
		rows = append(rows, fold.Offset(n, dims, slices.Concat(at[:batch], indices.Ints[int64(len(rows))*depth:][:depth])))
	})
	return rows
}

func scatterNDValue(n *shape.Node) *shape.Value {
	rows, dims := rowsOf(n, 0), n.In(0).Value().Dims()
	width := fold.Count(n, dims[n.Numbers(n.In(1).Dim(-1))[0]:]...)
	var targets []int64
	fold.Each(n, []int64{int64(len(rows)), width}, func(at []int64) { targets = append(targets, rows[at[0]]*width+at[1]) })
	return fold.Scatter(n, targets)
}

func reverseSequenceValue(n *shape.Node) *shape.Value {
	x, lengths := n.In(0).Value(), fold.Indices(n, 1).Ints
	dims := x.Dims()
	batch, time := n.Axis("batch_axis", len(dims)), n.Axis("time_axis", len(dims))
	if int64(len(lengths)) != dims[batch] || slices.ContainsFunc(lengths, func(length int64) bool { return length < 0 || length > dims[time] }) {
		n.Stop()
	}
	return fold.Take(n, x, dims, func(at []int64) []int64 {
		if length := lengths[at[batch]]; at[time] < length {
			at[time] = length - 1 - at[time]
		}
		return at
	})
}

func uniqueShape(n *shape.Node) {
	count := n.Fresh()
	set := func(inverse sym.Expr, dims ...sym.Expr) {
		n.Out(0).Set(dims...)
		n.Out(1).Set(count)
		n.Out(2).Set(inverse)
		n.Out(3).Set(count)
	}
	dims, axis := []sym.Expr{sym.Unknown()}, 0
	if n.HasAttr("axis") {
		dims = n.In(0).Dims()
		axis = n.Axis("axis", len(dims))
	} else {
		set(sym.Unknown(), count)
		dims[0] = n.In(0).Count()
	}
	if f := n.In(0).Fact(); f.HasElements() && f.Type.Computable() {
		n.Try(func() { count = sym.Int(int64(len(distinct(n, dims, axis).firsts))) })
	}
	set(dims[axis], slices.Concat(dims[:axis], []sym.Expr{count}, dims[axis+1:])...)
	vector := func(values []int64) *shape.Value { return fold.Ints(values, int64(len(values))) }
	n.Out(0).SetValue(func() *shape.Value {
		return n.In(0).Value().Reshape(n.Numbers(dims...)...).Gather(axis, vector(distinct(n, dims, axis).firsts))
	})
	n.Out(1).SetValue(func() *shape.Value { return vector(distinct(n, dims, axis).firsts) })
	n.Out(2).SetValue(func() *shape.Value { return vector(distinct(n, dims, axis).inverse) })
	n.Out(3).SetValue(func() *shape.Value { return vector(distinct(n, dims, axis).counts) })
}

// groups describes the different slices of a tensor: where each first occurs, which each index has, and how many have each.
type groups struct{ firsts, inverse, counts []int64 }

// distinct groups the slices along an axis of input 0, seen with these dims.
func distinct(n *shape.Node, dims []sym.Expr, axis int) (g groups) {
	a, sizes := fold.Ordered(n, 0), n.Numbers(dims...)
	length, inner := fold.Count(n, sizes[axis]), fold.Count(n, sizes[axis+1:]...)
	compare := func(i, j int64) int {
		for k := range a.Len() / length {
			base := k/inner*length*inner + k%inner
			if order := a.Compare(base+i*inner, base+j*inner); order != 0 {
				return order
			}
		}
		return 0
	}
	order := fold.Sorted(length, compare)
	g.inverse = make([]int64, length)
	for _, i := range order {
		if len(g.firsts) == 0 || compare(g.firsts[len(g.firsts)-1], i) != 0 {
			g.firsts = append(g.firsts, i)
		}
		g.inverse[i] = g.firsts[len(g.firsts)-1]
	}
	if !n.Bool("sorted") {
		slices.Sort(g.firsts)
	}
	place := make([]int64, length)
	for k, first := range g.firsts {
		place[first] = int64(k)
	}
	g.counts = make([]int64, len(g.firsts))
	for i, first := range g.inverse {
		g.inverse[i] = place[first]
		g.counts[place[first]]++
	}
	return g
}
