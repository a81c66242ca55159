package program

import (
	"slices"
	"sync"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/sdk/sym"
)

// PyTorch assumes that no dynamic size is 0 or 1, and records that in guards and ranges. The rules hold at those
// sizes too, or add guards of their own, and models must run at batch 1 and on an empty cache. So this file finds
// what only restates the assumption.

// assumption is what PyTorch took for granted in one capture.
type assumption struct {
	*Dims
	// sizes holds the Sizes of the Signature, by their text.
	sizes func() map[string]*formula.Formula
	// roomy gives, for each symbol of the Signature, the least value at which none of those sizes is below 2.
	roomy func() map[string]int64
}

func newAssumption(d *Dims, s Signature) *assumption {
	a := &assumption{Dims: d}
	a.sizes = sync.OnceValue(func() map[string]*formula.Formula {
		sizes := map[string]*formula.Formula{}
		if s.Sizes != nil {
			for size := range s.Sizes {
				size = size.Fold(a.atLeast(a.two))
				sizes[size.String()] = size
			}
		}
		return sizes
	})
	a.roomy = sync.OnceValue(a.findRoomy)
	return a
}

// two is the least size that PyTorch assumed. It captures a smaller example only when told to assume nothing.
func (a *assumption) two(name string) int64 { return min(2, a.examples[name]) }

// atLeast gives the symbols of the Signature in terms of the current ones, each from a least value up.
func (a *assumption) atLeast(least func(name string) int64) formula.Substitution {
	return a.widened(func(s sym.Symbol) sym.Expr { return sym.VarIn(s.Name, least(s.Name), sym.PosInf) })
}

// widened is Dims.Of, followed by a change to each symbol that is a dim.
func (a *assumption) widened(change func(sym.Symbol) sym.Expr) formula.Substitution {
	return func(s sym.Symbol) (sym.Expr, bool) {
		e, ok := a.Of(s)
		return e.Subst(func(s sym.Symbol) (sym.Expr, bool) { return change(s), !a.numbers[s.Name] }), ok
	}
}

func (a *assumption) findRoomy() map[string]int64 {
	least := map[string]int64{}
	for _, size := range a.sizes() {
		if symbols := size.Symbols(); len(symbols) == 1 {
			s, example := symbols[0], a.examples[symbols[0].Name]
			atLeastTwo := formula.Apply(">=", size, formula.Int(sym.Int(2)))
			if atLeastTwo.On(s.Name, example, example) == sym.Yes {
				least[s.Name] = max(least[s.Name], formula.Narrow(s, atLeastTwo).Min)
			}
		}
	}
	return least
}

// covers reports whether a guard says no more than the assumption does, given the other guards.
func (a *assumption) covers(g guard) bool {
	if g.exact {
		return false
	}
	holds := func(assumed formula.Substitution) bool { return g.Subst(assumed).Decide() == sym.Yes }
	roomy := func(name string) int64 { return max(a.two(name), a.roomy()[name]) }
	return holds(a.atLeast(a.two)) || holds(a.widened(positive)) ||
		!g.Any(looksLikeBranch) && (a.saysSizeIsNotOne(g.Formula) || holds(a.atLeast(roomy)))
}

// positive returns s with 1 as its least value, if that was 0.
func positive(s sym.Symbol) sym.Expr {
	if s.Min == 0 {
		s.Min = 1
	}
	return s.Expr()
}

// looksLikeBranch tells the comparisons that a program's own code makes from those that PyTorch makes to tell whether
// a tensor is contiguous or broadcasts. Swin's `padded > 7` is equivalent to `windows != 1`, but only the first decides
// what the program computes. Python puts a plain number on the right, and PyTorch compares sizes with each other, with
// 1 and 2, and remainders with 0.
func looksLikeBranch(f *formula.Formula) bool {
	if !f.IsComparison() {
		return false
	}
	_, isFloat := f.Args[1].AsFloat()
	right, isInt := f.Args[1].AsInt()
	if len(f.Args[1].Symbols()) > 0 || !isInt && !isFloat {
		return false
	}
	switch f.Op {
	case "==", "!=":
		scaled := f.Args[0].Op == "*" && len(f.Args[0].Args[0].Symbols()) == 0
		return !right.Is(1) && !scaled && (!right.Is(0) || f.Args[0].Op != "%" || len(f.Args[0].Args[1].Symbols()) == 0)
	case ">=":
		return !right.Is(2)
	}
	return true
}

// saysSizeIsNotOne reports whether f is `size != 1` or `size >= 2` for one of the Signature's Sizes.
// A branch on that records the same guard, but keeping it would stop a network short of a 1x1 feature map.
func (a *assumption) saysSizeIsNotOne(f *formula.Formula) bool {
	if !f.IsComparison() {
		return false
	}
	limit, _ := f.Args[1].AsInt()
	return (f.Op == "!=" && limit.Is(1) || f.Op == ">=" && limit.Is(2)) && a.sizes()[f.Args[0].Fold(a.atLeast(a.two)).String()] != nil
}

// relaxRanges widens each range that PyTorch derived from a guard on several dims. From total >= past+new it derives
// total >= 4, and from past+new <= 1024 that past <= 1022. The guard itself stays.
func (a *assumption) relaxRanges() {
	for i, g := range a.guards {
		c, ok := g.Subst(a.atLeast(a.two)).Constraint()
		_, terms := c.Expr.Terms()
		if g.exact || !ok || c.Op == "!=" || len(terms) < 2 || slices.ContainsFunc(terms, isCompound) {
			continue
		}
		for _, term := range terms {
			name := term.Factors[0].Symbol.Name
			s, open := a.current[name].Symbol()
			if !open || a.numbers[name] {
				continue
			}
			falseOn := func(lo, hi int64) bool { return c.Formula().On(name, lo, hi) == sym.No }
			relaxed := s
			if s.Min > 0 && falseOn(0, s.Min-1) {
				relaxed.Min = 0
			}
			if s.Max != sym.PosInf && falseOn(s.Max+1, sym.PosInf) {
				relaxed.Max = sym.PosInf
			}
			if relaxed != s {
				a.replace(map[string]sym.Expr{name: relaxed.Expr()})
				a.guards[i].exact = true
			}
		}
	}
}

func isCompound(t sym.Term) bool { return len(t.Factors) > 1 || t.Factors[0].Kind != sym.KindSymbol }

// dropPositiveFactors restates PyTorch's guards without the sizes that are factors of both sides, as the batch often is.
func (a *assumption) dropPositiveFactors() {
	for i, g := range a.guards {
		if c, ok := g.Subst(a.widened(positive)).Constraint(); ok && !g.exact {
			if plain := c.WithoutPositiveFactors(); !plain.Expr.Equal(c.Expr) {
				a.guards[i].Formula = plain.Formula()
			}
		}
	}
}
