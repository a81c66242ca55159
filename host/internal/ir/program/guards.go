package program

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/sdk/sym"
)

// This file turns guards into facts about the symbols: it merges equal ones and narrows their ranges.

// guard is a condition over the symbols of a Signature.
type guard struct {
	*formula.Formula
	// exact is set if it must hold at sizes 0 and 1 too. PyTorch's own guards are not made for those.
	exact bool
}

func (d *Dims) addGuard(f *formula.Formula, exact bool) {
	for _, part := range f.Conjuncts() {
		d.guards = append(d.guards, guard{part, exact})
	}
}

// settle absorbs the guards that it can, and drops those that are then proven, and those for which drop is true.
// It returns a guard that cannot hold, if it finds one.
func (d *Dims) settle(drop func(guard) bool) (broken *formula.Formula) {
	for changed := true; changed; {
		changed = false
		var open []guard
		for _, g := range d.guards {
			current := g.Subst(d.Of)
			switch truth := current.Decide(); {
			case truth == sym.No:
				return g.Formula
			case truth == sym.Yes, drop(g):
			case d.merge(current):
				changed = true
			default:
				open = append(open, g)
			}
		}
		d.guards = open
		changed = changed || d.absorb()
	}
	return nil
}

// merge makes one symbol of two that a guard says are equal.
func (d *Dims) merge(g *formula.Formula) bool {
	if g.Op != "==" || !g.IsComparison() {
		return false
	}
	a, _ := g.Args[0].AsInt()
	b, _ := g.Args[1].AsInt()
	left, leftAlone := a.Symbol()
	right, rightAlone := b.Symbol()
	if !leftAlone || !rightAlone {
		return false
	}
	if open := d.open(); slices.Index(open, right) < slices.Index(open, left) {
		left, right = right, left
	}
	return d.narrow(left, right.Min, right.Max, right.Name)
}

// absorb narrows each symbol's range by the guards on that symbol alone, if the range then proves one of them.
func (d *Dims) absorb() (changed bool) {
	bySymbol := map[sym.Symbol][]*formula.Formula{}
	for _, g := range d.guards {
		if f := g.Fold(d.Of); len(f.Symbols()) == 1 {
			bySymbol[f.Symbols()[0]] = append(bySymbol[f.Symbols()[0]], f)
		}
	}
	for _, s := range d.open() {
		narrowed := formula.Narrow(s, bySymbol[s]...)
		proven := func(f *formula.Formula) bool {
			return f.Fold(formula.Within(s.Name, narrowed.Min, narrowed.Max)).Decide() == sym.Yes
		}
		if narrowed != s && slices.ContainsFunc(bySymbol[s], proven) {
			changed = d.narrow(s, narrowed.Min, narrowed.Max, s.Name) || changed
		}
	}
	return changed
}

// narrow limits s to a range, and replaces the symbol named also with the result too.
func (d *Dims) narrow(s sym.Symbol, lo, hi int64, also string) bool {
	narrowed := sym.VarIn(s.Name, max(s.Min, lo), min(s.Max, hi))
	if narrowed.IsUnknown() {
		return false
	}
	d.replace(map[string]sym.Expr{s.Name: narrowed, also: narrowed})
	return true
}
