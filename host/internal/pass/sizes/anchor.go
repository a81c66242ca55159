package sizes

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

// A size that depends on data can be read only from a value that has it. That value must outlive the dead nodes,
// and a value that replaces it may know the size by another symbol. So a graph.SizesOp node reads it
// through a graph.AnchorOp node, which keeps the fact.

// Anchor gives the graph.SizesOp nodes of g, which is not linked, their inputs. It reports whether it found them all.
func Anchor(g *graph.Graph) bool {
	needed := false
	for n := range g.All() {
		needed = needed || n.IsHost(graph.SizesOp) && n.Outputs[0].Fact.Any(sym.Expr.HasFresh)
	}
	return !needed || new(anchorer).graph(g)
}

type anchorer struct {
	// alone gives the first value in which a symbol is a size by itself, and within the first that has it at all.
	alone, within scoped[*graph.Value]
}

func (a *anchorer) graph(g *graph.Graph) (complete bool) {
	defer a.alone.enter()()
	defer a.within.enter()()
	a.offer(g.Inputs)
	nodes := g.Nodes
	g.Nodes, complete = make([]*graph.Node, 0, len(nodes)), true
	for _, n := range nodes {
		for _, sub := range n.Subgraphs {
			complete = a.graph(sub.Graph) && complete
		}
		if !n.IsHost(graph.SizesOp) {
			a.offer(n.Outputs)
		} else if len(n.Inputs) == 0 {
			complete = a.anchor(g, n) && complete
		}
		g.Nodes = append(g.Nodes, n)
	}
	return complete
}

func (a *anchorer) offer(values []*graph.Value) {
	for _, v := range values {
		if v == nil || !v.Fact.Any(sym.Expr.HasFresh) {
			continue
		}
		eachSize(v, func(e sym.Expr, _ source) {
			if x, lone := e.Symbol(); lone && a.alone.entries[x.Name] == nil {
				a.alone.put(x.Name, v)
			}
			for _, x := range e.Symbols() {
				if a.within.entries[x.Name] == nil {
					a.within.put(x.Name, v)
				}
			}
		})
	}
}

func (a *anchorer) anchor(g *graph.Graph, n *graph.Node) (complete bool) {
	var sources []*graph.Value
	for _, x := range freshSymbols(n.Outputs[0]) {
		v := a.alone.entries[x.Name]
		if v == nil {
			v = a.within.entries[x.Name]
		}
		if v == nil {
			return false
		} else if !slices.Contains(sources, v) {
			sources = append(sources, v)
		}
	}
	for _, v := range sources {
		anchor := &graph.Node{Domain: graph.HostDomain, Op: graph.AnchorOp, Inputs: []*graph.Value{v}, Outputs: []*graph.Value{{Fact: v.Fact}}}
		g.Nodes, n.Inputs = append(g.Nodes, anchor), append(n.Inputs, anchor.Outputs[0])
	}
	return true
}

func freshSymbols(v *graph.Value) (symbols []sym.Symbol) {
	for _, e := range v.Fact.Ints {
		if e.HasFresh() {
			symbols = append(symbols, slices.DeleteFunc(e.Symbols(), func(x sym.Symbol) bool { return !x.Fresh() })...)
		}
	}
	return symbols
}

// Join turns a node that does arithmetic on sizes into a size, so that it shares nodes with the others.
// n is pure and linked. Join returns the node that has replaced it, or nil.
func Join(n *graph.Node) *graph.Node {
	if len(n.Inputs) == 0 || len(n.Outputs) != 1 || n.IsHost(graph.SizesOp) {
		return nil
	}
	out := n.Outputs[0]
	if f := out.Fact; f.Type != dtype.Int64 || len(f.Ints) == 0 || len(f.Dims) > 1 || slices.ContainsFunc(f.Ints, sym.Expr.IsUnknown) {
		return nil
	}
	joined := &graph.Node{Domain: graph.HostDomain, Op: graph.SizesOp, Outputs: []*graph.Value{{Fact: out.Fact}}, Origin: n.Origin}
	var known []sym.Symbol
	for _, v := range n.Inputs {
		if v == nil || v.Data != nil {
			continue
		}
		if v.Producer() == nil || !v.Producer().IsHost(graph.SizesOp) {
			return nil
		}
		known = append(known, freshSymbols(v)...)
		for _, anchor := range v.Producer().Inputs {
			if !slices.Contains(joined.Inputs, anchor) {
				joined.Inputs = append(joined.Inputs, anchor)
			}
		}
	}
	if slices.ContainsFunc(freshSymbols(out), func(x sym.Symbol) bool { return !slices.Contains(known, x) }) {
		return nil
	}
	n.Graph().Attach(joined)
	out.ReplaceWith(joined.Outputs[0])
	return joined
}
