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

func narrow(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	s := schema.ONNX("", n.Op(), b.Opset())
	if s == nil || !isOfOpset(b, n) || n.Op() == "Cast" || b.Narrowed(dtype.Int64) == dtype.Int64 && b.Narrowed(dtype.Float64) == dtype.Float64 {
		b.Decline("")
	} else if n.Op() == "Pad" && !n.Input(3).IsNone() { // onnx's checker takes its axes only as int64
		p := readPad(b, n)
		return []lower.Value{b.Pad(n.Input(0), p.mode, p.before, p.after, p.fill)}
	}
	node, changed := n.Copy(), map[string]bool{}
	for i, in := range n.Inputs() {
		if in.IsNone() || b.Narrowed(in.Type()) == in.Type() {
			continue
		}
		if p := s.Input(i); p.Tensors.Has(b.Narrowed(in.Type())) && !p.Heterogeneous {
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
	t := b.Narrowed(x.Type())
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
