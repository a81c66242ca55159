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

// maxCompared bounds the conditions that Reduce compares in pairs. Past it they are all kept.
const maxCompared = 500

// Reduce drops the conditions that others imply, and makes one equation of two inequalities that allow no more.
// The implications may rest on a substitution for each condition, such as one that makes every dim positive.
func Reduce(conditions []*Formula, assuming func(*Formula) Substitution) []*Formula {
	seen := map[string]bool{}
	kept := slices.DeleteFunc(slices.Clone(conditions), func(f *Formula) bool {
		repeated := seen[f.String()]
		seen[f.String()] = true
		return repeated
	})
	if len(kept) > maxCompared {
		return kept
	}
	for i, f := range kept {
		kept[i] = f.plain()
	}
	for i := range kept {
		excludeBound(kept, i)
	}
	kept = withoutBounded(kept)
	for i := range kept {
		joinInequalities(kept, i)
	}
	for i, f := range slices.Backward(kept) {
		if f != nil && isImplied(kept, i, assuming(f)) {
			kept[i] = nil
		}
	}
	return slices.DeleteFunc(kept, func(f *Formula) bool { return f == nil })
}

func joinInequalities(conditions []*Formula, i int) {
	if conditions[i] == nil {
		return
	}
	c, ok := conditions[i].Constraint()
	for j := i + 1; j < len(conditions) && ok && c.Op == ">="; j++ {
		if conditions[j] == nil {
			continue
		}
		if other, ok := conditions[j].Constraint(); ok && other.Op == ">=" && other.Expr.Equal(c.Expr.Neg()) {
			conditions[i], conditions[j] = Constraint{c.Expr, "=="}.Formula(), nil
		}
	}
}

func isImplied(conditions []*Formula, i int, assumed Substitution) bool {
	f := conditions[i].Subst(assumed)
	c, compares := f.Constraint()
	for j, other := range conditions {
		if j == i || other == nil {
			continue
		}
		other = other.Subst(assumed)
		if known, ok := other.Constraint(); ok && compares && known.WithoutPositiveFactors().Implies(c.WithoutPositiveFactors()) {
			return true
		}
		if multiples := other.asCongruence(); multiples != nil && f.Subst(multiples).Decide() == sym.Yes {
			return true
		}
	}
	return false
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
