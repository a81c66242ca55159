// Package element owns the functions of numbers that constants are computed with. A shape rule names one in a
// shape.Value, which the host applies to weights, and calls the same one on the elements of facts.
package element

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
)

// Func names a function of one to three elements. Truth values are 0 and 1.
type Func string

// The functions of floats and of integers.
const (
	// Same is its operand, so it converts to the type of the result.
	Same Func = "same"
	// Number is Same, but undefined for NaN.
	Number Func = "number"
	// Given is its first operand, and undefined where the second is false. Unlike other undefined results, these may be
	// computed with, and a node still folds if Select or a kernel that moves elements discards them all.
	Given Func = "given"
	Neg   Func = "neg"
	Abs   Func = "abs"
	Sign  Func = "sign"
	Not   Func = "not"
	Add   Func = "add"
	Sub   Func = "sub"
	Mul   Func = "mul"
	// Div rounds integers toward zero.
	Div Func = "div"
	// Rem is a remainder with the sign of the dividend, and Mod one with that of the divisor.
	Rem Func = "rem"
	Mod Func = "mod"
	Pow Func = "pow"
	// Min and Max are NaN if an operand is.
	Min       Func = "min"
	Max       Func = "max"
	Equal     Func = "equal"
	Less      Func = "less"
	LessEq    Func = "less_eq"
	Greater   Func = "greater"
	GreaterEq Func = "greater_eq"
	// Select is its second operand where the first is true, and its third elsewhere.
	Select Func = "select"
)

// The functions of integers alone.
const (
	BitNot     Func = "bit_not"
	BitAnd     Func = "bit_and"
	BitOr      Func = "bit_or"
	BitXor     Func = "bit_xor"
	ShiftLeft  Func = "shift_left"
	ShiftRight Func = "shift_right"
)

// The functions of floats alone.
const (
	IsNaN Func = "is_nan"
	Floor Func = "floor"
	Ceil  Func = "ceil"
	// Round takes a tie to the even number.
	Round      Func = "round"
	Reciprocal Func = "reciprocal"
	Sqrt       Func = "sqrt"
	Exp        Func = "exp"
	Expm1      Func = "expm1"
	Log        Func = "log"
	Log1p      Func = "log1p"
	Erf        Func = "erf"
	Sigmoid    Func = "sigmoid"
	Softplus   Func = "softplus"
	Sin        Func = "sin"
	Cos        Func = "cos"
	Tan        Func = "tan"
	Asin       Func = "asin"
	Acos       Func = "acos"
	Atan       Func = "atan"
	Sinh       Func = "sinh"
	Cosh       Func = "cosh"
	Tanh       Func = "tanh"
	Asinh      Func = "asinh"
	Acosh      Func = "acosh"
	Atanh      Func = "atanh"
)

// Arity is the number of operands, or 0 if f is no function.
func (f Func) Arity() int { return table[f].arity }

// Floats returns f in double precision, or nil if it takes no floats. It is false where f is undefined,
// and where the result is for an integer type that cannot hold it.
func (f Func) Floats(result dtype.Type) func(x []float64) (float64, bool) {
	floats := table[f].floats
	if floats == nil || !result.IsInt() {
		return floats
	}
	lo, hi := result.Limits()
	return func(x []float64) (float64, bool) {
		v, ok := floats(x)
		v = math.Trunc(v)
		return v, ok && v >= lo && v < hi+1 // the sum is hi itself where that was rounded up
	}
}

// Ints returns f for operands of type t, or nil if it takes no integers. It is false where f is undefined.
// The result has yet to be wrapped to its type. A Uint64 keeps its bits.
func (f Func) Ints(t dtype.Type) func(x []int64) (int64, bool) {
	if ints := table[f].ints; ints != nil {
		return ints(t)
	}
	return nil
}

// Partial reports whether f is undefined for some operands, which are floats or integers.
func (f Func) Partial(floats bool, result dtype.Type) bool {
	if floats {
		return f == Number || f == Given || f == Sign || result.IsInt()
	}
	return table[f].partial
}
