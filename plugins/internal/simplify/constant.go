package simplify

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// This file removes work that a constant makes idle, such as that on a mask which hides nothing.

var (
	known  = pattern.Constant()
	spread = pattern.Op("Expand", known, pattern.Any()).Shared()
)

var constantRewrites = []sdk.Rule{
	sdk.Simplify("idle_expand", pattern.Op("Add|Sub|Mul|Div|And|Or|Where", spread, pattern.Rest).Commutative(), broadcastInstead).
		Example("Add(x: f32[B,3], Expand(f32[3]=[1,2,3], i64[2]=[B,3]))"),
	sdk.Simplify("expand_last", pattern.Op("Where", spread, pattern.Scalar(), pattern.Scalar()), chooseThenExpand).
		Example("Where(Expand(bool[2]=[True,False], i64[2]=[B,2]), f32[]=0, f32[]=1)"),
	sdk.Simplify("whole_gather", pattern.Op("Gather", operand, known), skipWholeGather).
		Example("Gather(x: f32[3], i64[1,3]=[0,1,2])"),
	sdk.Simplify("open_mask", pattern.Op("Where", known, operand, pattern.Any()), skipOpenMask).
		Example("Where(bool[2]=[True,True], x: f32[3,2], y: f32[3,2])"),
	sdk.Simplify("idle_shift", pattern.Op("Softmax|LogSoftmax", pattern.Op("Add", unchanged, known)), skipIdleShift).
		Example("Softmax(Add(x: f32[B,2], f32[2]=[0,0]))"),
}

// magnitude returns the sum of the magnitudes in a constant.
func magnitude(b *lower.Builder, constant lower.Value) lower.Value {
	if constant.Count().Is(0) {
		b.Decline("it is empty")
	}
	return b.Op("ReduceSum", b.Op("Abs", b.Cast(constant, dtype.Float64)))
}

// broadcastInstead leaves a constant as small as it is, where the other operands give the result its dims.
func broadcastInstead(b *lower.Builder, m lower.Match) lower.Value {
	node := m.Root().Copy()
	node.Inputs[slices.Index(node.Inputs, m.Value(spread))] = m.Value(known)
	if !sym.EqualAll(b.BroadcastDims(node.Inputs...), m.Root().Result().Dims()) {
		b.Decline("the result has the dims of the expanded constant")
	}
	return b.Emit(node)[0]
}

func chooseThenExpand(b *lower.Builder, m lower.Match) lower.Value {
	where, expand := m.Root().Copy(), m.Node(spread).Copy()
	where.Inputs[0] = m.Value(known)
	expand.Inputs[0] = b.Emit(where)[0]
	return b.Emit(expand)[0]
}

// skipWholeGather reshapes where the indices are all the positions, in order.
func skipWholeGather(b *lower.Builder, m lower.Match) lower.Value {
	x, indices := m.Value(operand), m.Value(known)
	length := x.Dim(m.Root().Int("axis"))
	if !indices.Count().Equal(length) {
		b.Decline("it does not take each position once")
	}
	b.Require(b.Less(magnitude(b, b.Sub(b.Cast(b.Reshape(indices, length), dtype.Int64), b.Iota(length))), 0.5))
	return reshapedByConstant(b, x, m.Root().Result().Dims())
}

func skipOpenMask(b *lower.Builder, m lower.Match) lower.Value {
	dims := m.Root().Result().Dims()
	if _, fixed := sym.Consts(dims); !fixed && !sym.EqualAll(dims, m.Value(operand).Dims()) {
		b.Decline("it broadcasts to a dynamic size")
	}
	b.Require(b.Less(magnitude(b, b.Not(m.Value(known))), 0.5))
	return b.Expand(m.Value(operand), dims...)
}

// skipIdleShift drops the addition of zeros before a softmax, where the sign of a zero makes no difference.
func skipIdleShift(b *lower.Builder, m lower.Match) lower.Value {
	b.Require(b.Not(b.Cast(magnitude(b, m.Value(known)), dtype.Bool)))
	softmax := m.Root().Copy()
	softmax.Inputs[0] = m.Value(unchanged)
	return b.Emit(softmax)[0]
}
