package tidy

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// joinReshapes makes one node of two that change only dims.
func joinReshapes(s *simplifier, n *graph.Node) outcome {
	family := []string{"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
	if !slices.Contains(family, n.Op) {
		return unchanged
	}
	between := n.Inputs[0]
	inner := s.producer(between, family...)
	if inner == nil {
		return unchanged
	}
	x, out := inner.Inputs[0], n.Outputs[0].Fact
	switch {
	case mayMisreadZero(n) || mayMisreadZero(inner):
		return unchanged
	case sameDims(x.Fact, out):
		return s.replace(n, x)
	case n.Op == "Reshape" && !copiesChangedDim(n, x.Fact):
		return s.reread(n, x, n.Inputs[1])
	case s.state(between).uses > 1:
		return unchanged
	case n.Op == "Unsqueeze" && inner.Op == "Unsqueeze":
		return s.joinUnsqueezes(inner, n)
	case n.Op != "Reshape" && inner.Op != "Reshape":
		return unchanged
	}
	return s.reshapeDirectly(n, x)
}

// copiesChangedDim reports whether a Reshape may copy a dim of its input that is not the same in other.
func copiesChangedDim(n *graph.Node, other *fact.Fact) bool {
	if n.Attr("allowzero").GetI() != 0 {
		return false
	}
	target, known := n.Inputs[1].Fact.Elements()
	dims := n.Inputs[0].Fact.Dims
	for i, e := range target {
		if mayBeZero(e, n.Outputs[0].Fact, i) && (i >= min(len(dims), len(other.Dims)) || !dims[i].Equal(other.Dims[i])) {
			return true
		}
	}
	return !known
}

// mayBeZero reports whether element i of a Reshape's target may be 0. Rules avoid that by writing a dim d
// as d+min(d,1)-1, which is -1 where d is 0.
func mayBeZero(e sym.Expr, result *fact.Fact, i int) bool {
	if n, ok := e.Const(); ok {
		return n == 0
	}
	if lo, _ := e.Bounds(); lo > 0 {
		return false
	}
	return i >= len(result.Dims) || !e.Equal(neverZero(result.Dims[i]))
}

func neverZero(d sym.Expr) sym.Expr { return d.Add(sym.Min(d, sym.Int(1))).AddInt(-1) }

// mayMisreadZero reports whether n is a Reshape that may be given a size of 0 and read it as "copy".
func mayMisreadZero(n *graph.Node) bool {
	if n.Op != "Reshape" || n.Domain != "" || n.Attr("allowzero").GetI() != 0 {
		return false
	}
	target, known := n.Inputs[1].Fact.Elements()
	for i, e := range target {
		known = known && (e.Is(0) || !mayBeZero(e, n.Outputs[0].Fact, i))
	}
	return !known
}

// mayMisreport reports whether n's results may have other dims than their facts on a run where they are empty.
// That starts at such a Reshape, and at an operator that only its author knows.
func (t *tidier) mayMisreport(n *graph.Node) bool {
	inexact := func(v *graph.Value) bool { return v != nil && t.state(v).inexact }
	return n.Domain != "" && !isSizes(n) && !schema.KnownDomain(n.Domain) || mayMisreadZero(n) ||
		slices.ContainsFunc(n.Inputs, inexact) ||
		slices.ContainsFunc(n.Subgraphs, func(sub graph.Subgraph) bool { return slices.ContainsFunc(sub.Graph.Outputs, inexact) })
}

func (s *simplifier) joinUnsqueezes(inner, n *graph.Node) outcome {
	first, ok1 := s.intsOf(inner, "axes", 1)
	second, ok2 := s.intsOf(n, "axes", 1)
	rank := len(n.Outputs[0].Fact.Dims)
	if !ok1 || !ok2 || rank == 0 {
		return unchanged
	}
	has := func(axes []int64, axis, rank int) bool {
		return slices.Contains(axes, int64(axis)) || slices.Contains(axes, int64(axis-rank))
	}
	var axes []int64
	old := 0
	for axis := range rank {
		added := has(second, axis, rank)
		if added || has(first, old, rank-len(second)) {
			axes = append(axes, int64(axis))
		}
		if !added {
			old++
		}
	}
	if len(n.Inputs) > 1 {
		return s.reread(n, inner.Inputs[0], s.ints(1, axes...))
	}
	setAttr(n, "axes", axes)
	return s.reread(n, inner.Inputs[0])
}

// reshapeDirectly makes n a Reshape of x, if its target can be spelled so that it is right for empty tensors too.
func (s *simplifier) reshapeDirectly(n *graph.Node, x *graph.Value) outcome {
	out := n.Outputs[0].Fact
	if !out.Ranked || out.Any(s.introduces) || slices.ContainsFunc(out.Dims, func(d sym.Expr) bool { return d.Is(0) || d.IsUnknown() }) {
		return unchanged
	}
	target := make([]int64, len(out.Dims))
	var open []int
	copied := true
	for i, d := range out.Dims {
		var constant bool
		if target[i], constant = d.Const(); !constant {
			open = append(open, i)
			copied = copied && i < len(x.Fact.Dims) && d.Equal(x.Fact.Dims[i])
		}
	}
	if len(open) == 1 {
		target[open[0]] = -1
	}
	var shape *graph.Value
	var attrs []*onnx.AttributeProto
	switch {
	case len(open) <= 1 || copied:
		shape = s.ints(1, target...)
	case s.opset >= 14:
		shape = &graph.Value{Fact: fact.Vector(out.Dims...)}
		s.visit(&graph.Node{Domain: graph.SizesDomain, Op: graph.SizesOp, Outputs: []*graph.Value{shape}, Origin: n.Origin})
		attrs = append(attrs, onnx.Attr("allowzero", 1))
	default:
		return unchanged
	}
	n.Op, n.Attrs = "Reshape", attrs
	s.spellOut(n)
	return s.reread(n, x, s.resolve(shape))
}
