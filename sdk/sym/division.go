package sym

import (
	"math"
	"slices"
)

// FloorDiv returns e // o, rounded toward minus infinity. The result says nothing about where o is 0.
func (e Expr) FloorDiv(o Expr) Expr {
	switch {
	case o.p == nil:
		return e.DivInt(o.c)
	case e.IsUnknown() || o.IsUnknown():
		return Unknown()
	}
	if q, ok := e.ExactDiv(o); ok {
		return q
	}
	// A divisor such as 2*b*(past+seq) is tried in parts: the sum, then what its terms share.
	shared := o.content(term{})
	if sum, ok := o.ExactDiv(monomial(shared.coef, shared.factors)); ok && sum.p != nil && !sum.Equal(o) {
		if q, ok := e.ExactDiv(sum); ok {
			return q.FloorDiv(monomial(shared.coef, shared.factors))
		}
	}
	if o.c == 0 && len(o.p.terms) == 1 {
		if whole, rest := e.splitMultiples(o.p.terms[0]); !whole.Is(0) {
			return whole.Add(rest.FloorDiv(o))
		}
	}
	if common := e.content(shared); common.coef > 1 || len(common.factors) > 0 {
		n, _ := e.splitMultiples(common)
		d, _ := o.splitMultiples(common)
		return n.FloorDiv(d)
	}
	if lo, _ := e.Bounds(); lo >= 0 && e.Less(o) == Yes {
		return Int(0)
	}
	return quotient(e, o)
}

// quotient returns the atom n // d, or its value if the bounds leave only one.
func quotient(n, d Expr) Expr {
	s := n.span().floorDiv(d.span())
	switch {
	case s.lo > s.hi: // d is always 0
		return Unknown()
	case s.lo == s.hi && s.lo != NegInf && s.hi != PosInf:
		return Int(s.lo)
	}
	return fromAtom(Atom{Kind: KindFloorDiv, Args: []Expr{n, d}}, s)
}

// DivInt returns e // n, rounded toward minus infinity.
func (e Expr) DivInt(n int64) Expr {
	switch {
	case n == 0 || e.IsUnknown():
		return Unknown()
	case n == 1 || n == -1:
		return e.MulInt(n)
	case e.p == nil:
		return Int(floorDiv64(e.c, n))
	case n == math.MinInt64:
		return Unknown()
	case n < 0:
		return e.Neg().DivInt(-n)
	}
	whole, rest := Expr{p: e.p}.splitMultiples(term{coef: n})
	return whole.AddInt(floorDiv64(e.c, n)).Add(rest.AddInt(mod64(e.c, n)).divReduced(n))
}

// divReduced returns e // n, where n > 1 divides no coefficient and the constant is in [0, n).
func (e Expr) divReduced(n int64) Expr {
	if e.p == nil {
		return Int(0)
	}
	if g := gcd(e.CommonFactor(), n); g > 1 {
		reduced, _ := Expr{p: e.p}.splitMultiples(term{coef: g})
		return reduced.AddInt(e.c / g).DivInt(n / g)
	}
	if !slices.ContainsFunc(e.p.terms, func(t term) bool { return t.coef > 0 }) {
		// -x // n is -((x+n-1) // n), so both ways to round up get one form.
		return e.Neg().AddInt(n - 1).DivInt(n).Neg()
	}
	for _, t := range e.p.terms {
		if q := e.mergeDivision(t, n); !q.IsUnknown() {
			return q
		}
	}
	return quotient(e, Int(n))
}

// mergeDivision turns (x + y//m) // n into (m*x + y) // (m*n), if t is plus or minus such a y//m.
// If not, it returns Unknown.
func (e Expr) mergeDivision(t term, n int64) Expr {
	a := t.factors[0]
	if len(t.factors) > 1 || t.coef != 1 && t.coef != -1 || a.Kind != KindFloorDiv || a.Args[1].p != nil {
		return Unknown()
	}
	y, m := a.Args[0], a.Args[1]
	if t.coef < 0 {
		y = m.AddInt(-1).Sub(y)
	}
	return e.Sub(monomial(t.coef, t.factors)).Mul(m).Add(y).FloorDiv(m.MulInt(n))
}

// CeilDiv returns e / o, rounded toward plus infinity.
func (e Expr) CeilDiv(o Expr) Expr {
	if e.p == nil && o.p == nil && o.c != 0 {
		return e.FloorDiv(o).AddInt(int64(oneIf(e.c%o.c != 0)))
	}
	if q, ok := e.ExactDiv(o); ok {
		return q
	}
	if lo, _ := o.Bounds(); lo >= 0 {
		return e.AddInt(-1).FloorDiv(o).AddInt(1)
	}
	return e.Neg().FloorDiv(o).Neg()
}

