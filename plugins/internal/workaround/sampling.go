package workaround

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/expand"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

// This file expands the slices and resizes that a runtime has only for some values of their inputs.

var sampling = []sdk.Rule{
	named("forward_slices", pattern.Op("Slice", pattern.Rest), gatherBackwards, "Slice(x: f32[4], starts=[3], ends=[0], axes=[0], steps=[-1])"),
	named("whole_sizes", pattern.Op("Resize", pattern.Any(), pattern.OrAbsent(pattern.Any()), pattern.Constant()), resizeByScales,
		`Resize(x: f32[1,1,4,4], None, f32[4]=[1,1,0.6,0.6])`),
	named("floored_nearest", pattern.Op("Resize", pattern.Rest), resizeByGathers, `Resize(x: f32[1,1,2,2], None, None, i64[4]=[1,1,3,3])`),
	named("whole_factors", pattern.Op("Resize", pattern.Rest), resizeByProducts, `Resize(x: f32[1,1,2,2], None, None, i64[4]=[1,1,3,3], mode="linear")`),
}

func gatherBackwards(b *lower.Builder, m lower.Match) lower.Value {
	if !slices.ContainsFunc(m.Root().Ints("steps"), func(step int) bool { return step < 0 }) {
		b.Decline("")
	}
	return expand.SliceByGather(b, m.Root())
}

// resizeByScales replaces a resize whose scales do not give whole sizes, for a runtime that goes by the sizes.
func resizeByScales(b *lower.Builder, m lower.Match) lower.Value {
	scales, known := m.Root().Input(2).Fact().Floats()
	x, axes := m.Root().Input(0), m.Root().Ints("axes")
	if len(axes) == 0 {
		axes = lower.Axes(0, x.Rank())
	}
	for i := 0; known && len(scales) == len(axes) && i < len(axes); i++ {
		length, fixed := x.Dim(axes[i]).Const()
		if size := float64(length) * scales[i]; fixed && size != math.Floor(size) {
			return expand.ResizeByTables(b, m.Root())
		}
	}
	b.Decline("")
	return lower.Value{}
}

// resizeByGathers replaces a resize to the nearest element, unless it rounds down plain multiples of the positions.
func resizeByGathers(b *lower.Builder, m lower.Match) lower.Value {
	n := m.Root()
	if n.String("mode") != "nearest" || n.String("nearest_mode") == "floor" && n.String("coordinate_transformation_mode") == "asymmetric" {
		b.Decline("")
	}
	return expand.ResizeByTables(b, n)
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
