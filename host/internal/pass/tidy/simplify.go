package tidy

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// outcome is what a rewrite did to a node.
type outcome int

const (
	unchanged outcome = iota
	changed           // in place, with the same outputs
	removed           // its outputs are now constants, or have aliases
)

// simplifier visits each node once, after all that it reads.
type simplifier struct {
	*tidier
	// nodes collects the nodes that stay in the graph being visited.
	nodes   []*graph.Node
	earlier scoped[*graph.Node]
	outputs map[*graph.Value]bool
	// defined holds the fresh symbols that a kept value has, and renamed those whose value was replaced.
	defined map[string]bool
	renamed map[string]sym.Expr
	// stored is the size of the constants that the model came with.
	stored int64
	norms  map[string][]*graph.Value
}

func simplify(t *tidier) {
	s := &simplifier{
		tidier: t, outputs: map[*graph.Value]bool{}, defined: map[string]bool{},
		renamed: map[string]sym.Expr{}, norms: map[string][]*graph.Value{},
	}
	s.earlier.entries = make(map[string]*graph.Node, len(t.main.Nodes))
	for _, state := range t.states {
		if v := state.value; v.Data != nil {
			s.stored += v.Data.Size()
		}
	}
	for _, v := range t.main.Outputs {
		s.outputs[v] = true
	}
	s.graph(t.main)
}

func (s *simplifier) graph(g *graph.Graph) {
	outer := s.nodes
	s.nodes = make([]*graph.Node, 0, len(g.Nodes))
	s.rename(g.Inputs)
	for _, v := range g.Inputs {
		s.define(v.Fact)
	}
	for _, n := range g.Nodes {
		s.visit(n)
	}
	s.resolveAll(g.Outputs)
	g.Nodes, s.nodes = s.nodes, outer
}

func (s *simplifier) visit(n *graph.Node) {
	s.resolveAll(n.Inputs)
	for _, sub := range n.Subgraphs {
		leave := s.earlier.enter()
		s.graph(sub.Graph)
		leave()
	}
	s.rename(n.Outputs)
	s.spellOut(n)
	for result := changed; result == changed && s.pure(n); {
		if result = s.merge(n); result == unchanged {
			result = s.rewrite(n)
		}
		if result == removed {
			return
		}
	}
	inexact := s.mayMisreport(n)
	for _, v := range n.Outputs {
		if v != nil {
			state := s.state(v)
			state.producer, state.inexact = n, inexact
			s.define(v.Fact)
		}
	}
	s.nodes = append(s.nodes, n)
}

// rewrite applies the first rewrite that fits.
func (s *simplifier) rewrite(n *graph.Node) outcome {
	for _, rewrite := range [...]func(*simplifier, *graph.Node) outcome{
		skipNoOp,
		foldConstants,
		foldFacts,
		joinSizes,
		joinTransposes,
		transposeBeforeWidening,
		joinReshapes,
		joinCasts,
		foldBatchNorm,
	} {
		if result := rewrite(s, n); result != unchanged {
			return result
		}
	}
	return unchanged
}

// pure reports whether n may be merged and rewritten: its results are known to depend on its inputs alone.
func (s *simplifier) pure(n *graph.Node) bool {
	if n.Domain != "" {
		return isSizes(n)
	}
	switch n.Op {
	case "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial":
		return false
	case "Dropout":
		if training := input(n, 2); training != nil && !allEqual(training, 0) {
			return false
		}
	}
	return len(n.Subgraphs) == 0 && len(n.Metadata) == 0 && len(n.Outputs) > 0 && !s.outputs[n.Outputs[0]] &&
		schema.ONNX("", n.Op, s.opset) != nil
}

// replace removes n in favour of values that equal its outputs, unless that would lose a fresh symbol.
func (s *simplifier) replace(n *graph.Node, values ...*graph.Value) outcome {
	for i, old := range n.Outputs {
		if old != nil && !s.handOver(old.Fact, s.resolve(values[i])) {
			return unchanged
		}
	}
	for i, old := range n.Outputs {
		if old != nil {
			s.state(old).alias = s.resolve(values[i])
			s.use(s.resolve(old), s.state(old).uses)
		}
	}
	s.reread(n)
	return removed
}

// use adds to the uses of v, and passes it on if that revives or kills v's producer.
func (s *simplifier) use(v *graph.Value, count int) {
	if v == nil {
		return
	}
	state := s.state(v)
	wasLive := state.producer != nil && s.live(state.producer)
	state.uses += count
	if state.producer != nil && s.live(state.producer) != wasLive {
		for _, in := range state.producer.Inputs {
			s.use(in, cmp.Compare(count, 0))
		}
	}
}

// handOver lets heir supply the fresh symbols that first appear in old, a fact of the same tensor.
func (s *simplifier) handOver(old *fact.Fact, heir *graph.Value) bool {
	if !old.Any(s.introduces) {
		return true
	}
	for _, pair := range [][2][]sym.Expr{{old.Dims, heir.Fact.Dims}, {old.Ints, heir.Fact.Ints}} {
		for i, e := range pair[0] {
			if symbol, ok := e.Symbol(); ok && s.introduces(e) && len(pair[0]) == len(pair[1]) && !pair[1][i].IsUnknown() {
				s.renamed[symbol.Name] = pair[1][i]
			}
		}
	}
	old = old.Map(s.substitute)
	if len(heir.Fact.Ints) == 0 && len(old.Ints) > 0 && !old.WithoutElements().Any(s.introduces) {
		heir.Fact = old
		s.define(old)
	}
	return !old.Any(s.introduces)
}

// introduces reports whether e holds a fresh symbol that no earlier value has.
func (s *simplifier) introduces(e sym.Expr) bool {
	return e.HasFresh() && slices.ContainsFunc(e.Symbols(), func(x sym.Symbol) bool { return x.Fresh() && !s.defined[x.Name] })
}

func (s *simplifier) define(f *fact.Fact) {
	f.Any(func(e sym.Expr) bool {
		if e.HasFresh() {
			for _, x := range e.Symbols() {
				s.defined[x.Name] = true
			}
		}
		return false
	})
}

func (s *simplifier) substitute(e sym.Expr) sym.Expr {
	return e.Subst(func(x sym.Symbol) (sym.Expr, bool) {
		to, ok := s.renamed[x.Name]
		return to, ok
	})
}

func (s *simplifier) rename(values []*graph.Value) {
	for _, v := range values {
		if len(s.renamed) > 0 && v != nil && v.Fact.Any(sym.Expr.HasFresh) {
			v.Fact = v.Fact.Map(s.substitute)
		}
	}
}

// producer returns the standard node that produces v, if it is one of these operators.
func (t *tidier) producer(v *graph.Value, ops ...string) *graph.Node {
	if n := t.state(v).producer; n != nil && n.Domain == "" && len(n.Metadata) == 0 && slices.Contains(ops, n.Op) {
		return n
	}
	return nil
}

// reread gives n other inputs.
func (s *simplifier) reread(n *graph.Node, inputs ...*graph.Value) outcome {
	if s.live(n) {
		for _, v := range inputs {
			s.use(v, 1)
		}
		for _, v := range n.Inputs {
			s.use(v, -1)
		}
	}
	n.Inputs = inputs
	return changed
}
