package formula

import (
	"slices"

	"github.com/opdock/opdock/sdk/sym"
)

// Constraint is a comparison of integers in its normal form: Expr, compared with 0 by Op, which is ">=", "==" or "!=".
// The terms of Expr have no common factor.
type Constraint struct {
	Expr sym.Expr
	Op   string
}

// Constraint returns the normal form of a comparison of two integers.
func (f *Formula) Constraint() (Constraint, bool) {
	f = f.Fold(nil)
	if !f.IsComparison() || f.Args[0].kind != intLeaf || f.Args[1].kind != intLeaf {
		return Constraint{}, false
	}
	c := Constraint{f.Args[0].integer.Sub(f.Args[1].integer), f.Op}
	switch f.Op {
	case ">":
		c = Constraint{c.Expr.AddInt(-1), ">="}
	case "<=":
		c = Constraint{c.Expr.Neg(), ">="}
	case "<":
		c = Constraint{c.Expr.Neg().AddInt(-1), ">="}
	}
	if reduced, exact := c.Expr.ExactDiv(sym.Int(c.Expr.CommonFactor())); exact {
		c.Expr = reduced
	} else if c.Op == ">=" {
		c.Expr = c.Expr.DivInt(c.Expr.CommonFactor())
	}
	return c, !c.Expr.IsUnknown()
}

// WithoutPositiveFactors divides out each factor of the whole expression that is at least 1, or whose negation is.
func (c Constraint) WithoutPositiveFactors() Constraint {
	if _, terms := c.Expr.Terms(); len(terms) > 0 {
		for _, atom := range terms[0].Factors {
			for _, factor := range []sym.Expr{atom.Expr(), atom.Expr().Neg()} {
				if rest, exact := c.Expr.ExactDiv(factor); exact && factor.Greater(sym.Int(0)) == sym.Yes {
					c.Expr = rest
				}
			}
		}
	}
	return c
}

// Implies reports whether other is proven to hold wherever c does.
func (c Constraint) Implies(other Constraint) bool {
	if c.Op == other.Op && c.Op != ">=" && (c.Expr.Equal(other.Expr) || c.Expr.Equal(other.Expr.Neg())) {
		return true
	}
	var known []sym.Expr // to be at least 0
	switch c.Op {
	case ">=":
		known = []sym.Expr{c.Expr}
	case "==":
		known = []sym.Expr{c.Expr, c.Expr.Neg()}
	}
	return slices.ContainsFunc(known, func(e sym.Expr) bool {
		if other.Op == "!=" {
			return other.Expr.Greater(e) == sym.Yes || other.Expr.Neg().Greater(e) == sym.Yes
		}
		return other.Op == ">=" && other.Expr.GreaterEq(e) == sym.Yes
	})
}

// Formula spells the constraint with no negative term: a+b <= 8.
func (c Constraint) Formula() *Formula {
	constant, terms := c.Expr.Terms()
	var left, right sym.Expr
	for _, t := range terms {
		if t.Coef > 0 {
			left = left.Add(t.Expr())
		} else {
			right = right.Sub(t.Expr())
		}
	}
	switch {
	case left.Is(0) && c.Op == ">=":
		return Apply("<=", Int(right), Int(sym.Int(constant)))
	case left.Is(0):
		return Apply(c.Op, Int(right), Int(sym.Int(constant)))
	case constant > 0 && !right.Is(0):
		return Apply(c.Op, Int(left.AddInt(constant)), Int(right))
	}
	return Apply(c.Op, Int(left), Int(right.AddInt(-constant)))
}