// Mod returns e % o, which has the sign of o.
func (e Expr) Mod(o Expr) Expr {
	if e.p == nil && o.p == nil && o.c != 0 {
		return Int(mod64(e.c, o.c))
	}
	return e.Sub(o.Mul(e.FloorDiv(o)))
}

// ModInt returns e % n, which has the sign of n.
func (e Expr) ModInt(n int64) Expr { return e.Mod(Int(n)) }

// ExactDiv returns the polynomial q with integer coefficients for which e is q*d, if there is one.
func (e Expr) ExactDiv(d Expr) (Expr, bool) {
	if e.IsUnknown() || d.IsUnknown() || d.Is(0) {
		return Unknown(), false
	}
	if d.p == nil || d.c == 0 && len(d.p.terms) == 1 {
		if whole, rest := e.splitMultiples(d.leading()); rest.Is(0) && !whole.IsUnknown() {
			return whole, true
		}
		return Unknown(), false
	}
	// Long division. Each step adds a term to q, so the size cap ends it.
	var q Expr
	for !e.Is(0) {
		t, ok := e.leading().divide(d.leading())
		if !ok {
			return Unknown(), false
		}
		step := monomial(t.coef, t.factors)
		if q, e = q.Add(step), e.Sub(d.Mul(step)); q.IsUnknown() || e.IsUnknown() {
			return Unknown(), false
		}
	}
	return q, true
}

// leading returns the first term of e, or its constant as a term without factors.
func (e Expr) leading() term {
	if e.p == nil {
		return term{coef: e.c}
	}
	return e.p.terms[0]
}

// splitMultiples returns whole and rest such that e is whole*d + rest, and d divides no term of rest.
func (e Expr) splitMultiples(d term) (whole, rest Expr) {
	var wholeTerms, restTerms []term
	var wholeConst int64
	restConst := e.c
	if q, ok := (term{coef: e.c}).divide(d); ok {
		wholeConst, restConst = q.coef, 0
	}
	for i, t := range e.terms() {
		q, ok := t.divide(d)
		if !ok {
			if wholeTerms != nil || restTerms != nil {
				restTerms = append(restTerms, t)
			}
			continue
		}
		if wholeTerms == nil && restTerms == nil {
			restTerms = e.p.terms[:i:i]
		}
		if len(q.factors) == 0 {
			wholeConst = q.coef
		} else {
			wholeTerms = append(wholeTerms, q)
		}
	}
	if restTerms == nil { // no term was divided
		return Int(wholeConst), Expr{c: restConst, p: e.p}
	}
	return fromTerms(wholeConst, wholeTerms), fromTerms(restConst, restTerms)
}

func (t term) divide(d term) (term, bool) {
	if t.coef%d.coef != 0 || len(t.factors) < len(d.factors) || t.coef == math.MinInt64 && d.coef == -1 {
		return term{}, false
	}
	factors := t.factors
	for _, a := range d.factors {
		i, found := slices.BinarySearchFunc(factors, a, compareAtoms)
		if !found {
			return term{}, false
		}
		factors = without(factors, i)
	}
	return term{t.coef / d.coef, factors}, true
}

// without returns factors less the one at i, and leaves factors as it is.
func without(factors []*atom, i int) []*atom {
	if i == 0 {
		return factors[1:]
	}
	return append(factors[:i:i], factors[i+1:]...)
}

// content returns the greatest term that divides the constant and every term of e, and also t
// unless that is zero. Either e is not constant or t is not zero.
func (e Expr) content(t term) term {
	if t.coef == 0 {
		t = e.leading()
	}
	common := term{coef: gcd(gcd(t.coef, e.CommonFactor()), e.c)}
	if e.c != 0 {
		return common
	}
	for _, a := range t.factors {
		more := term{1, append(slices.Clip(common.factors), a)}
		if !slices.ContainsFunc(e.terms(), func(u term) bool { _, ok := u.divide(more); return !ok }) {
			common.factors = more.factors
		}
	}
	return common
}

// CommonFactor returns the greatest common divisor of the coefficients, without the constant.
func (e Expr) CommonFactor() int64 {
	var g int64
	for _, t := range e.terms() {
		g = gcd(g, t.coef)
	}
	return g
}
