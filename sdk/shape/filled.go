package shape

import (
	"slices"

	"github.com/opdock/opdock/sdk/sym"
)

// WhenFilled simplifies e for the runs in which none of these dims is 0. Where a convolution leaves (n-3)//2+1
// elements, n is at least 3, and max(n-3,0) is n-3.
func WhenFilled(e sym.Expr, dims ...sym.Expr) sym.Expr {
	symbols := e.Symbols()
	narrowed := map[sym.Symbol]sym.Expr{}
	simple := e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
		least := s.Min
		for _, d := range dims {
			if s.Min >= 0 && slices.Contains(d.Symbols(), s) {
				least = max(least, leastFilling(d, s))
			}
		}
		if least == s.Min || least >= s.Max {
			return sym.Expr{}, false
		}
		narrow := sym.Symbol{Name: s.Name, Min: least, Max: s.Max}
		if slices.Contains(symbols, narrow) { // it must not merge with a namesake
			return sym.Expr{}, false
		}
		narrowed[narrow] = s.Expr()
		return narrow.Expr(), true
	}).Subst(func(s sym.Symbol) (sym.Expr, bool) {
		original, ok := narrowed[s]
		return original, ok
	})
	if simple.IsUnknown() {
		return e
	}
	return simple
}

// leastFilling returns a value of s below which d is proven to be less than 1.
func leastFilling(d sym.Expr, s sym.Symbol) int64 {
	const maxStep = 1 << 20
	emptyBelow := func(limit int64) bool {
		low := d.Subst(func(t sym.Symbol) (sym.Expr, bool) { return sym.VarIn(s.Name, s.Min, limit-1), t == s })
		return low.Less(sym.Int(1)) == sym.Yes
	}
	least, step := s.Min, int64(1)
	for ; step < maxStep && emptyBelow(least+step); step *= 2 {
		least += step
	}
	for step /= 2; step > 0; step /= 2 {
		if emptyBelow(least + step) {
			least += step
		}
	}
	return least
}
