package sym

import (
	"slices"
	"strings"
)

// FreshMark starts the name of a dim that nobody named.
const FreshMark = "?"

// Symbol is a named integer from Min to Max, both included. The range is part of its identity.
type Symbol struct {
	Name     string
	Min, Max int64
}

// Var returns the symbol with the given name and the range [0, inf).
func Var(name string) Expr { return VarIn(name, 0, PosInf) }

// VarIn returns the symbol with the given name and range. A range of one value gives that
// constant, and an empty range gives [Unknown].
func VarIn(name string, lo, hi int64) Expr { return Symbol{name, lo, hi}.Expr() }

// Expr returns the expression that consists of s, as [VarIn] does.
func (s Symbol) Expr() Expr {
	switch {
	case s.Min > s.Max:
		return Unknown()
	case s.Min == s.Max:
		return Int(s.Min)
	}
	return fromAtom(Atom{Symbol: s}, span{s.Min, s.Max})
}

// Fresh reports whether the name of s starts with [FreshMark].
func (s Symbol) Fresh() bool { return strings.HasPrefix(s.Name, FreshMark) }

// HasFresh reports, in constant time, whether e holds a fresh symbol.
func (e Expr) HasFresh() bool { return e.p != nil && e.p.fresh }

// Symbol returns the symbol that e consists of, if it is exactly one symbol.
func (e Expr) Symbol() (Symbol, bool) {
	if a := e.atom(); a != nil && a.Kind == KindSymbol {
		return a.Symbol, true
	}
	return Symbol{}, false
}

// Symbols returns the distinct symbols in e, sorted by name.
func (e Expr) Symbols() []Symbol {
	symbols := e.appendSymbols(nil)
	slices.SortFunc(symbols, compareSymbols)
	return slices.Compact(symbols)
}

func (e Expr) appendSymbols(symbols []Symbol) []Symbol {
	for _, t := range e.terms() {
		for _, a := range t.factors {
			if a.Kind == KindSymbol {
				symbols = append(symbols, a.Symbol)
			}
			for _, arg := range a.Args {
				symbols = arg.appendSymbols(symbols)
			}
		}
	}
	return symbols
}

// Eval computes e from the values of its symbols. It fails on a symbol without a value, an
// overflow, a division by 0 and dims that do not broadcast. It does not check the ranges.
func (e Expr) Eval(value func(Symbol) (int64, bool)) (int64, bool) {
	return e.eval(value).Const()
}

// eval returns a constant or Unknown.
func (e Expr) eval(value func(Symbol) (int64, bool)) Expr {
	if e.IsUnknown() {
		return e
	}
	sum := Int(e.c)
	for _, t := range e.terms() {
		product := Int(t.coef)
		for _, a := range t.factors {
			product = product.Mul(a.eval(value))
		}
		sum = sum.Add(product)
	}
	return sum
}

func (a *atom) eval(value func(Symbol) (int64, bool)) Expr {
	if a.Kind == KindSymbol {
		return checked(value(a.Symbol))
	}
	v := a.Args[0].eval(value)
	for _, arg := range a.Args[1:] {
		switch w := arg.eval(value); a.Kind {
		case KindFloorDiv:
			v = v.FloorDiv(w)
		case KindMin:
			v = Min(v, w)
		case KindMax:
			v = Max(v, w)
		default:
			v = Broadcast(v, w)
		}
	}
	return v
}

// Subst replaces the symbols for which replace returns true, all at once, and simplifies the
// result. It returns e itself when nothing changes.
func (e Expr) Subst(replace func(Symbol) (Expr, bool)) Expr {
	var sum Expr
	changed := false
	for i, t := range e.terms() {
		product, touched := t.subst(replace)
		switch {
		case touched && !changed:
			sum, changed = fromTerms(e.c, e.p.terms[:i]).Add(product), true
		case touched:
			sum = sum.Add(product)
		case changed:
			sum = sum.Add(fromTerms(0, e.p.terms[i:i+1]))
		}
	}
	if !changed {
		return e
	}
	return sum
}

func (t term) subst(replace func(Symbol) (Expr, bool)) (product Expr, changed bool) {
	for i, a := range t.factors {
		r, touched := a.subst(replace)
		switch {
		case touched && !changed:
			product, changed = monomial(t.coef, t.factors[:i]).Mul(r), true
		case touched:
			product = product.Mul(r)
		case changed:
			product = product.Mul(monomial(1, t.factors[i:i+1]))
		}
	}
	return product, changed
}

func (a *atom) subst(replace func(Symbol) (Expr, bool)) (Expr, bool) {
	if a.Kind == KindSymbol {
		r, ok := replace(a.Symbol)
		s, lone := r.Symbol()
		return r, ok && (!lone || s != a.Symbol)
	}
	var args []Expr
	for i, arg := range a.Args {
		if r := arg.Subst(replace); r.p != arg.p || r.c != arg.c {
			if args == nil {
				args = slices.Clone(a.Args)
			}
			args[i] = r
		}
	}
	if args == nil {
		return Expr{}, false
	}
	return Atom{Kind: a.Kind, Args: args}.Expr(), true
}

// AssumingPositive simplifies e as if every symbol whose minimum is 0 were at least 1. The result
// holds the original symbols: d+min(d,1)-1 gives d.
func (e Expr) AssumingPositive() Expr {
	if !e.hasCompound() {
		return e
	}
	symbols := e.Symbols()
	narrowed := e.Subst(func(s Symbol) (Expr, bool) {
		// A symbol must not merge with a namesake that already starts at 1.
		if positive := (Symbol{s.Name, 1, s.Max}); s.Min == 0 && !slices.Contains(symbols, positive) {
			return positive.Expr(), true
		}
		return Expr{}, false
	})
	restored := narrowed.Subst(func(s Symbol) (Expr, bool) {
		if slices.Contains(symbols, s) {
			return Expr{}, false
		}
		return VarIn(s.Name, 0, s.Max), true
	})
	if restored.IsUnknown() {
		return e
	}
	return restored
}

// hasCompound reports whether e holds an atom other than a symbol.
func (e Expr) hasCompound() bool {
	return slices.ContainsFunc(e.terms(), func(t term) bool {
		return t.factors[len(t.factors)-1].Kind != KindSymbol // symbols sort first
	})
}

// PositiveFrom returns a value of s below which e is proven to be less than 1.
func (e Expr) PositiveFrom(s Symbol) int64 {
	const maxStep = 1 << 20
	lowBelow := func(limit int64) bool {
		low := e.Subst(func(t Symbol) (Expr, bool) { return VarIn(s.Name, s.Min, limit-1), t == s })
		return low.Less(Int(1)) == Yes
	}
	least, step := s.Min, int64(1)
	for ; step < maxStep && lowBelow(least+step); step *= 2 {
		least += step
	}
	for step /= 2; step > 0; step /= 2 {
		if lowBelow(least + step) {
			least += step
		}
	}
	return least
}
