package fold

import "github.com/opdock/opdock/sdk/sym"

// ExactInDouble bounds the integers that survive the kernels which compute in floating point.
const ExactInDouble = 1 << 53

// NonNegative reports whether e is proven to be at least 0.
func NonNegative(e sym.Expr) bool {
	lo, _ := e.Bounds()
	return lo >= 0
}

// Quotient divides as ONNX's Div does, toward zero.
func Quotient(a, b sym.Expr) sym.Expr {
	if q, ok := a.ExactDiv(b); ok {
		return q
	}
	switch zero := sym.Int(0); {
	case NonNegative(b):
		return sym.Max(a, zero).FloorDiv(b).Sub(sym.Max(a.Neg(), zero).FloorDiv(b))
	case NonNegative(b.Neg()):
		return Quotient(a, b.Neg()).Neg()
	}
	return sym.Unknown()
}

// Remainder is what Quotient leaves. It has the sign of a.
func Remainder(a, b sym.Expr) sym.Expr {
	if large(a) || large(b) {
		return sym.Unknown()
	}
	return a.Sub(b.Mul(Quotient(a, b)))
}

func large(e sym.Expr) bool {
	v, ok := e.Const()
	return ok && (v > ExactInDouble || v < -ExactInDouble)
}

// Abs is the magnitude of a.
func Abs(a sym.Expr) sym.Expr { return sym.Max(a, a.Neg()) }

// Not negates a truth value, which is 0 or 1.
func Not(a sym.Expr) sym.Expr { return sym.Int(1).Sub(a) }

// Less is 1 where a < b, and 0 elsewhere.
func Less(a, b sym.Expr) sym.Expr {
	switch a.Less(b) {
	case sym.Yes:
		return sym.Int(1)
	case sym.No:
		return sym.Int(0)
	default:
		return sym.Min(sym.Max(b.Sub(a), sym.Int(0)), sym.Int(1))
	}
}

// Greater is 1 where a > b, and 0 elsewhere.
func Greater(a, b sym.Expr) sym.Expr { return Less(b, a) }

// Equal is 1 where a == b, and 0 elsewhere.
func Equal(a, b sym.Expr) sym.Expr {
	switch a.Eq(b) {
	case sym.Yes:
		return sym.Int(1)
	case sym.No:
		return sym.Int(0)
	default:
		return Not(sym.Min(Abs(a.Sub(b)), sym.Int(1)))
	}
}

// multiply is a * b. Graphs without Where select by multiplying, and a number times "it is not 0" is that number.
func multiply(a, b sym.Expr) sym.Expr {
	for _, pair := range [...][2]sym.Expr{{a, b}, {b, a}} {
		value, mask := pair[0], pair[1]
		if lo, hi := mask.Bounds(); lo == hi || lo < -1 || hi > 1 {
			continue
		}
		if isSet := nonZero(value); mask.Equal(isSet) {
			return value
		} else if mask.Equal(isSet.Neg()) {
			return value.Neg()
		}
	}
	return a.Mul(b)
}
