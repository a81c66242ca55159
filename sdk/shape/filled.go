package shape

import (
	"slices"

	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// WhenFilled simplifies e for the runs in which none of these dims is 0. Where a convolution leaves (n-3)//2+1
// elements, n is at least 3, and max(n-3,0) is n-3.
func WhenFilled(e sym.Expr, dims ...sym.Expr) sym.Expr {
	symbols := e.Symbols()
	narrowed := map[sym.Symbol]sym.Expr{}
	simple := e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
		least := s.Min
		for _, d := range dims {
			if s.Min >= 0 && slices.Contains(d.Symbols(), s) {
				least = max(least, d.PositiveFrom(s))
			}
		}
		if least == s.Min || least >= s.Max {
			return sym.Expr{}, false
		}
		narrow := sym.Symbol{Name: s.Name, Min: least, Max: s.Max}
		if slices.Contains(symbols, narrow) { // it must not merge with a namesake
			return sym.Expr{}, false
		}
		narrowed[narrow] = s.Expr()
		return narrow.Expr(), true
	}).Subst(func(s sym.Symbol) (sym.Expr, bool) {
		original, ok := narrowed[s]
		return original, ok
	})
	if simple.IsUnknown() {
		return e
	}
	return simple
}

// FromFile reports whether the node was read from a file. Its facts must then hold on empty tensors too, and
// in every runtime. Otherwise a lowering rule wrote it, and has seen to both.
func (n *Node) FromFile() bool { return n.walk.GetFromFile() }

// AssumePositive reports whether the rule may go on as if each of these sizes were at least 1. That is so if it
// can be proved, or if it holds from some size of the model's inputs on. The host then infers the smaller sizes
// separately, so a rule can give plain dims where only empty inputs would make them complicated.
func (n *Node) AssumePositive(sizes ...sym.Expr) bool {
	least := map[sym.Symbol]int64{}
	for _, e := range sizes {
		if !raiseUntilPositive(e, least) {
			return false
		}
	}
	if len(least) > 0 && !n.walk.GetMayAssume() {
		return false
	}
	for s, size := range least {
		n.walk.answer.Assumed = append(n.walk.answer.Assumed, &wire.LeastSize{Symbol: s.Name, Size: size})
	}
	return true
}

// raiseUntilPositive adds least sizes of named symbols to least until e is positive, and reports whether it then is.
func raiseUntilPositive(e sym.Expr, least map[sym.Symbol]int64) bool {
	positive := func() bool {
		raised := e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
			size, ok := least[s]
			return sym.VarIn(s.Name, size, s.Max), ok
		})
		return raised.Greater(sym.Int(0)) == sym.Yes
	}
	if positive() {
		return true
	}
	named := slices.DeleteFunc(e.Symbols(), func(s sym.Symbol) bool { return s.Fresh() || s.Min < 0 })
	for _, s := range named {
		if from := e.PositiveFrom(s); from > max(s.Min, least[s]) {
			least[s] = from
		}
	}
	// No one symbol of a sum has to be large, but any that is will do.
	for _, s := range slices.Backward(named) {
		if positive() {
			return true
		}
		least[s] = max(least[s], s.Min+1)
	}
	return positive()
}
