package sym

// Truth is the answer to a comparison.
type Truth uint8

// Yes and No hold for all values of the symbols. Maybe means that neither was proved.
const (
	Maybe Truth = iota
	Yes
	No
)

// String returns "maybe", "yes" or "no".
func (t Truth) String() string {
	switch t {
	case Yes:
		return "yes"
	case No:
		return "no"
	default:
		return "maybe"
	}
}

func truth(yes, no bool) Truth {
	switch {
	case yes:
		return Yes
	case no:
		return No
	}
	return Maybe
}

// Eq answers e == o.
func (e Expr) Eq(o Expr) Truth {
	if d := difference(e, o); d.lo > 0 || d.hi < 0 || d.lo == d.hi {
		return truth(d == span{}, true)
	}
	// An even number is never an odd one, and likewise for any common factor.
	g := gcd(e.CommonFactor(), o.CommonFactor())
	return truth(false, g > 1 && !e.IsUnknown() && !o.IsUnknown() && mod64(e.c, g) != mod64(o.c, g))
}

// Less answers e < o.
func (e Expr) Less(o Expr) Truth {
	d := difference(e, o)
	return truth(d.hi < 0, d.lo >= 0)
}

// LessEq answers e <= o.
func (e Expr) LessEq(o Expr) Truth {
	d := difference(e, o)
	return truth(d.hi <= 0, d.lo > 0)
}

// Greater answers e > o.
func (e Expr) Greater(o Expr) Truth { return o.Less(e) }

// GreaterEq answers e >= o.
func (e Expr) GreaterEq(o Expr) Truth { return o.LessEq(e) }

// difference bounds the sign of a - b, within [-1, 1].
func difference(a, b Expr) span {
	sign := span{-1, 1}
	if a.IsUnknown() || b.IsUnknown() {
		return sign
	}
	// The ends are compared as plain numbers, since both sides fit in an int64.
	x, y := a.span(), b.span()
	sign = span{signOf(x.lo, y.hi), signOf(x.hi, y.lo)}
	if a.p == nil || b.p == nil || sign.lo > 0 || sign.hi < 0 {
		return sign
	}
	if compare(Expr{p: a.p}, Expr{p: b.p}) == 0 {
		return span{signOf(a.c, b.c), signOf(a.c, b.c)}
	}
	d := a.Sub(b).span()
	return span{max(sign.lo, signOf(d.lo, 0)), min(sign.hi, signOf(d.hi, 0))}
}

func signOf(a, b int64) int64 { return int64(oneIf(a > b) - oneIf(a < b)) }
