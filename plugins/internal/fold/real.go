package fold

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// Models cast sizes to float, scale them and cast them back, so a real may be a symbolic fraction Num/Den.
// The functions here make one only if, for sizes that float32 holds exactly, the model computes it without error
// whenever its value is an integer or another binary fraction, and otherwise to within rounding. Flooring or comparing
// the fraction then gives what the model gets. If Den is a power of two, there is no rounding at all.
const (
	maxDenominator = 1 << 10
	maxNumerator   = 1 << 20
	// maxFactor bounds the odd part of a multiplier, each bit of which takes one from the size.
	maxFactor = 1 << 8
)

func unknownReal() fact.Real { return fact.Real{Num: sym.Unknown(), Den: 1} }

// computable excludes the narrowest types, whose rounding and saturation depend on the kernel.
func computable(t dtype.Type) bool { return t.IsFloat() && t.Bits() >= 16 }

func roundTo(t dtype.Type, r fact.Real) fact.Real {
	if r.Den == 0 {
		r.Value = t.Round(r.Value)
	}
	return r
}

// Reals returns the elements of a tensor of any numeric type.
func Reals(f *fact.Fact) []fact.Real {
	if len(f.Ints) == 0 {
		return f.Reals
	}
	return mapped(f.Ints, func(e sym.Expr) fact.Real { return fraction(e, 1) })
}

// fraction returns num/den in lowest terms.
func fraction(num sym.Expr, den int64) fact.Real {
	if v, ok := num.Const(); ok {
		return fact.Real{Value: float64(v) / float64(den)}
	}
	if den > maxNumerator || num.IsUnknown() {
		return unknownReal()
	}
	common, terms := num.Terms()
	common = gcd(common, den)
	for _, t := range terms {
		common = gcd(common, t.Coef)
	}
	return fact.Real{Num: num.DivInt(common), Den: den / common}
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return max(a, -a)
}

// ratio returns r as a fraction. The numerator is unknown for a constant that is no short binary fraction.
func ratio(r fact.Real) (num sym.Expr, den int64) {
	if r.Den != 0 {
		return r.Num, r.Den
	}
	for den = 1; den <= maxDenominator; den *= 2 {
		if v := r.Value * float64(den); v == math.Trunc(v) && math.Abs(v) <= maxNumerator {
			return sym.Int(int64(v)), den
		}
	}
	return sym.Unknown(), 1
}

func exact(r fact.Real) bool { return r.Den&(r.Den-1) == 0 }

func constants(a, b fact.Real) bool { return a.Den == 0 && b.Den == 0 }

// AddReals is a + b. Like the other functions of reals, it is for operands that are not all numbers.
func AddReals(a, b fact.Real) fact.Real {
	if !exact(a) && !exact(b) {
		return unknownReal()
	}
	p, q := ratio(a)
	r, s := ratio(b)
	return fraction(p.MulInt(s).Add(r.MulInt(q)), q*s)
}

// NegReal is -a.
func NegReal(a fact.Real) fact.Real { return fact.Real{Value: -a.Value, Num: a.Num.Neg(), Den: a.Den} }

// AbsReal is the magnitude of a.
func AbsReal(a fact.Real) fact.Real { return fraction(Abs(a.Num), a.Den) }

// selectReal is Select for reals.
func selectReal(cond sym.Expr, a, b fact.Real) fact.Real {
	switch {
	case cond.Is(1):
		return a
	case cond.Is(0):
		return b
	}
	p, q := ratio(a)
	r, s := ratio(b)
	if chosen := fraction(Select(cond, p.MulInt(s), r.MulInt(q)), q*s); chosen.Den != 0 {
		return chosen
	}
	return unknownReal() // a constant would lose the sign of a zero
}

// SubReals is a - b.
func SubReals(a, b fact.Real) fact.Real { return AddReals(a, NegReal(b)) }

// MulReals is a * b.
func MulReals(a, b fact.Real) fact.Real {
	if a.Den == 0 {
		a, b = b, a
	}
	p, q := ratio(a)
	r, s := ratio(b)
	factor, number := r.Const()
	if factor = max(factor, -factor); factor != 0 {
		factor /= factor & -factor
	}
	if number && factor == 1 || exact(a) && exact(b) && factor <= maxFactor {
		return fraction(p.Mul(r), q*s)
	}
	return unknownReal()
}

