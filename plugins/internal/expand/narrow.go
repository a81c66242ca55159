package expand

import (
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// This file computes a node in int32 or float32, for a target that lacks int64 or float64. It casts before and
// after the node. The casts between two such nodes then cancel.

func narrowRule() sdk.Rule {
	return Many(strings.Join(schema.Operators(""), "|"), narrow).Named("narrow")
}

func narrow(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	s := schema.ONNX("", n.Op(), b.Opset())
	switch {
	case s == nil || !isOfOpset(b, n) || n.Op() == "Cast" || b.Narrowed(dtype.Int64) == dtype.Int64 && b.Narrowed(dtype.Float64) == dtype.Float64:
		b.Decline("")
	case n.Op() == "Pad" && !n.Input(3).IsNone(): // onnx's checker takes its axes only as int64
		p := readPad(b, n)
		return []lower.Value{b.Pad(n.Input(0), p.mode, p.before, p.after, p.fill)}
	case n.Op() == "CenterCropPad": // its definition as a function works only with an int64 shape
		return []lower.Value{centre(b, n)}
	}
	node, changed := n.Copy(), map[string]bool{}
	for i, in := range n.Inputs() {
		if in.IsNone() || b.Narrowed(in.Type()) == in.Type() {
			continue
		}
		if p := s.Input(i); p.Tensors.Has(b.Narrowed(in.Type())) && !p.Heterogeneous {
			if kernels, _ := schema.KernelTypes("", n.Op(), b.Opset(), p.TypeVar); kernels.Has(in.Type()) && !kernels.Has(b.Narrowed(in.Type())) {
				b.Decline("ONNX Runtime does not run it on %s", b.Narrowed(in.Type()))
			}
			node.Inputs[i], changed[p.TypeVar] = narrowOperand(b, n, i), true
		}
	}
	if len(changed) == 0 {
		b.Decline("")
	}
	results := b.Emit(node)
	for i, out := range n.Outputs() {
		if !out.IsNone() && changed[s.Output(i).TypeVar] {
			results[i] = b.Cast(results[i], out.Type())
		}
	}
	return results
}

// bound says on which sides an input may exceed a type without a change to the result. Max(x, c) is x for every c
// below the type, but for one above it, it is c.
type bound struct{ below, above bool }

func boundOf(n *lower.MatchedNode, i int) bound {
	switch n.Op() {
	case "Slice":
		return bound{below: i > 0, above: i > 0}
	case "Clip":
		return bound{below: i == 1, above: i == 2}
	}
	return bound{below: n.Op() == "Max", above: n.Op() == "Min"}
}

// clamp keeps x within the limits of type t, on the sides where that changes no result.
func (s bound) clamp(b *lower.Builder, x lower.Value, t dtype.Type) lower.Value {
	lowest, highest := t.Limits()
	if s.below {
		x = b.Max(x, b.Const(x.Type(), lowest))
	}
	if s.above {
		x = b.Min(x, b.Const(x.Type(), highest))
	}
	return x
}

// narrowOperand casts an input. A constant that does not fit is clamped where it is only a bound, and otherwise declined.
func narrowOperand(b *lower.Builder, n *lower.MatchedNode, i int) lower.Value {
	x := n.Input(i)
	t, sides := b.Narrowed(x.Type()), boundOf(n, i)
	switch {
	case !n.IsConstant(i):
		return b.Cast(clampedSizes(b, x, sides), t)
	case x.Count().Is(0):
		return b.Cast(x, t)
	case t.IsInt():
		_, highest := t.Limits()
		x = sides.clamp(b, x, t)
		b.Require(b.Less(b.Op("ReduceMax", b.Op("Abs", b.Add(b.Cast(x, dtype.Float64), 0.5))), highest+1))
	default:
		// Its greatest finite magnitude must not become 0, nor infinite unless it is a bound.
		finite := b.Where(b.Less(b.Op("Abs", x), math.Inf(1)), x, 0)
		peak := b.Op("ReduceMax", b.Op("Abs", sides.clamp(b, finite, t)))
		b.Require(b.Op("Equal", b.Cast(b.Cast(peak, t), dtype.Bool), b.Cast(peak, dtype.Bool)))
		b.Require(b.Less(b.Cast(peak, t), math.Inf(1)))
	}
	return b.Fold(b.Cast(x, t))
}

// clampedSizes is for a computed list in which some elements are numbers that do not fit, as the open end of a Slice is.
func clampedSizes(b *lower.Builder, x lower.Value, sides bound) lower.Value {
	exceeds := func(e sym.Expr) bool {
		value, fixed := e.Const()
		return fixed && value != int64(int32(value))
	}
	known, _ := x.Fact().Elements()
	if !slices.ContainsFunc(known, exceeds) {
		return x
	}
	parts := make([]lower.Value, len(known))
	for i, e := range known {
		switch value, _ := e.Const(); {
		case x.Rank() != 1 || value < math.MinInt32 && !sides.below || value > math.MaxInt32 && !sides.above:
			b.Decline("it reads a number that does not fit in int32")
		case exceeds(e):
			parts[i] = b.Ints(int(min(max(value, math.MinInt32), math.MaxInt32)))
		default:
			parts[i] = b.Gather(x, 0, []int{i})
		}
	}
	return b.Concat(0, parts...)
}
