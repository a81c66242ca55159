package formula

import (
	"slices"
	"strconv"

	"github.com/opdock/opdock/sdk/sym"
)

const (
	// maxTried is how many values of a symbol a proof may try one by one.
	maxTried = 1024
	// farthest is where the search for a bound starts, if the range has none.
	farthest = 1 << 40
)

// Within returns the substitution that limits one symbol to a range.
func Within(name string, lo, hi int64) Substitution {
	return func(s sym.Symbol) (sym.Expr, bool) { return sym.VarIn(name, lo, hi), s.Name == name }
}

// On tells whether a condition holds while one symbol is within a range.
func (f *Formula) On(name string, lo, hi int64) sym.Truth {
	return f.Fold(Within(name, lo, hi)).Truth()
}

// Decide tells whether a condition holds throughout the ranges of its symbols. It proves more than Truth does.
func (f *Formula) Decide() sym.Truth {
	folded := f.Fold(nil)
	switch symbols := folded.Symbols(); {
	case folded.Truth() != sym.Maybe || len(symbols) == 0:
		return folded.Truth()
	case len(symbols) == 1:
		return folded.decideOn(symbols[0])
	}
	return f.abstracted(map[string]sym.Expr{}).Fold(nil).Truth()
}

// decideOn proves what it can of large values by their bounds, which are loose, and tries the small ones.
func (f *Formula) decideOn(s sym.Symbol) sym.Truth {
	if s.Min == sym.NegInf {
		return sym.Maybe
	}
	truth, last := f.On(s.Name, s.Min, s.Min), s.Max
	for tried := int64(4); last-s.Min >= tried && tried <= maxTried; tried *= 4 {
		if f.On(s.Name, s.Min+tried, s.Max) == truth {
			last = s.Min + tried - 1
		}
	}
	if last-s.Min >= maxTried || last-s.Min < 0 {
		return sym.Maybe
	}
	for n := last; n > s.Min && truth != sym.Maybe; n-- {
		if f.On(s.Name, n, n) != truth {
			return sym.Maybe
		}
	}
	return truth
}

// abstracted replaces each factor that depends on one symbol with a symbol of its own that has its bounds.
// A product of sizes then stays a product, where multiplying it out would hide that each is positive.
func (f *Formula) abstracted(factors map[string]sym.Expr) *Formula {
	folded := f.Fold(nil)
	if e, ok := folded.AsInt(); ok && f.Op != "*" && !e.IsUnknown() && len(e.Symbols()) == 1 && !f.IsComparison() {
		if _, known := factors[e.Encode()]; !known {
			lo, hi := e.Bounds()
			for _, least := range []int64{1, 2} {
				if lo < least && Apply(">=", folded, Int(sym.Int(least))).Decide() == sym.Yes {
					lo = least
				}
			}
			factors[e.Encode()] = sym.VarIn("factor "+strconv.Itoa(len(factors)), lo, hi)
		}
		return Int(factors[e.Encode()])
	}
	if len(f.Args) == 0 || len(folded.Symbols()) == 0 {
		return folded
	}
	g := &Formula{Op: f.Op}
	for _, arg := range f.Args {
		g.Args = append(g.Args, arg.abstracted(factors))
	}
	return g
}

// Narrow returns s without the values, at either end of its range, at which one of the conditions on it is false.
func Narrow(s sym.Symbol, conditions ...*Formula) sym.Symbol {
	falseOn := func(lo, hi int64) bool {
		return slices.ContainsFunc(conditions, func(f *Formula) bool { return f.On(s.Name, lo, hi) == sym.No })
	}
	whole := s
	if from := max(s.Min, -farthest); from < s.Max && falseOn(s.Min, from) {
		s.Min = 1 + lastTrue(from, min(s.Max, farthest), func(n int64) bool { return falseOn(whole.Min, n) })
	}
	if to := min(s.Max, farthest); s.Min < to && falseOn(to, s.Max) {
		s.Max = lastTrue(max(s.Min, -farthest), to, func(n int64) bool { return !falseOn(n, whole.Max) })
	}
	// Bounds are loose, and several conditions may take turns to rule values out.
	for tried := 0; tried < maxTried && s.Min != sym.NegInf && s.Min < s.Max && falseOn(s.Min, s.Min); tried++ {
		s.Min++
	}
	for tried := 0; tried < maxTried && s.Max != sym.PosInf && s.Min < s.Max && falseOn(s.Max, s.Max); tried++ {
		s.Max--
	}
	return s
}

// lastTrue bisects for the last number that passes a test. lo is taken to pass it, and hi to fail it.
func lastTrue(lo, hi int64, test func(int64) bool) int64 {
	for lo+1 < hi {
		if middle := lo + (hi-lo)/2; test(middle) {
			lo = middle
		} else {
			hi = middle
		}
	}
	return lo
}