// DivReals is a / b.
func DivReals(a, b fact.Real) fact.Real {
	p, q := ratio(a)
	r, s := ratio(b)
	if divisor, ok := r.Const(); ok && divisor != 0 {
		if divisor < 0 {
			p, divisor = p.Neg(), -divisor
		}
		return fraction(p.MulInt(s), q*divisor)
	}
	// Where r is 0 the run gives NaN, which a constant in its place would hide.
	if whole, ok := p.ExactDiv(r); ok && exact(a) && exact(b) {
		if _, number := whole.Const(); !number || r.Eq(sym.Int(0)) == sym.No {
			return fraction(whole.MulInt(s), q)
		}
	}
	return unknownReal()
}

// PowReals is a to the power b, where every kernel gives the same result.
func PowReals(a, b fact.Real) fact.Real {
	switch {
	case b.Den != 0:
	case b.Value == 1:
		return a
	case b.Value == 2:
		return Product().OnReals(a, a)
	case a.Den == 0 && b.Value == 0.5 && a.Value > 0:
		if root := math.Sqrt(a.Value); root == math.Trunc(root) && root < maxDenominator && root*root == a.Value {
			return fact.Real{Value: root}
		}
	}
	return unknownReal()
}

// Rounding returns the operator that rounds a real to a whole one. The division rounds the same way.
func Rounding(f element.Func, divide func(a, b sym.Expr) sym.Expr) Unary {
	return Unary{Func: f, Real: func(a fact.Real) fact.Real { return fraction(divide(a.Num, sym.Int(a.Den)), 1) }}
}

// extremum returns the operator that takes the lesser or the greater operand.
func extremum(f element.Func, ofInts func(a, b sym.Expr) sym.Expr) Binary {
	return Binary{Func: f, Int: ofInts, Real: func(a, b fact.Real) fact.Real {
		p, q := ratio(a)
		r, s := ratio(b)
		return fraction(ofInts(p.MulInt(s), r.MulInt(q)), q*s)
	}}
}

// Comparison returns the operator that compares its operands.
func Comparison(f element.Func, ofInts func(a, b sym.Expr) sym.Expr) Binary {
	return Binary{Func: f, Int: ofInts, Real: func(a, b fact.Real) fact.Real {
		if !exact(a) && !exact(b) {
			return unknownReal()
		}
		p, q := ratio(a)
		r, s := ratio(b)
		return fraction(ofInts(p.MulInt(s), r.MulInt(q)), 1)
	}}
}

// Steps is how many values a floating-point range has.
func Steps(start, limit, delta fact.Real) sym.Expr {
	if constants(start, limit) && delta.Den == 0 {
		steps := math.Ceil((limit.Value - start.Value) / delta.Value)
		return Truncate(fact.Real{Value: max(steps, 0)})
	}
	if !exact(start) || !exact(limit) {
		return sym.Unknown()
	}
	steps := Binary{Func: element.Div, Real: DivReals}.OnReals(Sum().OnReals(limit, NegReal(start)), delta)
	return sym.Max(Truncate(Rounding(element.Ceil, sym.Expr.CeilDiv).OnReal(steps)), sym.Int(0))
}

// Scaled is the dim that Resize makes of d: their product in float32, truncated.
func Scaled(d sym.Expr, scale fact.Real) sym.Expr {
	if scale.Den != 0 {
		return Truncate(MulReals(fraction(d, 1), scale))
	}
	if size, ok := d.Const(); ok {
		return Truncate(fact.Real{Value: float64(float32(size) * float32(scale.Value))})
	}
	// A scale such as 0.7 acts as 7/10 if, at each multiple of 10, the product is not rounded below the
	// integer. It never is when the scale falls short by at most half of the finest relative spacing.
	for den := 1.0; den <= maxFactor; den++ {
		num := math.Round(scale.Value * den)
		if off := (scale.Value*den - num) / num; off >= -0x1p-25 && off <= 0x1p-24 && num <= maxDenominator {
			return d.MulInt(int64(num)).DivInt(int64(den))
		}
	}
	return sym.Unknown()
}

// Numbers returns constant reals.
func Numbers(values []float64) []fact.Real {
	return mapped(values, func(v float64) fact.Real { return fact.Real{Value: v} })
}
