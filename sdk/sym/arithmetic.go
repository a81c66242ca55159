package sym

import (
	"math"
	"slices"
)

func checked(n int64, ok bool) Expr {
	if !ok {
		return Unknown()
	}
	return Int(n)
}

// monomial returns coef times the product of the sorted factors.
func monomial(coef int64, factors []*atom) Expr {
	if len(factors) == 0 {
		return Int(coef)
	}
	if coef == math.MinInt64 {
		return Unknown()
	}
	return fromTerms(0, []term{{coef, factors}})
}

// Add returns e + o.
func (e Expr) Add(o Expr) Expr {
	c, ok := add64(e.c, o.c)
	return merge(c, ok, e, o, 1)
}

// Sub returns e - o.
func (e Expr) Sub(o Expr) Expr {
	c := e.c - o.c
	return merge(c, (c < e.c) == (o.c > 0), e, o, -1)
}

// merge returns c, plus the terms of a, plus sign times the terms of b.
func merge(c int64, ok bool, a, b Expr, sign int64) Expr {
	switch {
	case !ok || a.IsUnknown() || b.IsUnknown():
		return Unknown()
	case b.p == nil:
		return Expr{c: c, p: a.p}
	case a.p == nil && sign == 1:
		return Expr{c: c, p: b.p}
	}
	var buf [8]term
	sum, x, y := buf[:0], a.terms(), b.terms()
	for len(x) > 0 && len(y) > 0 {
		switch order := compareFactors(x[0].factors, y[0].factors); {
		case order < 0:
			sum, x = append(sum, x[0]), x[1:]
		case order > 0:
			sum, y = append(sum, term{sign * y[0].coef, y[0].factors}), y[1:]
		default:
			coef, ok := add64(x[0].coef, sign*y[0].coef)
			if !ok || coef == math.MinInt64 {
				return Unknown()
			}
			if coef != 0 {
				sum = append(sum, term{coef, x[0].factors})
			}
			x, y = x[1:], y[1:]
		}
	}
	sum = append(sum, x...)
	for _, t := range y {
		sum = append(sum, term{sign * t.coef, t.factors})
	}
	return fromTerms(c, append([]term(nil), sum...))
}

// Neg returns -e.
func (e Expr) Neg() Expr { return e.MulInt(-1) }

// AddInt returns e + n.
func (e Expr) AddInt(n int64) Expr { return e.Add(Int(n)) }

// MulInt returns e * n.
func (e Expr) MulInt(n int64) Expr {
	c, ok := mul64(e.c, n)
	switch {
	case n == 1 || e.IsUnknown():
		return e
	case !ok || n == 0 || e.p == nil:
		return checked(c, ok)
	}
	return e.timesTerm(term{coef: n})
}

// Mul returns e * o.
func (e Expr) Mul(o Expr) Expr {
	switch {
	case o.p == nil:
		return e.MulInt(o.c)
	case e.p == nil:
		return o.MulInt(e.c)
	case e.IsUnknown() || o.IsUnknown():
		return Unknown()
	}
	product := e.MulInt(o.c)
	for _, t := range o.p.terms {
		if product = product.Add(e.timesTerm(t)); product.IsUnknown() {
			break
		}
	}
	return product
}

// timesTerm needs no sorting, since multiplication keeps the order of terms.
func (e Expr) timesTerm(t term) Expr {
	c, ok := mul64(e.c, t.coef)
	constantIsTerm := c != 0 && len(t.factors) > 0
	if !ok || constantIsTerm && c == math.MinInt64 {
		return Unknown()
	}
	terms := make([]term, 0, len(e.terms())+oneIf(constantIsTerm))
	for _, u := range e.terms() {
		coef, ok := mul64(u.coef, t.coef)
		if !ok || coef == math.MinInt64 {
			return Unknown()
		}
		factors := u.factors
		if len(t.factors) > 0 {
			factors = slices.Concat(factors, t.factors)
			slices.SortFunc(factors, compareAtoms)
		}
		terms = append(terms, term{coef, factors})
	}
	if constantIsTerm {
		return fromTerms(0, append(terms, term{c, t.factors}))
	}
	return fromTerms(c, terms)
}

// Pow returns e to the power o. It is [Unknown] unless o is a constant from 0 to 63.
func (e Expr) Pow(o Expr) Expr {
	n, ok := o.Const()
	if !ok || n < 0 || n > 63 {
		return Unknown()
	}
	return Product(slices.Repeat([]Expr{e}, int(n))...)
}

// Sum returns the sum of es, 0 if there are none.
func Sum(es ...Expr) Expr {
	var sum Expr
	for _, e := range es {
		sum = sum.Add(e)
	}
	return sum
}

// Product returns the product of es, 1 if there are none.
func Product(es ...Expr) Expr {
	// Constants are gathered apart, where multiplying allocates nothing.
	constant, product := Int(1), Int(1)
	for _, e := range es {
		if e.p == nil {
			constant = constant.Mul(e)
		} else {
			product = product.Mul(e)
		}
	}
	return product.Mul(constant)
}
