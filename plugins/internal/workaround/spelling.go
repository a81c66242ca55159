package workaround

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/expand"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// This file respells the nodes that an importer takes for others.

// Each of these gives the same result when it is applied to one axis after another.
const separableReductions = "ReduceSum|ReduceMean|ReduceMax|ReduceMin|ReduceProd|ReduceL2|ReduceLogSumExp"

var spelling = []sdk.Rule{
	named("spelled_defaults", pattern.Op("Resize|MaxPool|AveragePool", pattern.Rest), spellDefaults, "MaxPool(x: f32[1,2,4], kernel_shape=[2])"),
	named("channel_slopes", pattern.Op("PRelu", pattern.Rest), leakByArithmetic, "PRelu(x: f32[2,3,4], slope: f32[4])"),
	named("listed_axes", pattern.Op("ReduceSum", pattern.Any(), pattern.Constant()), listAxes, "ReduceSum(x: f32[2,3], i64[0]=[])"),
	named("stepwise_reductions", pattern.Op(separableReductions, pattern.Rest), reduceStepwise, "ReduceMax(x: f32[2,3,4,5], axes=[1,2,3])"),
}

func spellDefaults(b *lower.Builder, m lower.Match) lower.Value {
	n, node := m.Root(), m.Root().Copy()
	given := len(node.Attrs)
	for _, name := range []string{"strides", "mode", "coordinate_transformation_mode", "nearest_mode"} {
		if value := n.Attr(name); value != nil {
			node.Attrs[name] = value
		}
	}
	if len(node.Attrs) == given || node.Outputs > 1 {
		b.Decline("")
	}
	return b.Emit(node)[0]
}

// leakByArithmetic leaves only the PRelus whose slope has one element, or one for each index of axis 1.
func leakByArithmetic(b *lower.Builder, m lower.Match) lower.Value {
	x, slope := m.Root().Input(0), m.Root().Input(1)
	for i, dim := range slope.Dims() {
		if axis := i + x.Rank() - slope.Rank(); axis != 1 && !dim.Is(1) {
			return expand.Leak(b, x, slope)
		}
	}
	b.Decline("")
	return lower.Value{}
}

// listAxes does without an empty list of axes.
func listAxes(b *lower.Builder, m lower.Match) lower.Value {
	n, x := m.Root(), m.Root().Input(0)
	keep, idle := n.Int("keepdims") != 0, n.Int("noop_with_empty_axes") != 0
	if len(n.Ints("axes")) > 0 {
		b.Decline("")
	}
	if idle {
		return x
	}
	return b.Reduce("ReduceSum", x, lower.Axes(0, x.Rank()), keep)
}

// reduceStepwise lists two axes at most in a reduction, and never all of them.
func reduceStepwise(b *lower.Builder, m lower.Match) lower.Value {
	n, x := m.Root(), m.Root().Input(0)
	axes := n.Ints("axes")
	if n.Ignore("keepdims"); n.Int("noop_with_empty_axes") != 0 && len(axes) == 0 {
		b.Decline("")
	}
	if n.Result().Rank() == 0 { // A Reshape cannot make a scalar there.
		if len(axes) == 0 {
			b.Decline("")
		}
		return b.Op(n.Op(), x, lower.Attrs{"keepdims": false})
	}
	if len(axes) == 0 || len(axes) == x.Rank() {
		return b.Reshape(b.Reduce(n.Op(), b.Reshape(x, sym.Int(1), x.Count()), []int{1}, true), n.Result().Dims()...)
	}
	if len(axes) <= 2 || n.Op() == "ReduceMean" && !x.Type().IsFloat() {
		b.Decline("")
	}
	for pair := range slices.Chunk(axes, 2) {
		x = b.Reduce(n.Op(), x, pair, true)
	}
	return b.Reshape(x, n.Result().Dims()...)
}
