package rewrite

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// maxSteps bounds the search for one rule's matches at one node, since alternatives multiply.
	maxSteps = 10_000
	// maxMatches is how many ways in which a pattern fits one node are put to its rule.
	maxMatches = 4
)

// match binds the parts of a pattern, by their index. A part in an alternative that was not taken has nil.
type match struct {
	parts  []*wire.Pattern
	root   *graph.Node
	values []*graph.Value
	nodes  []*graph.Node

	// These are set for a traced pattern. inside has the matched nodes and those of both lists.
	traced, measuring []*graph.Node
	replaceable       []*graph.Value
	inside            map[*graph.Node]bool
}

// matcher searches by backtracking. Each method calls then once it has matched, and undoes what it has bound
// before it returns. It returns true to end the search.
type matcher struct {
	match
	// absent marks the parts that are bound to an input that is left out.
	absent []bool
	steps  int
	found  []match
}

// matches lists the ways in which a pattern fits at root, which is the next node for its graph's list.
func (m *matcher) matches(parts []*wire.Pattern, root *graph.Node) []match {
	m.parts, m.root, m.steps, m.found = parts, root, 0, nil
	m.values = slices.Grow(m.values[:0], len(parts))[:len(parts)]
	m.nodes = slices.Grow(m.nodes[:0], len(parts))[:len(parts)]
	m.absent = slices.Grow(m.absent[:0], len(parts))[:len(parts)]
	m.asRoot(len(parts)-1, func() bool {
		if m.isSelfContained() {
			found := match{parts: parts, root: root, values: slices.Clone(m.values), nodes: slices.Clone(m.nodes)}
			found.trace()
			m.found = append(m.found, found)
		}
		return len(m.found) == maxMatches
	})
	return m.found
}

func (m *matcher) asRoot(at int, then func() bool) bool {
	if m.parts[at].GetKind() == wire.PatternKind_PATTERN_KIND_NODE {
		return m.node(at, m.root, then)
	}
	m.values[at] = m.root.Outputs[0]
	defer func() { m.values[at] = nil }()
	return slices.ContainsFunc(m.parts[at].GetOperands(), func(alternative int32) bool { return m.asRoot(int(alternative), then) })
}

func (m *matcher) value(at int, v *graph.Value, then func() bool) bool {
	p := m.parts[at]
	switch m.steps++; {
	case m.steps > maxSteps:
		return true
	case m.values[at] != nil || m.absent[at]:
		return m.values[at] == v && then()
	case v == nil && p.GetKind() != wire.PatternKind_PATTERN_KIND_EITHER:
		return p.GetKind() == wire.PatternKind_PATTERN_KIND_ABSENT && then()
	case v != nil && !m.allows(p, v):
		return false
	case p.GetKind() == wire.PatternKind_PATTERN_KIND_NODE:
		return v.Producer() != nil && v.Producer().Outputs[0] == v && m.node(at, v.Producer(), then)
	}
	m.values[at], m.absent[at] = v, v == nil
	defer func() { m.values[at], m.absent[at] = nil, false }()
	switch p.GetKind() {
	case wire.PatternKind_PATTERN_KIND_EITHER:
		return slices.ContainsFunc(p.GetOperands(), func(alternative int32) bool { return m.value(int(alternative), v, then) })
	case wire.PatternKind_PATTERN_KIND_OUTPUT:
		n := v.Producer()
		return n != nil && slices.Index(n.Outputs, v) == int(p.GetOutput()) && m.node(int(p.GetOperands()[0]), n, then)
	default:
		return p.GetKind() == wire.PatternKind_PATTERN_KIND_VALUE && then()
	}
}

func (m *matcher) allows(p *wire.Pattern, v *graph.Value) bool {
	switch {
	case p.GetConstant() && v.Data == nil, p.GetComputed() && v.Data != nil:
		return false
	case p.GetScalar() && (v.Data == nil || v.Data.Count() != 1), p.Number != nil && !allEqual(v, p.GetNumber()):
		return false
	case !p.GetLikeRoot():
		return true
	}
	like := m.root.Outputs[0]
	return like != nil && v.Fact.Type != dtype.Unknown && v.Fact.Kind == like.Fact.Kind && v.Fact.Type == like.Fact.Type &&
		v.Fact.Ranked && like.Fact.Ranked && sym.EqualAll(v.Fact.Dims, like.Fact.Dims)
}

