package rewrite

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	// maxTraced bounds the nodes that one match takes in beyond its pattern. The nearest come first.
	maxTraced = 256
	// A matched node with more inputs than this, as one that joins a layer's experts, raises the bound by as many for each.
	manyInputs = 8
	// maxDistance is how many nodes before the root a value may be computed, and still be replaced with it.
	maxDistance = 128
)

// trace adds the nodes that the pattern asks for, and finds which of their values the rule may replace.
func (m *match) trace() {
	ops := m.parts[len(m.parts)-1].GetTraced()
	if len(ops) == 0 {
		return
	}
	m.inside = map[*graph.Node]bool{}
	var queue []*graph.Node
	for _, n := range m.nodes {
		if n != nil && !m.inside[n] {
			m.inside[n], queue = true, append(queue, n)
		}
	}
	bound, most := len(queue), maxTraced
	for _, n := range queue {
		if len(n.Inputs) > manyInputs {
			most += manyInputs * len(n.Inputs)
		}
	}
	for i := 0; i < len(queue) && len(queue) < bound+most; i++ {
		for _, v := range queue[i].Inputs {
			if v == nil || v.Producer() == nil {
				continue
			}
			if n := v.Producer(); !m.inside[n] && slices.Contains(ops, n.QualifiedOp()) && m.mayHold(n) {
				m.inside[n], queue = true, append(queue, n)
			}
		}
	}
	m.traced = queue[bound:]
	for _, n := range queue {
		m.findMeasuring(n)
	}
	m.findReplaceable()
}

// findMeasuring lists the nodes that read only the dims of a result of n. They need not keep it, as the dims are known.
func (m *match) findMeasuring(n *graph.Node) {
	for _, v := range n.Outputs {
		if v == nil || n == m.root || len(v.Fact.Ints) > 0 {
			continue
		}
		for _, u := range v.Uses() {
			if !m.inside[u.Node] && givesKnownSizes(u.Node) {
				m.inside[u.Node], m.measuring = true, append(m.measuring, u.Node)
			}
		}
	}
}

func givesKnownSizes(n *graph.Node) bool {
	if len(n.Inputs) != 1 || len(n.Outputs) != 1 || n.Outputs[0] == nil || n.Pinned || n.Opaque() || len(n.Subgraphs) > 0 {
		return false
	}
	f := n.Outputs[0].Fact
	return f.Type == dtype.Int64 && len(f.Ints) > 0 && len(f.Dims) <= 1 && !f.Any(sym.Expr.IsUnknown) && !f.Any(sym.Expr.HasFresh)
}

// findReplaceable lists the traced values that are read outside the match, but only after its root.
func (m *match) findReplaceable() {
	g := m.root.Graph()
	recent := g.Nodes[max(len(g.Nodes)-maxDistance, 0):]
	readsEarly := func(u graph.Use) bool { return !m.inside[u.Node] && slices.Contains(recent, ancestorIn(g, u.Node)) }
	for _, n := range m.traced {
		for _, v := range n.Outputs {
			if slices.Contains(recent, n) && m.isReadOutside(v) && !slices.ContainsFunc(v.Uses(), readsEarly) {
				m.replaceable = append(m.replaceable, v)
			}
		}
	}
}

// ancestorIn returns n, or the node of g in whose subgraphs it lies.
func ancestorIn(g *graph.Graph, n *graph.Node) *graph.Node {
	for n.Graph() != g {
		n = n.Graph().Owner()
	}
	return n
}
