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
				least = max(least, d.PositiveFrom(s))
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
