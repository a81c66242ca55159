// Package workaround holds the rewrite rules that keep a runtime from a mistake which no limit of a target can describe.
// A target turns each on by the setting of its name.
package workaround

import (
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/expand"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

var (
	mask         = pattern.Constant()
	query, scale = pattern.Any(), pattern.Scalar()
	scaledQuery  = pattern.Op("Transpose", pattern.Op("Mul", query, scale))
	convolved    = pattern.Op("Conv", pattern.Rest).Shared()
	squeezed     = pattern.Op("Reshape", convolved, pattern.Any()).Shared()
	padded       = pattern.Op("Pad", pattern.Any(), pattern.Constant(), pattern.OrAbsent(pattern.Number(0))).Shared()
)

// Rules returns them all.
func Rules() []sdk.Rule {
	return []sdk.Rule{
		named("float_masks", pattern.Op("Where", mask, pattern.Rest), chooseByBounds, "Where(bool[2]=[True,False], x: f32[B,2], y: f32[B,2])"),
		named("equal_ranks", pattern.Op(broadcasting, pattern.Computed(), pattern.Rest).Commutative(), raiseRanks, "Add(x: f32[B,2], y: f32[2])"),
		named("spelled_truncation", pattern.Op("Div|Cast", pattern.Rest).Traced(rounding+"|Where"), truncate, "Div(x: i64[B], y: i64[B])"),
		named("padded_pools", pattern.Op("AveragePool", padded), padInPool, "AveragePool(Pad(x: f32[1,2,5], pads=[0,0,1,0,0,1]), kernel_shape=[3])"),
		named("scaled_scores", pattern.Op("MatMul", scaledQuery, pattern.Computed()), scaleAfterProduct, "MatMul(Transpose(Mul(q: f32[2,3], f32[]=2)), k: f32[2,3])"),
		named("sliced_convolutions", pattern.Op("Slice", squeezed, pattern.Rest), sliceBeforeReshape,
			"Slice(Reshape(Conv(x: f32[1,2,4,3], w: f32[1,2,1,1]), shape=[1,4,3]), starts=[0], ends=[2], axes=[1])"),
		named("whole_sizes", pattern.Op("Resize", pattern.Any(), pattern.OrAbsent(pattern.Any()), pattern.Constant()), resizeByScales,
			`Resize(x: f32[1,1,4,4], None, f32[4]=[1,1,0.6,0.6])`),
		named("whole_factors", pattern.Op("Resize", pattern.Rest), resizeByProducts, `Resize(x: f32[1,1,2,2], None, None, i64[4]=[1,1,3,3], mode="linear")`),
	}
}

const rounding = "Floor|Ceil|Round"

const broadcasting = "Add|Sub|Mul|Div|Pow|Min|Max|Equal|Less|LessOrEqual|Greater|GreaterOrEqual|Where"

func named(name string, p *pattern.Pattern, build func(*lower.Builder, lower.Match) lower.Value, example string) sdk.Rule {
	return sdk.Simplify(name, p, build).If(name).Example(example)
}

// chooseByBounds does without a constant of bools. It clamps each choice from above, so that the other one is the greater.
func chooseByBounds(b *lower.Builder, m lower.Match) lower.Value {
	n := m.Root()
	t := n.Result().Type()
	if t == dtype.Bool {
		t = dtype.Float32
	}
	x, y := b.Cast(n.Input(1), t), b.Cast(n.Input(2), t)
	lowest, highest := b.Const(t, math.Inf(-1)), b.Const(t, math.Inf(1))
	if t.IsInt() {
		least, most := t.IntLimits()
		lowest, highest = b.Const(t, least), b.Const(t, most)
	}
	bounded := func(v, where, elsewhere lower.Value, input int) lower.Value {
		if n.IsConstant(input) {
			return b.Fold(b.Min(v, b.Where(n.Input(0), where, elsewhere)))
		}
		return b.Min(v, b.Fold(b.Where(n.Input(0), where, elsewhere)))
	}
	chosen := b.Max(bounded(x, highest, lowest, 1), bounded(y, lowest, highest, 2))
	return b.Cast(chosen, n.Result().Type())
}

// truncate drops fractions by nodes of their own, for a runtime that holds integers as floats.
func truncate(b *lower.Builder, m lower.Match) lower.Value {
	n, x := m.Root(), m.Root().Input(0)
	switch n.Copy(); {
	case !n.Result().Type().IsInt(), n.Op() == "Cast" && (!x.Type().IsFloat() || isWhole(m, x)):
		b.Decline("")
	case n.Op() == "Div":
		x = b.Div(b.Cast(x, dtype.Float32), b.Cast(n.Input(1), dtype.Float32))
	}
	return b.Cast(numeric.Trunc(b, x), n.Result().Type())
}

func isWhole(m lower.Match, x lower.Value) bool {
	from := m.Producer(x)
	if from != nil && from.Op() == "Where" {
		return isWhole(m, from.Input(1)) && isWhole(m, from.Input(2))
	}
	return from != nil && slices.Contains(strings.Split(rounding, "|"), from.Op())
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

// scaleAfterProduct scales the scores of attention, where a transposed query was scaled.
func scaleAfterProduct(b *lower.Builder, m lower.Match) lower.Value {
	transpose := m.Node(scaledQuery).Copy()
	if transpose.Inputs[0] = m.Value(query); m.Value(scale).Rank() > m.Value(query).Rank() || m.Root().Input(1).Rank() < 2 {
		b.Decline("")
	}
	return b.Mul(b.Op("MatMul", b.Emit(transpose)[0], m.Root().Input(1)), m.Value(scale))
}

// resizeByProducts replaces an interpolation, unless each axis grows or shrinks a whole number of times.
func resizeByProducts(b *lower.Builder, m lower.Match) lower.Value {
	n := m.Root()
	for axis, in := range n.Input(0).Dims() {
		if out := n.Result().Dim(axis); !out.Mod(in).Is(0) && !in.Mod(out).Is(0) && n.String("mode") != "nearest" {
			return expand.ResizeByTables(b, n)
		}
	}
	b.Decline("")
	return lower.Value{}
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

// raiseRanks broadcasts no computed vector, for a runtime that takes one for a column.
func raiseRanks(b *lower.Builder, m lower.Match) lower.Value {
	n, node := m.Root(), m.Root().Copy()
	rank := n.Result().Rank()
	for i, in := range node.Inputs {
		if in.Rank() == 1 && (rank == 1 || !n.IsConstant(i)) && !sym.EqualAll(n.Result().Dims(), sym.Ones(1)) {
			node.Inputs[i] = b.Reshape(in, append(sym.Ones(max(rank-1, 1)), in.Dim(0))...)
		}
	}
	if _, isSize := n.Result().Fact().Elements(); isSize || slices.Equal(node.Inputs, n.Inputs()) {
		b.Decline("")
	}
	return b.Reshape(b.Emit(node)[0], n.Result().Dims()...)
}

// resizeByScales replaces a resize whose scales do not give whole sizes, for a runtime that goes by the sizes.
func resizeByScales(b *lower.Builder, m lower.Match) lower.Value {
	scales, known := m.Root().Input(2).Fact().Floats()
	dims, fixed := sym.Consts(m.Root().Input(0).Dims())
	for i := 0; known && fixed && len(scales) == len(dims) && i < len(dims); i++ {
		if size := float64(dims[i]) * scales[i]; size != math.Floor(size) {
			return expand.ResizeByTables(b, m.Root())
		}
	}
	b.Decline("")
	return lower.Value{}
}
