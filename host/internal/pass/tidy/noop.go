package tidy

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// skipNoOp removes a node whose result is one of its inputs.
func skipNoOp(s *simplifier, n *graph.Node) outcome {
	if len(n.Outputs) != 1 || n.Outputs[0] == nil || input(n, 0) == nil {
		return unchanged
	}
	if same := s.passedThrough(n); same != nil {
		return s.replace(n, same)
	}
	return unchanged
}

func (s *simplifier) passedThrough(n *graph.Node) *graph.Value {
	x, out := n.Inputs[0], n.Outputs[0].Fact
	// keeps reports whether an operand has the result's dims, and the other is an operator's neutral element.
	keeps := func(i int, neutral float64) bool {
		return allEqual(n.Inputs[1-i], neutral) && sameDims(n.Inputs[i].Fact, out)
	}
	either := func(neutral float64) bool {
		if keeps(1, neutral) {
			x = n.Inputs[1]
			return true
		}
		return keeps(0, neutral)
	}
	same := false
	switch n.Op {
	case "Identity", "Dropout":
		same = true
	case "Cast", "CastLike":
		same = x.Fact.Type == out.Type
	case "Concat", "Split", "Sum", "Min", "Max":
		same = len(n.Inputs) == 1 || n.Op == "Split"
	case "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile":
		same = sameDims(x.Fact, out)
	case "Slice":
		steps, known := s.intsOf(n, "steps", 4)
		same = known && sameDims(x.Fact, out) && !slices.ContainsFunc(steps, func(step int64) bool { return step < 0 })
	case "Transpose":
		same = n.Attr("perm") != nil && slices.IsSorted(n.Attr("perm").GetInts())
	case "Pad":
		pads, known := s.intsOf(n, "pads", 1)
		same = known && !slices.ContainsFunc(pads, func(pad int64) bool { return pad != 0 })
	case "Mul", "And":
		same = either(1)
	case "Add", "Or", "Xor":
		same = !out.Type.IsFloat() && either(0) // -0.0 + 0.0 is 0.0
	case "Div", "Pow":
		same = keeps(0, 1)
	case "Sub":
		same = !out.Type.IsFloat() && keeps(0, 0)
	case "Where":
		if allEqual(x, 1) {
			x, same = n.Inputs[1], sameDims(n.Inputs[1].Fact, out)
		} else if allEqual(x, 0) {
			x, same = n.Inputs[2], sameDims(n.Inputs[2].Fact, out)
		}
	case "Not":
		if inner := s.producer(x, "Not"); inner != nil {
			x, same = inner.Inputs[0], true
		}
	}
	if !same {
		return nil
	}
	return x
}

func sameDims(a, b *fact.Fact) bool { return a.Ranked && b.Ranked && sym.EqualAll(a.Dims, b.Dims) }

// allEqual reports whether v is a small constant with no element other than value.
func allEqual(v *graph.Value, value float64) bool {
	if v.Data == nil {
		return false
	}
	elements, known := v.Fact.Floats()
	return known && len(elements) > 0 && !slices.ContainsFunc(elements, func(e float64) bool { return e != value })
}
