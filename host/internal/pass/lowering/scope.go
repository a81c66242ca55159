package lowering

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// scope is a list of nodes being built: the main graph or a fragment.
type scope struct {
	*lowerer
	opset  int
	opsets map[string]int
	nodes  []*graph.Node
	// guards are the conditions that the nodes' rules have stated, and that no node here checks.
	guards []*formula.Formula
	// uninferred lists the last of the nodes, whose outputs have no facts yet.
	uninferred []*graph.Node
	// The symbols made here are named prefix plus a count, so they are the same whatever runs concurrently.
	prefix string
	made   int
	// key and copies are room that is used again.
	key    []byte
	copies map[*graph.Value]*graph.Value
}

func (l *lowerer) newScope(opset int, prefix string) *scope {
	return &scope{lowerer: l, opset: opset, opsets: map[string]int{"": opset}, prefix: prefix}
}

func (s *scope) fresh() string {
	s.made++
	return s.prefix + strconv.Itoa(s.made)
}

// named returns f with a fresh symbol for each unknown dim.
func (s *scope) named(f *fact.Fact) *fact.Fact {
	if f.Kind != fact.KindTensor || !f.Any(sym.Expr.IsUnknown) {
		return f
	}
	return f.Map(func(e sym.Expr) sym.Expr {
		if e.IsUnknown() {
			return sym.Var(s.fresh())
		}
		return e
	})
}

func (s *scope) importDomain(domain string, version int) error {
	if have, ok := s.opsets[domain]; ok && have != version {
		return fmt.Errorf("the domain %q is needed at version %d and at version %d, and a model can import only one", domain, have, version)
	}
	s.opsets[domain] = version
	return nil
}

// infer gives facts to the values that lack them, and then checks their nodes' types.
func (s *scope) infer(ctx context.Context) error {
	nodes := s.uninferred
	if len(nodes) == 0 {
		return nil
	}
	s.uninferred = nil
	inferErr := s.engine.Lowered(ctx, nodes, func(domain string) int { return s.opsets[domain] }, s.prefix, s.made+1)
	s.made += len(nodes)
	// A wrong type explains a failed inference better than the failure does, so it goes first.
	for _, n := range nodes {
		if err := checkTypes(n, s.opsets[n.Domain]); err != nil {
			return err
		}
	}
	return inferErr
}

// splice adds a copy of a fragment that reads inputs, and returns the copy's results.
func (s *scope) splice(f *fragment, inputs []*graph.Value, origin *graph.Origin) ([]*graph.Value, error) {
	for domain, version := range f.opsets {
		if err := s.importDomain(domain, version); err != nil {
			return nil, err
		}
	}
	const cheapToClear = 8
	if s.copies == nil || len(s.copies) > cheapToClear {
		s.copies = map[*graph.Value]*graph.Value{}
	}
	clear(s.copies)
	c := copier{values: s.copies, origin: origin, from: f.prefix, to: s.fresh() + "."}
	for i, in := range f.Inputs {
		c.values[in] = inputs[i]
	}
	s.nodes = c.appendNodes(s.nodes, f.Nodes)
	for _, guard := range f.guards {
		s.guards = append(s.guards, guard.Subst(c.rename))
	}
	return c.uses(f.Outputs), nil
}

// copier copies nodes, and renames the symbols that they made: each copy has data-dependent sizes of its own.
type copier struct {
	values   map[*graph.Value]*graph.Value
	origin   *graph.Origin
	from, to string
}

func (c *copier) appendNodes(copies, nodes []*graph.Node) []*graph.Node {
	for _, n := range nodes {
		m := *n
		m.Inputs, m.Subgraphs = c.uses(n.Inputs), nil
		for _, sub := range n.Subgraphs {
			g := &graph.Graph{Inputs: c.definitions(sub.Graph.Inputs)}
			g.Nodes = c.appendNodes(nil, sub.Graph.Nodes)
			g.Outputs = c.uses(sub.Graph.Outputs)
			m.Subgraphs = append(m.Subgraphs, graph.Subgraph{Attr: sub.Attr, Graph: g})
		}
		m.Outputs = c.definitions(n.Outputs)
		if m.Origin == nil {
			m.Origin = c.origin
		}
		copies = append(copies, &m)
	}
	return copies
}

// uses maps values to their copies. Constants are shared.
func (c *copier) uses(values []*graph.Value) []*graph.Value {
	copies := make([]*graph.Value, len(values))
	for i, v := range values {
		if copies[i] = c.values[v]; copies[i] == nil {
			copies[i] = v
		}
	}
	return copies
}

func (c *copier) definitions(values []*graph.Value) []*graph.Value {
	copies := make([]*graph.Value, len(values))
	for i, v := range values {
		copies[i] = &graph.Value{Fact: v.Fact}
		if v.Fact.Any(sym.Expr.HasFresh) {
			copies[i].Fact = v.Fact.Map(func(e sym.Expr) sym.Expr { return e.Subst(c.rename) })
		}
		c.values[v] = copies[i]
	}
	return copies
}

func (c *copier) rename(symbol sym.Symbol) (sym.Expr, bool) {
	rest, made := strings.CutPrefix(symbol.Name, c.from)
	if !made {
		return sym.Expr{}, false
	}
	return sym.VarIn(c.to+rest, symbol.Min, symbol.Max), true
}
