package infer

import (
	"slices"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Join returns what holds for a value that is either a or b, with sym.Unknown wherever they differ.
func Join(a, b *fact.Fact) *fact.Fact {
	return fact.Join(a, b, func(x, y sym.Expr) sym.Expr {
		if x.Equal(y) {
			return x
		}
		return sym.Unknown()
	})
}

// Named returns a tensor's fact with a fresh symbol for each unknown dim, or a sequence's with one for an
// unknown length. It is how a value that varies enters one run of a subgraph.
func Named(n *shape.Node, f *fact.Fact) *fact.Fact {
	g := *f
	g.Dims = slices.Clone(f.Dims)
	for i, d := range g.Dims {
		if d.IsUnknown() {
			g.Dims[i] = n.Fresh()
		}
	}
	if f.Kind == fact.KindSequence && f.Length.IsUnknown() {
		g.Length = n.Fresh()
	}
	return &g
}

// Invariant returns e if it is the same in every run of the node's body, and sym.Unknown if it may vary.
// The symbols that stay the same are those made before the node.
func Invariant(n *shape.Node, e sym.Expr) sym.Expr {
	if e.HasFresh() && slices.ContainsFunc(e.Symbols(), func(s sym.Symbol) bool { return s.Fresh() && n.Made(s) }) {
		return sym.Unknown()
	}
	return e
}

// InvariantFact returns the part of a body's result that holds for every run. It has no elements.
func InvariantFact(n *shape.Node, f *fact.Fact) *fact.Fact {
	return Outline(f).Map(func(e sym.Expr) sym.Expr { return Invariant(n, e) })
}

// Outline returns f without elements or items.
func Outline(f *fact.Fact) *fact.Fact {
	if f.Elem == nil {
		return f.WithoutElements()
	}
	return &fact.Fact{Kind: f.Kind, Type: f.Type, Elem: Outline(f.Elem), Length: f.Length}
}

// Body returns the facts of the outputs of the subgraph in an attribute, which must have count of them.
func Body(n *shape.Node, attribute string, count int, inputs ...*fact.Fact) []*fact.Fact {
	outputs := n.Subgraph(attribute, inputs...)
	if len(outputs) != count {
		n.Invalid("graph %q has %d outputs, but must have %d", attribute, len(outputs), count)
	}
	return outputs
}
