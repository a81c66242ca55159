package shape

import (
	"slices"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Same returns the more informative of two dims that the operator needs to be equal.
// If they cannot be, the model is invalid.
func (n *Node) Same(a, b sym.Expr) sym.Expr {
	if a.Equal(b) {
		return a
	}
	if a.Eq(b) == sym.No {
		n.Invalid("dims %s and %s must be equal", a, b)
	}
	return n.merge(a, b)
}

// SameDims applies Same to two shapes, which must have one rank.
func (n *Node) SameDims(a, b []sym.Expr) []sym.Expr {
	dims := slices.Clone(a)
	for i := range max(len(a), len(b)) {
		if len(a) != len(b) || a[i].Eq(b[i]) == sym.No {
			n.Invalid("shapes %s and %s must be equal", fact.FormatDims(a), fact.FormatDims(b))
		}
		dims[i] = n.merge(a[i], b[i])
	}
	return dims
}

// merge returns the more informative of two equal dims. If the user asked to merge dims, it tells the host of two names.
func (n *Node) merge(a, b sym.Expr) sym.Expr {
	if vagueness(b) < vagueness(a) {
		a, b = b, a
	}
	kept, lone := a.Symbol()
	if dropped, ok := b.Symbol(); n.walk.GetMergeDims() && lone && ok && !dropped.Fresh() && kept != dropped {
		n.walk.answer.Merged = append(n.walk.answer.Merged, &wire.MergedDims{Kept: kept.Name, Dropped: dropped.Name})
	}
	return a
}

// vagueness ranks dims from the most informative: a number, a named symbol, an expression of those, anything with a
// fresh symbol, and the unknown.
func vagueness(e sym.Expr) int {
	_, number := e.Const()
	_, symbol := e.Symbol()
	switch {
	case number:
		return 0
	case e.IsUnknown():
		return 4
	case e.HasFresh():
		return 3
	case symbol:
		return 1
	}
	return 2
}

// Broadcast returns the shape that these broadcast to, as in NumPy. If they cannot, the model is invalid.
func (n *Node) Broadcast(shapes ...[]sym.Expr) []sym.Expr {
	var dims []sym.Expr
	for _, next := range shapes {
		long, short := dims, next
		if len(next) > len(dims) {
			long, short = next, dims
		}
		merged := slices.Clone(long)
		for i := 1; i <= len(short); i++ {
			d, ok := n.broadcast(dims[len(dims)-i], next[len(next)-i])
			if !ok {
				n.Invalid("shapes %s and %s do not broadcast", fact.FormatDims(dims), fact.FormatDims(next))
			}
			merged[len(merged)-i] = d
		}
		dims = merged
	}
	return dims
}

func (n *Node) broadcast(a, b sym.Expr) (sym.Expr, bool) {
	one := sym.Int(1)
	switch {
	case b.Is(1) || a.Equal(b):
		return a, true
	case a.Is(1):
		return b, true
	}
	aFull, bFull := a.Eq(one) == sym.No, b.Eq(one) == sym.No
	switch {
	case aFull && bFull:
		return n.merge(a, b), a.Eq(b) != sym.No
	case aFull:
		return a, true
	case bFull:
		return b, true
	case n.walk.GetMergeDims():
		return n.merge(a, b), true
	case decides(a, b):
		return a, true
	case decides(b, a):
		return b, true
	}
	return sym.Broadcast(a, b), true
}

// decides reports whether b equals a, or 1, unless a is 0. Either way they broadcast to a.
func decides(a, b sym.Expr) bool {
	_, symbol := b.Symbol()
	return !symbol && (WhenFilled(b.Sub(a), a).Is(0) || b.LessEq(sym.Int(1)) == sym.Yes && WhenFilled(b, a).Is(1))
}
