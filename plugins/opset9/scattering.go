package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var scattering = []sdk.Rule{
	sdk.Lower("aten::scatter", scatterElements),
	sdk.Lower("aten::scatter_add", scatterAdd),
	// The second rule rests on the plain reductions, for which later plugins have better rules than the first.
	sdk.Lower("aten::scatter_reduce.two", scatterReducePlain),
	sdk.Lower("aten::scatter_reduce", scatterReduce),
	sdk.Lower("aten::index_copy", indexCopy),
	sdk.Lower("aten::index_add", indexAdd),
	sdk.Lower("aten::index_reduce", indexReduce),
	sdk.Lower("aten::index_fill", indexFill),
	sdk.Lower("aten::put", putFlat),
}

func scatterElements(b *lower.Builder, c lower.Call) lower.Value {
	if !c.Has("reduce") {
		return elements.Scatter(b, c, b.Scatter)
	}
	return scatterWith(b, c, map[string]string{"add": "sum", "multiply": "prod"}[c.String("reduce")])
}

func scatterAdd(b *lower.Builder, c lower.Call) lower.Value { return scatterWith(b, c, "sum") }

func scatterWith(b *lower.Builder, c lower.Call, reduce string) lower.Value {
	return elements.Scatter(b, c, func(x lower.Value, axis int, index, src lower.Value) lower.Value {
		return b.Call("aten::scatter_reduce.two", x, axis, index, src, reduce)
	})
}

func scatterReduce(b *lower.Builder, c lower.Call) lower.Value {
	reduce, includeSelf := c.String("reduce"), c.Bool("include_self")
	if reduce != "mean" && includeSelf {
		b.Decline("the plain reduction could not be built")
	}
	return elements.Scatter(b, c, func(x lower.Value, axis int, index, src lower.Value) lower.Value {
		t, start := x.Type(), x
		if !includeSelf {
			start = b.Scatter(x, axis, index, b.Full(t, neutralFor(reduce, t), index.Dims()...))
		}
		if reduce != "mean" {
			return b.Call("aten::scatter_reduce.two", start, axis, index, src, reduce)
		}
		counts := b.Call("aten::scatter_reduce.two", b.Full(dtype.Int64, includeSelf, x.Dims()...), axis, index, b.Full(dtype.Int64, 1, index.Dims()...), "sum")
		total, counts := b.Call("aten::scatter_reduce.two", start, axis, index, src, "sum"), b.Cast(b.Max(counts, 1), t)
		if t.IsFloat() {
			return b.Div(total, counts)
		}
		return b.Call("aten::floor_divide", total, counts)
	})
}

// neutralFor returns the number that leaves a reduction as it is.
func neutralFor(reduce string, t dtype.Type) any {
	var least, greatest any = math.Inf(-1), math.Inf(1)
	if !t.IsFloat() {
		least, greatest = t.IntLimits()
	}
	return map[string]any{"sum": 0, "mean": 0, "prod": 1, "amax": least, "amin": greatest}[reduce]
}

