package simplify

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

var (
	innerTranspose = pattern.Op("Transpose", operand).Shared()
	widening       = pattern.Op("Cast|DequantizeLinear", weight, pattern.Rest).Shared()
	innerSlice     = pattern.Op("Slice", operand, pattern.Rest)
	innerConcat    = pattern.Op("Concat", pattern.Rest)
	pickOne        = pattern.Op("Gather", operand, scalarIndex).Shared()
	condition      = pattern.Any()
)

var movementRewrites = []sdk.Rule{
	sdk.Simplify("transpose_chain", pattern.Op("Transpose", innerTranspose), joinTransposes).Since(1).
		Example("Transpose(Transpose(x: f32[B,3,4], perm=[0,2,1]))"),
	sdk.Simplify("transposed_weight", pattern.Op("Transpose", widening), transposeBeforeWidening).Since(broadcastingOpset).
		Example("Transpose(Cast(f16[256,256]=..., to=f32))"),
	sdk.Simplify("slice_chain", pattern.Op("Slice", innerSlice, pattern.Rest), joinSlices).Since(1).
		Example("Slice(Slice(x: f32[B,8], starts=[1], ends=[3]), starts=[2], ends=[-1], axes=[1])"),
	sdk.Simplify("concat_chain", pattern.Op("Concat", innerConcat, pattern.Rest).Commutative(), joinConcats).Since(4).
		Example("Concat(x: f32[B], Concat(y: f32[2], x, axis=0), axis=0)"),
	sdk.Simplify("gather_keeping_axis", pattern.Op("Unsqueeze", pickOne, pattern.Rest), gatherKeepingAxis).Since(1).
		Example("Unsqueeze(Gather(x: f32[B,3], i64[]=2, axis=1), axes=[1])"),
	sdk.Simplify("negated_condition", pattern.Op("Where", pattern.Op("Not", condition), pattern.Rest), swapChoices).
		Example("Where(Not(c: bool[B]), x: f32[B], y: f32[B])"),
}

func joinTransposes(b *lower.Builder, m lower.Match) lower.Value {
	first, perm := m.Node(innerTranspose).Ints("perm"), m.Root().Ints("perm")
	if len(first) != len(perm) || len(perm) == 0 {
		b.Decline("the rank is not known")
	}
	for i, axis := range perm {
		perm[i] = first[lower.Axis(axis, len(first))]
	}
	return b.Transpose(m.Value(operand), perm...)
}

// transposeBeforeWidening moves a Transpose into a weight that is stored narrow and widened when the model runs.
func transposeBeforeWidening(b *lower.Builder, m lower.Match) lower.Value {
	inner, perm := m.Node(widening), m.Root().Ints("perm")
	if inner.Int("block_size") != 0 {
		b.Decline("its scales are for blocks")
	}
	widen := inner.Copy()
	widen.Inputs[0] = b.Fold(b.Emit(lower.Node{Op: "Transpose", Inputs: widen.Inputs[:1], Outputs: 1, Attrs: lower.Attrs{"perm": perm}})[0])
	// A scale for the whole tensor may come with an axis that is out of range.
	if axis := inner.Int("axis"); inner.Attr("axis") != nil && -len(perm) <= axis && axis < len(perm) {
		widen.Attrs["axis"] = slices.Index(perm, lower.Axis(axis, len(perm)))
	}
	return b.Emit(widen)[0]
}

// joinSlices makes one Slice of two that cut different axes.
func joinSlices(b *lower.Builder, m lower.Match) lower.Value {
	x := m.Value(operand)
	var starts, ends, axes, steps []int
	for _, n := range []*lower.MatchedNode{m.Node(innerSlice), m.Root()} {
		own := allFromFront(n.Ints("axes"), x.Rank())
		if own == nil {
			own = lower.Axes(0, len(n.Ints("starts")))
		}
		if slices.ContainsFunc(own, func(axis int) bool { return slices.Contains(axes, axis) }) {
			b.Decline("both cut one axis")
		}
		starts, ends, axes, steps = append(starts, n.Ints("starts")...), append(ends, n.Ints("ends")...), append(axes, own...), append(steps, n.Ints("steps")...)
		steps = append(steps, slices.Repeat([]int{1}, max(len(axes)-len(steps), 0))...)
	}
	slice := lower.Node{Op: "Slice", Inputs: []lower.Value{x}, Outputs: 1, Attrs: lower.Attrs{"starts": starts, "ends": ends, "axes": axes}}
	if b.Opset() >= 10 {
		slice.Inputs, slice.Attrs = append(slice.Inputs, b.Ints(starts...), b.Ints(ends...), b.Ints(axes...), b.Ints(steps...)), nil
	}
	return b.Emit(slice)[0]
}

// maxJoined keeps a long chain of Concat nodes from being copied again at each link.
const maxJoined = 64

func joinConcats(b *lower.Builder, m lower.Match) lower.Value {
	outer, inner := m.Root(), m.Node(innerConcat)
	if rank := outer.Result().Rank(); lower.Axis(outer.Int("axis"), rank) != lower.Axis(inner.Int("axis"), rank) {
		b.Decline("they join along different axes")
	}
	concat := outer.Copy()
	concat.Inputs = nil
	for _, part := range outer.Inputs() {
		if part == inner.Result() {
			concat.Inputs = append(concat.Inputs, inner.Inputs()...)
		} else {
			concat.Inputs = append(concat.Inputs, part)
		}
	}
	if len(concat.Inputs) > maxJoined {
		b.Decline("it would have more than %d parts", maxJoined)
	}
	return b.Emit(concat)[0]
}

// gatherKeepingAxis picks by a vector of one index, where a scalar index drops an axis that is then put back.
func gatherKeepingAxis(b *lower.Builder, m lower.Match) lower.Value {
	index, rank := m.Value(scalarIndex), m.Value(operand).Rank()
	axes := allFromFront(m.Root().Ints("axes"), m.Root().Result().Rank())
	if index.Rank() != 0 || !slices.Equal(axes, []int{lower.Axis(m.Node(pickOne).Int("axis"), rank)}) {
		b.Decline("the new axis is not the one that was dropped")
	}
	at, _ := index.Const()
	gather := m.Node(pickOne).Copy()
	gather.Inputs[1] = b.Ints(int(at))
	return b.Emit(gather)[0]
}

func swapChoices(b *lower.Builder, m lower.Match) lower.Value {
	where := m.Root().Copy()
	where.Inputs = []lower.Value{m.Value(condition), where.Inputs[2], where.Inputs[1]}
	return b.Emit(where)[0]
}
