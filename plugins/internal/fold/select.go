package fold

import (
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Select is a where the truth value cond is 1, and b where it is 0.
func Select(cond, a, b sym.Expr) sym.Expr {
	switch {
	case cond.Is(1) || a.Equal(b):
		return a
	case cond.Is(0):
		return b
	}
	if e, ok := selectExtremum(cond, a, b); ok {
		return e
	}
	if e, ok := selectExtremum(Not(cond), b, a); ok {
		return e
	}
	return Simplify(b.Add(cond.Mul(a.Sub(b))))
}

// selectExtremum is Select for a condition that compares a with b.
func selectExtremum(cond, a, b sym.Expr) (sym.Expr, bool) {
	// The condition holds exactly where each of these is positive.
	unclamped := without(cond, sym.KindMin, 1)
	for _, margin := range [...]sym.Expr{cond, unclamped, without(unclamped, sym.KindMax, 0)} {
		for _, gap := range [...]sym.Expr{margin, margin.AddInt(-1)} {
			if a.Sub(b).Eq(gap) == sym.Yes {
				return sym.Max(a, b), true
			} else if b.Sub(a).Eq(gap) == sym.Yes {
				return sym.Min(a, b), true
			}
		}
	}
	return sym.Expr{}, false
}

// without returns e less one constant operand, if e is a min or max of this kind that has it.
func without(e sym.Expr, kind sym.AtomKind, operand int64) sym.Expr {
	constant, terms := e.Terms()
	if constant != 0 || len(terms) != 1 || terms[0].Coef != 1 || len(terms[0].Factors) != 1 {
		return e
	}
	if a := terms[0].Factors[0]; a.Kind == kind && a.Args[0].Is(operand) { // constants sort first
		return sym.Atom{Kind: kind, Args: a.Args[1:]}.Expr()
	}
	return e
}

// Simplify returns the form that e has for positive symbols, if that is also right where one is 0.
// If not, it may return that form with a correction for the 0.
func Simplify(e sym.Expr) sym.Expr {
	const maxSymbols = 4 // the work grows with their factorial
	simple := e.AssumingPositive()
	symbols := e.Symbols()
	if simple.Equal(e) || len(symbols) > maxSymbols {
		return e
	}
	for _, s := range symbols {
		if s.Min == 0 && !Simplify(AtZero(e, s)).Equal(Simplify(AtZero(simple, s))) {
			return splitAtZero(e, s)
		}
	}
	return simple
}

// splitAtZero writes e as its form for a positive s plus what it gains where s is 0, if that is shorter.
func splitAtZero(e sym.Expr, s sym.Symbol) sym.Expr {
	positive := shape.WhenFilled(e, s.Expr())
	split := positive.Add(Not(sym.Min(s.Expr(), sym.Int(1))).Mul(AtZero(e, s).Sub(AtZero(positive, s))))
	if split.IsUnknown() || size(split) >= size(e) {
		return e
	}
	return split
}

// size counts the terms and atoms of e.
func size(e sym.Expr) int {
	_, terms := e.Terms()
	total := len(terms)
	for _, t := range terms {
		for _, a := range t.Factors {
			total++
			for _, arg := range a.Args {
				total += 1 + size(arg)
			}
		}
	}
	return total
}

// AtZero is e where the symbol is 0.
func AtZero(e sym.Expr, symbol sym.Symbol) sym.Expr {
	return e.Subst(func(s sym.Symbol) (sym.Expr, bool) { return sym.Int(0), s == symbol })
}
