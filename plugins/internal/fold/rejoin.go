package fold

import "github.com/opdock/opdock/sdk/sym"

// Rejoin simplifies a sum that holds the lengths of both parts of a cut, as when a tensor is rolled:
// min(3,n) + max(0,n-3) is n. So is n//2 + (n+1)//2, and n padded by n%2 is 2*((n+1)//2).
func Rejoin(e sym.Expr) sym.Expr {
	_, terms := e.Terms()
	if len(terms) < 2 {
		return e
	}
	for _, low := range terms {
		if whole, ok := halved(low); ok {
			// Either half of a number is that number less the other half.
			joined := e.Add(whole.Sub(whole.CeilDiv(sym.Int(2))).Sub(low.Factors[0].Expr()).MulInt(low.Coef))
			if _, fewer := joined.Terms(); len(fewer) < len(terms) && !joined.IsUnknown() {
				return Rejoin(joined)
			}
		}
		a, b, ok := pairOf(low, sym.KindMin)
		if !ok {
			continue
		}
		for _, high := range terms {
			c, d, ok := pairOf(high, sym.KindMax)
			if !ok || high.Coef != low.Coef {
				continue
			}
			// If the max has the operands of the min, shifted, then it picks the one that the min leaves.
			for _, whole := range [...][2]sym.Expr{{a.Add(d), b.Add(c)}, {a.Add(c), b.Add(d)}} {
				if whole[0].Equal(whole[1]) {
					parts := low.Factors[0].Expr().Add(high.Factors[0].Expr())
					return Rejoin(e.Add(whole[0].Sub(parts).MulInt(low.Coef)))
				}
			}
		}
	}
	return e
}

// halved returns n if t is a multiple of n//2.
func halved(t sym.Term) (sym.Expr, bool) {
	n, divisor, ok := pairOf(t, sym.KindFloorDiv)
	if by, number := divisor.Const(); ok && number && by%2 == 0 {
		return n.DivInt(by / 2), true
	}
	return n, false
}

func pairOf(t sym.Term, kind sym.AtomKind) (a, b sym.Expr, ok bool) {
	if len(t.Factors) != 1 || t.Factors[0].Kind != kind || len(t.Factors[0].Args) != 2 {
		return a, b, false
	}
	return t.Factors[0].Args[0], t.Factors[0].Args[1], true
}
