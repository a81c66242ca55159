package formula

import (
	"math"

	"github.com/opdock/opdock/sdk/sym"
)

// interval holds all the values of a formula. Every operation that it follows is monotonic in floating point too,
// so computing on the ends needs no allowance for rounding.
type interval struct{ lo, hi float64 }

// comparedByBounds decides a comparison that involves floats, if the intervals of its sides do. Otherwise it is nil.
func (f *Formula) comparedByBounds() *Formula {
	if !f.IsComparison() || f.Args[0].kind == intLeaf && f.Args[1].kind == intLeaf {
		return nil
	}
	a, b := f.Args[0].bounds(), f.Args[1].bounds()
	var signs []int64 // that a-b may have
	for sign, ruledOut := range [...]bool{a.lo >= b.hi, a.lo > b.hi || a.hi < b.lo, a.hi <= b.lo} {
		if !ruledOut {
			signs = append(signs, int64(sign-1))
		}
	}
	if len(signs) == 0 {
		return nil
	}
	answer := onInts(f.Op, sym.Int(signs[0]), sym.Int(0))
	for _, sign := range signs[1:] {
		if !onInts(f.Op, sym.Int(sign), sym.Int(0)).Equal(answer) {
			return nil
		}
	}
	return Int(answer)
}

// bounds gives NaN for both ends where it cannot tell, which then decides no comparison.
func (f *Formula) bounds() interval {
	unknown := interval{math.NaN(), math.NaN()}
	switch {
	case f.kind == floatLeaf:
		return interval{f.float, f.float}
	case f.kind == intLeaf && !f.integer.IsUnknown():
		lo, hi := f.integer.Bounds()
		return interval{float64(lo), float64(hi)}
	case len(f.Args) == 0 || len(f.Args) > 2:
		return unknown
	}
	a, b := f.Args[0].bounds(), f.Args[len(f.Args)-1].bounds()
	var at func(x, y float64) *Formula
	switch f.Op {
	case "math.trunc", "math.floor", "math.ceil", "round":
		at = func(x, _ float64) *Formula { return Float(rounding(f.Op)(x)) }
	case "float", "math.sqrt":
		at = func(x, _ float64) *Formula { return unary(f.Op, Float(x)) }
	case "+", "-", "*", "min", "max", "/", "**":
		if f.Op == "/" && b.lo <= 0 && b.hi >= 0 || f.Op == "**" && (a.lo < 0 || b.lo != b.hi) {
			return unknown
		}
		at = func(x, y float64) *Formula { return onFloats(f.Op, x, y) }
	default:
		return unknown
	}
	p, q, r, s := at(a.lo, b.lo).float, at(a.lo, b.hi).float, at(a.hi, b.lo).float, at(a.hi, b.hi).float
	return interval{min(p, q, r, s), max(p, q, r, s)}
}
