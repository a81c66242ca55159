package layer

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

// GridSample is a call of grid_sampler or one of its variants.
type GridSample struct {
	Input, Grid lower.Value
	// Filter is Nearest, Linear or Cubic.
	Filter Filter
	// Padding is "zeros", "border" or "reflection".
	Padding      string
	AlignCorners bool
}

// GridSampleRules returns the rules of all grid samplers, made from one function.
func GridSampleRules(since int, build func(*lower.Builder, GridSample) lower.Value) []sdk.Rule {
	rule := func(b *lower.Builder, c lower.Call) lower.Value {
		mode, padding := c.Int("interpolation_mode"), c.Int("padding_mode")
		if min(mode, padding) < 0 || max(mode, padding) > 2 {
			b.Fail("interpolation_mode %d and padding_mode %d must both be 0, 1 or 2", mode, padding)
		}
		g := GridSample{
			Input: c.Tensor("input"), Grid: c.Tensor("grid"), AlignCorners: c.Bool("align_corners"),
			Filter: []Filter{Linear, Nearest, Cubic}[mode], Padding: []string{"zeros", "border", "reflection"}[padding],
		}
		if rank := g.Input.Rank(); rank != g.Grid.Rank() || rank != 4 && rank != 5 {
			b.Fail("the input and the grid have ranks %d and %d, and not both 4 or both 5", rank, g.Grid.Rank())
		}
		return build(b, g)
	}
	var rules []sdk.Rule
	for _, name := range []string{"grid_sampler", "grid_sampler_2d", "grid_sampler_3d", "_grid_sampler_2d_cpu_fallback"} {
		rules = append(rules, sdk.Lower("aten::"+name+".default", rule).Since(since))
	}
	return rules
}