func allEqual(v *graph.Value, number float64) bool {
	if !v.Fact.HasElements() {
		return false
	}
	if v.Fact.Type.IsFloat() {
		number = v.Fact.Type.Round(number)
	}
	elements, known := v.Fact.Floats()
	return known && !slices.ContainsFunc(elements, func(e float64) bool { return e != number })
}

func (m *matcher) node(at int, n *graph.Node, then func() bool) bool {
	p := m.parts[at]
	switch {
	case m.nodes[at] != nil:
		return m.nodes[at] == n && then()
	case !slices.Contains(p.GetOps(), n.QualifiedOp()) || !m.mayHold(n) || isReadBy(n.Outputs[0], p.GetNotReadBy()):
		return false
	case !p.GetMoreInputs() && slices.ContainsFunc(n.Inputs[min(len(p.GetOperands()), len(n.Inputs)):], isPresent):
		return false
	}
	m.nodes[at], m.values[at] = n, n.Outputs[0]
	defer func() { m.nodes[at], m.values[at] = nil, nil }()
	return m.operands(p, n, nil, then)
}

// mayHold reports whether a node can be part of a match with this root.
func (m *match) mayHold(n *graph.Node) bool {
	return n.Graph() == m.root.Graph() && !n.Opaque() && (n == m.root || len(n.Subgraphs) == 0)
}

func isReadBy(v *graph.Value, ops []string) bool {
	return v != nil && len(ops) > 0 && slices.ContainsFunc(v.Uses(), func(u graph.Use) bool { return slices.Contains(ops, u.Node.QualifiedOp()) })
}

func isPresent(v *graph.Value) bool { return v != nil }

// operands matches those of p's operands that are left. taken has the input that each earlier one has matched.
func (m *matcher) operands(p *wire.Pattern, n *graph.Node, taken []int, then func() bool) bool {
	if len(taken) == len(p.GetOperands()) {
		return then()
	}
	first, end := len(taken), len(taken)+1
	if p.GetCommutative() {
		first, end = 0, max(len(n.Inputs), len(p.GetOperands()))
	}
	for i := first; i < end; i++ {
		if !slices.Contains(taken, i) && m.value(int(p.GetOperands()[len(taken)]), n.Input(i), func() bool { return m.operands(p, n, append(taken, i), then) }) {
			return true
		}
	}
	return false
}

// isSelfContained reports whether nothing outside the match reads the values that would go with it.
func (m *match) isSelfContained() bool {
	for at, n := range m.nodes {
		if n == nil || n == m.root || m.parts[at].GetShared() {
			continue
		}
		for _, v := range n.Outputs {
			if m.isReadOutside(v) && (!slices.Contains(m.furtherResults(), v) || m.isReadBeforeRoot(v)) {
				return false
			}
		}
	}
	return true
}

func (m *match) isReadOutside(v *graph.Value) bool {
	return v != nil && slices.ContainsFunc(v.Uses(), func(u graph.Use) bool { return !m.inside[u.Node] && !slices.Contains(m.nodes, u.Node) })
}

// isReadBeforeRoot reports whether a node outside the match needs v before the replacement, at the root, can give it.
func (m *match) isReadBeforeRoot(v *graph.Value) bool {
	g := m.root.Graph()
	readers := map[*graph.Node]bool{}
	for _, u := range v.Uses() {
		reader := ancestorIn(g, u.Node)
		readers[reader] = readers[reader] || !slices.Contains(m.nodes, u.Node)
	}
	for _, n := range slices.Backward(g.Nodes) {
		if n == v.Producer() || readers[n] {
			return n != v.Producer()
		}
	}
	return false
}

// furtherResults lists the values that the pattern's Results matched, with nil for those that matched none.
func (m *match) furtherResults() (values []*graph.Value) {
	for at, p := range m.parts {
		if p.GetResult() {
			values = append(values, m.values[at])
		}
	}
	return values
}

// replaced lists the values that the rule's results take the place of.
func (m *match) replaced() []*graph.Value { return slices.Concat(m.root.Outputs, m.furtherResults()) }
