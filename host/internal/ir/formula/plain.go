package formula

import (
	"slices"

	"github.com/opdock/opdock/sdk/sym"
)

// This file restates conditions in plainer forms that hold at exactly the same sizes.

// maxModulus bounds the remainders that are tried one by one.
const maxModulus = 64

// plain returns f as one remainder, or without the alternatives that add nothing, where it can.
func (f *Formula) plain() *Formula {
	if f.Op == "or" {
		return f.withoutNarrowAlternatives()
	}
	symbols := f.Symbols()
	c, compares := f.Constraint()
	if !compares || len(symbols) != 1 || symbols[0].Min < 0 || f.asCongruence() != nil {
		return f
	}
	// The normal form spells s % k as s - k*(s//k), so a modulus may be among its coefficients.
	var moduli []int64
	_, terms := c.Expr.Terms()
	for _, t := range terms {
		moduli = append(moduli, max(t.Coef, -t.Coef))
	}
	f.Any(func(part *Formula) bool {
		if part.Op == "%" && len(part.Args) == 2 {
			k, _ := part.Args[1].Size(nil).Const()
			moduli = append(moduli, k)
		}
		return false
	})
	for _, k := range moduli {
		if 2 <= k && k <= maxModulus {
			if found := f.asRemainder(symbols[0], k); found != f {
				return found
			}
		}
	}
	return f
}

// asRemainder returns s % k == r if f holds for one remainder r and for no other. Otherwise it returns f.
func (f *Formula) asRemainder(s sym.Symbol, k int64) *Formula {
	found := f
	for r := range k {
		congruence := Apply("==", Apply("%", Int(s.Expr()), Int(sym.Int(k))), Int(sym.Int(r)))
		switch truth := f.Fold(congruence.asCongruence()).Truth(); {
		case truth == sym.Maybe, truth == sym.Yes && found != f:
			return f
		case truth == sym.Yes:
			found = congruence
		}
	}
	return found
}

// withoutNarrowAlternatives drops each side of an "or" that implies another.
func (f *Formula) withoutNarrowAlternatives() *Formula {
	parts := f.operandsOf("or")
	if len(parts) > maxCompared {
		return f
	}
	var rest *Formula
	for i, part := range parts {
		c, compares := part.Constraint()
		parts[i] = nil
		if compares && slices.ContainsFunc(parts, func(other *Formula) bool {
			if other == nil {
				return false
			}
			wider, ok := other.Constraint()
			return ok && c.Implies(wider)
		}) {
			continue
		}
		if parts[i] = part; rest != nil {
			part = Apply("or", rest, part)
		}
		rest = part
	}
	return rest
}

// asCongruence returns, for a condition s % k == r, the substitution of k*q + r for s. It is nil for any other.
func (f *Formula) asCongruence() Substitution {
	if f.Op != "==" || !f.IsComparison() || f.Args[0].Op != "%" || len(f.Args[0].Args) != 2 {
		return nil
	}
	s, alone := f.Args[0].Args[0].Size(nil).Symbol()
	numbers, known := sym.Consts([]sym.Expr{f.Args[0].Args[1].Size(nil), f.Args[1].Size(nil)})
	if !alone || !known || numbers[0] < 1 || s.Min < 0 {
		return nil
	}
	k, r := numbers[0], numbers[1]
	q := sym.VarIn("multiple of "+s.Name, max(s.Min-r+k-1, 0)/k, sym.PosInf)
	return func(x sym.Symbol) (sym.Expr, bool) { return q.MulInt(k).AddInt(r), x.Name == s.Name }
}

// Shortest returns f plain, computed or in normal form, whichever is shortest to read.
func (f *Formula) Shortest() *Formula {
	f = f.plain()
	shortest, limit := f, len(f.String())
	if f.Any(func(part *Formula) bool { return part.Op == "%" }) {
		limit /= 2 // the other forms spell a remainder as a difference
	}
	others := []*Formula{f.Fold(nil)}
	if c, ok := f.Constraint(); ok {
		others = append(others, c.Formula())
	}
	for _, other := range others {
		if length := len(other.String()); length < limit {
			shortest, limit = other, length
		}
	}
	return shortest
}
