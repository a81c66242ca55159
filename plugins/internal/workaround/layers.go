package workaround

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// This file rearranges the nodes around a layer, where a compiler's own rewrites crash on the usual order.

var (
	query, scale = pattern.Any(), pattern.Scalar()
	scaledQuery  = pattern.Op("Transpose", pattern.Op("Mul", query, scale))
	convolved    = pattern.Op("Conv", pattern.Rest).Shared()
	squeezed     = pattern.Op("Reshape", convolved, pattern.Any()).Shared()
	padded       = pattern.Op("Pad", pattern.Any(), pattern.Constant(), pattern.OrAbsent(pattern.Number(0))).Shared()
)

var layers = []sdk.Rule{
	named("padded_pools", pattern.Op("AveragePool", padded), padInPool, "AveragePool(Pad(x: f32[1,2,5], pads=[0,0,1,0,0,1]), kernel_shape=[3])"),
	named("scaled_scores", pattern.Op("MatMul", scaledQuery, pattern.Computed()), scaleAfterProduct, "MatMul(Transpose(Mul(q: f32[2,3], f32[]=2)), k: f32[2,3])"),
	named("padded_concats", pattern.Op("Concat", pattern.Rest), padAndAdd, "Concat(f32[1]=[2], x: f32[3], axis=0)"),
	named("sliced_convolutions", pattern.Op("Slice", squeezed, pattern.Rest), sliceBeforeReshape,
		"Slice(Reshape(Conv(x: f32[1,2,4,3], w: f32[1,2,1,1]), shape=[1,4,3]), starts=[0], ends=[2], axes=[1])"),
}

// padInPool has a pool count its own padding, where a Pad of zeros comes before it.
func padInPool(b *lower.Builder, m lower.Match) lower.Value {
	n, pool, pad := m.Root(), m.Root().Copy(), m.Node(padded)
	given, kernel := pad.Ints("pads"), n.Ints("kernel_shape")
	rank := len(kernel) + 2
	if pad.String("mode") != "constant" || len(given) != 2*rank || n.String("auto_pad") != "NOTSET" || n.Int("ceil_mode") != 0 {
		b.Decline("")
	}
	pads, others := slices.Concat(given[2:rank], given[rank+2:]), slices.Concat(given[:2], given[rank:rank+2], n.Ints("pads"))
	if slices.Min(given) < 0 || slices.Max(others) > 0 || slices.Max(pads) >= slices.Min(kernel) {
		b.Decline("the pool cannot pad in that way")
	}
	pool.Inputs[0], pool.Attrs["pads"], pool.Attrs["count_include_pad"] = pad.Input(0), pads, true
	return b.Emit(pool)[0]
}

// padAndAdd joins constants to one computed tensor without Concat, where each part would be one block of memory.
func padAndAdd(b *lower.Builder, m lower.Match) lower.Value {
	n, parts := m.Root(), m.Root().Inputs()
	axis := lower.Axis(n.Int("axis"), n.Result().Rank())
	computed := slices.DeleteFunc(slices.Clone(parts), m.IsConstant)
	if len(computed) != 1 || len(parts) < 2 || !n.Result().Type().IsFloat() || !sym.EqualAll(n.Result().Dims()[:axis], sym.Ones(axis)) {
		b.Decline("")
	}
	x, at := computed[0], slices.Index(parts, computed[0])
	if _, fixed := sym.Consts(x.Dims()); !fixed {
		b.Decline("")
	}
	before, after := make([]sym.Expr, x.Rank()), make([]sym.Expr, x.Rank())
	for _, part := range parts[:at] {
		before[axis] = before[axis].Add(part.Dim(axis))
	}
	after[axis] = n.Result().Dim(axis).Sub(before[axis]).Sub(x.Dim(axis))
	parts[at] = b.Full(x.Type(), 0, x.Dims()...)
	return b.Add(b.Pad(x, "constant", before, after, 0), b.Fold(b.Concat(axis, parts...)))
}

// scaleAfterProduct scales the scores of attention, where a transposed query was scaled.
func scaleAfterProduct(b *lower.Builder, m lower.Match) lower.Value {
	transpose := m.Node(scaledQuery).Copy()
	if transpose.Inputs[0] = m.Value(query); m.Value(scale).Rank() > m.Value(query).Rank() || m.Root().Input(1).Rank() < 2 {
		b.Decline("")
	}
	return b.Mul(b.Op("MatMul", b.Emit(transpose)[0], m.Root().Input(1)), m.Value(scale))
}

// sliceBeforeReshape slices the result of a convolution before it loses an axis of 1.
func sliceBeforeReshape(b *lower.Builder, m lower.Match) lower.Value {
	x, from, slice, axes := m.Value(convolved), m.Value(squeezed).Dims(), m.Root().Copy(), m.Root().Ints("axes")
	m.Node(squeezed).Copy()
	m.Node(convolved).Copy()
	dropped := slices.IndexFunc(lower.Axes(0, x.Rank()), func(axis int) bool {
		return x.Dim(axis).Is(1) && sym.EqualAll(slices.Delete(x.Dims(), axis, axis+1), from)
	})
	if dropped < 0 || len(slice.Inputs) < 4 || len(axes) == 0 {
		b.Decline("")
	}
	for i, axis := range axes {
		if axes[i] = lower.Axis(axis, len(from)); axes[i] >= dropped {
			axes[i]++
		}
	}
	slice.Inputs[0], slice.Inputs[3] = x, b.Cast(b.Ints(axes...), slice.Inputs[3].Type())
	return b.Reshape(b.Emit(slice)[0], m.Root().Result().Dims()...)
}
