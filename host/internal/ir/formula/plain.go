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

// excludeBound makes a >= b+1 of the condition at i, if it is a >= b and another is a != b.
func excludeBound(conditions []*Formula, i int) {
	c, ok := conditions[i].Constraint()
	if ok && c.Op == ">=" && slices.ContainsFunc(conditions, func(other *Formula) bool {
		if other.Op != "!=" {
			return false
		}
		unequal, ok := other.Constraint()
		return ok && unequal.Implies(Constraint{c.Expr, "!="})
	}) {
		conditions[i] = Constraint{c.Expr.AddInt(-1), ">="}.Formula()
	}
}

// withoutBounded drops the conditions on several symbols that follow from the bounds that others put on each.
func withoutBounded(conditions []*Formula) []*Formula {
	bySymbol := map[sym.Symbol][]*Formula{}
	for _, f := range conditions {
		if symbols := f.Symbols(); len(symbols) == 1 {
			bySymbol[symbols[0]] = append(bySymbol[symbols[0]], f)
		}
	}
	narrowed := map[sym.Symbol]sym.Expr{}
	for s, own := range bySymbol {
		narrowed[s] = Narrow(s, own...).Expr()
	}
	return slices.DeleteFunc(conditions, func(f *Formula) bool {
		return len(f.Symbols()) > 1 && f.Subst(func(s sym.Symbol) (sym.Expr, bool) { e, ok := narrowed[s]; return e, ok }).Decide() == sym.Yes
	})
}
