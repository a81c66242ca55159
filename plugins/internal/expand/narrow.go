package expand

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
)

// This file computes a node in int32 or float32, for a target that lacks int64 or float64. It casts before and
// after the node. The casts between two such nodes then cancel.

func narrowRule() sdk.Rule {
	return Many(strings.Join(schema.Operators(""), "|"), narrow).Named("narrow")
}

// narrowed returns the type that the target computes t in.
func narrowed(b *lower.Builder, t dtype.Type) dtype.Type {
	switch {
	case !b.Lacks(t):
		return t
	case t.IsFloat():
		return dtype.Float32
	}
	return dtype.Int32
}

func narrow(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	s := schema.ONNX("", n.Op(), b.Opset())
	if s == nil || !isOfOpset(b, n) || !b.Lacks(dtype.Int64) && !b.Lacks(dtype.Float64) {
		b.Decline("")
	} else if n.Op() == "Cast" {
		return []lower.Value{narrowCast(b, n)}
	}
	node, changed := n.Copy(), map[string]bool{}
	for i, in := range n.Inputs() {
		if in.IsNone() || !b.Lacks(in.Type()) {
			continue
		}
		if p := s.Input(i); p.Tensors.Has(narrowed(b, in.Type())) && !p.Heterogeneous {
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

// narrowOperand casts an input. A constant that does not fit is clamped where it is only a bound, and otherwise declined.
func narrowOperand(b *lower.Builder, n *lower.MatchedNode, i int) lower.Value {
	x := n.Input(i)
	t := narrowed(b, x.Type())
	if !n.IsConstant(i) || x.Count().Is(0) {
		return b.Cast(x, t)
	}
	lowest, highest := t.Limits()
	isBound := i > 0 && (n.Op() == "Slice" || n.Op() == "Clip") || slices.Contains([]string{"Min", "Max"}, n.Op())
	if isBound && t.IsInt() {
		return b.Fold(b.Cast(b.Min(b.Max(x, int64(lowest)), int64(highest)), t))
	}
	if t.IsInt() {
		b.Require(b.Less(b.Op("ReduceMax", b.Op("Abs", b.Add(b.Cast(x, dtype.Float64), 0.5))), highest+1))
	}
	return b.Fold(b.Cast(x, t))
}

// narrowCast goes through the narrow types, where the casts around this one would not cancel otherwise.
func narrowCast(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, to := n.Input(0), n.Result().Type()
	if !b.Lacks(to) || x.Type() == narrowed(b, to) || !b.Lacks(x.Type()) && (to.IsFloat() || !x.Type().IsFloat()) {
		b.Decline("")
	}
	n.Copy()
	return b.Cast(b.Cast(x, narrowed(b, to)), to)
}