// scatterReducePlain combines updates in rounds, since Scatter can only overwrite. In each round the updates
// that are left claim their positions, and for each position the one that got it is applied.
// Distinct indices take one round.
func scatterReducePlain(b *lower.Builder, c lower.Call) lower.Value {
	combine := map[string]func(x, y any) lower.Value{"sum": b.Add, "prod": b.Mul, "amax": b.Max, "amin": b.Min}[c.String("reduce")]
	if combine == nil || !c.Bool("include_self") {
		b.Decline("it is not a plain reduction")
	}
	return elements.Scatter(b, c, func(x lower.Value, axis int, index, src lower.Value) lower.Value {
		t, size, count := lower.ComputeType(x.Type()), x.Count(), index.Count()
		positions, updates := b.Reshape(flatPositions(b, x.Dims(), axis, index), count), b.Reshape(b.Cast(src, t), count)
		// One spare position takes the writes of the updates that sit a round out.
		data := b.Concat(0, b.Reshape(b.Cast(x, t), size), b.Full(t, 0, sym.Int(1)))
		ids, unclaimed := b.Iota(count), b.Full(dtype.Int64, -1, size.AddInt(1))
		carried := []lower.Value{data, b.Full(dtype.Bool, true, count)}
		data = b.Loop(nil, b.Greater(count, 0), carried, func(_ lower.Value, carried []lower.Value) lower.Iteration {
			data, left := carried[0], carried[1]
			claims := b.Scatter(unclaimed, 0, b.Where(left, positions, size), ids)
			won := b.Equal(b.Gather(claims, 0, positions), ids)
			data = b.Scatter(data, 0, b.Where(won, positions, size), combine(b.Gather(data, 0, positions), updates))
			left = b.And(left, b.Not(won))
			return lower.Iteration{More: b.Greater(b.Reduce("ReduceSum", b.Cast(left, dtype.Float32), []int{0}, false), 0), Carried: []lower.Value{data, left}}
		})[0]
		return b.Cast(b.Reshape(elements.Leading(b, data, 0, size), x.Dims()...), x.Type())
	})
}

// slicesAsElements reads the arguments of an operator that writes whole slices, as those of a scatter.
func slicesAsElements(b *lower.Builder, c lower.Call) (x lower.Value, axis int, index, src lower.Value) {
	x, src = c.Tensor("self"), elements.Vector(b, c.Tensor("source"))
	axis = c.Axis("dim", x.Rank())
	return x, axis, b.Expand(onAxis(b, c.Tensor("index"), axis, src.Rank()), src.Dims()...), src
}

func indexCopy(b *lower.Builder, c lower.Call) lower.Value {
	x, axis, index, src := slicesAsElements(b, c)
	return b.Call("aten::scatter.src", x, axis, index, src)
}

func indexAdd(b *lower.Builder, c lower.Call) lower.Value {
	x, axis, index, src := slicesAsElements(b, c)
	if alpha := c.Tensor("alpha"); !alpha.Is(1) {
		src = b.Mul(src, alpha)
	}
	return b.Call("aten::scatter_reduce.two", x, axis, index, src, "sum")
}

func indexReduce(b *lower.Builder, c lower.Call) lower.Value {
	x, axis, index, src := slicesAsElements(b, c)
	return b.Call("aten::scatter_reduce.two", x, axis, index, src, c.String("reduce"), lower.Named{"include_self": c.Bool("include_self")})
}

func indexFill(b *lower.Builder, c lower.Call) lower.Value {
	x, index := c.Tensor("self"), raveled(b, c.Tensor("index"))
	data, axis := elements.Vector(b, x), c.Axis("dim", x.Rank())
	length := data.Dim(axis)
	chosen := b.Call("aten::scatter.value", b.Full(dtype.Bool, false, length), 0, nonNegative(b, index, length), true)
	return b.Reshape(b.Where(onAxis(b, chosen, axis, data.Rank()), b.Const(x.Type(), c.Tensor("value")), data), x.Dims()...)
}

func putFlat(b *lower.Builder, c lower.Call) lower.Value {
	x, index := c.Tensor("self"), []lower.Value{raveled(b, c.Tensor("index"))}
	return b.Reshape(b.Call("aten::index_put", raveled(b, x), index, raveled(b, c.Tensor("source")), c.Bool("accumulate")), x.Dims()...)
}

// putAt returns x with the elements of updated at these row-major positions.
func putAt(b *lower.Builder, x, positions, updated lower.Value) lower.Value {
	count := updated.Count()
	flat := b.Call("aten::scatter.src", cplx.Of(b, x).Reshape(x.Count()).Value(), 0, b.Reshape(positions, count), cplx.Of(b, updated).Reshape(count).Value())
	return cplx.Of(b, flat).Reshape(x.Dims()...).Value()
}
