package infer

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Join returns what holds for a value that is either a or b, with sym.Unknown wherever they differ.
func Join(a, b *fact.Fact) *fact.Fact {
	return JoinBy(a, b, func(x, y sym.Expr) sym.Expr {
		if x.Equal(y) {
			return x
		}
		return sym.Unknown()
	})
}

// JoinBy is like Join, but either tells what each pair of dims, elements or lengths becomes.
func JoinBy(a, b *fact.Fact, either func(x, y sym.Expr) sym.Expr) *fact.Fact {
	if a.Kind == fact.KindOptional && (b.Kind == fact.KindTensor || b.Kind == fact.KindSequence) {
		b = &fact.Fact{Kind: fact.KindOptional, Elem: b, Length: sym.Int(1)} // a loop may fill an optional that it carries
	}
	if a.Kind != b.Kind || a.Kind == fact.KindUnknown {
		return &fact.Fact{}
	}
	f := &fact.Fact{Kind: a.Kind, Type: a.Type}
	if a.Type == dtype.Unknown {
		f.Type = b.Type // ONNX requires them to be equal
	}
	if a.Kind != fact.KindTensor {
		f.Elem, f.Length = joinElems(a, b, either), either(a.Length, b.Length)
		if len(a.Items) == len(b.Items) {
			f.Items = pairwise(a.Items, b.Items, func(x, y *fact.Fact) *fact.Fact { return JoinBy(x, y, either) })
		}
		return f
	}
	if f.Ranked = a.Ranked && b.Ranked && len(a.Dims) == len(b.Dims); f.Ranked {
		f.Dims = pairwise(a.Dims, b.Dims, either)
	}
	if f.Ranked && sym.EqualAll(a.Dims, b.Dims) && len(a.Ints) == len(b.Ints) {
		if ints := pairwise(a.Ints, b.Ints, either); !slices.ContainsFunc(ints, sym.Expr.IsUnknown) {
			f.Ints = ints
		}
	}
	return f
}

// joinElems lets an empty sequence or optional say nothing about the items.
func joinElems(a, b *fact.Fact, either func(x, y sym.Expr) sym.Expr) *fact.Fact {
	switch counted := a.Kind != fact.KindMap; {
	case counted && a.Length.Is(0):
		return b.Elem
	case counted && b.Length.Is(0):
		return a.Elem
	}
	return JoinBy(a.Elem, b.Elem, either)
}

func pairwise[T any](a, b []T, combine func(T, T) T) []T {
	var out []T
	for i := range a {
		out = append(out, combine(a[i], b[i]))
	}
	return out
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
