package element

import (
	"cmp"
	"math"

	"github.com/opdock/opdock/sdk/dtype"
)

// exactInDouble bounds the integers that survive the kernels which compute in floating point.
const exactInDouble = 1 << 53

type (
	floatFunc = func(x []float64) (float64, bool)
	intFunc   = func(x []int64) (int64, bool)
)

type definition struct {
	arity  int
	floats floatFunc
	ints   func(dtype.Type) intFunc
	// partial means that it is undefined for some integers.
	partial bool
}

var table = map[Func]definition{
	Same:   {arity: 1, floats: one(same[float64]), ints: anyType(one(same[int64]))},
	Number: {arity: 1, floats: func(x []float64) (float64, bool) { return x[0], !math.IsNaN(x[0]) }, ints: anyType(one(same[int64]))},
	Given:  {arity: 2, floats: given[float64], ints: anyType(given[int64]), partial: true},
	Neg:    {arity: 1, floats: one(func(a float64) float64 { return -a }), ints: anyType(one(func(a int64) int64 { return -a }))},
	Abs:    {arity: 1, floats: one(math.Abs), ints: byType(func(t dtype.Type, x []int64) int64 { return x[0] * compare(t, x[0], 0) })},
	Sign:   {arity: 1, floats: sign, ints: byType(func(t dtype.Type, x []int64) int64 { return compare(t, x[0], 0) })},
	Not:    {arity: 1, floats: not[float64], ints: anyType(not[int64])},
	Add:    binary(func(a, b float64) float64 { return a + b }, func(a, b int64) int64 { return a + b }),
	Sub:    binary(func(a, b float64) float64 { return a - b }, func(a, b int64) int64 { return a - b }),
	Mul:    binary(func(a, b float64) float64 { return a * b }, func(a, b int64) int64 { return a * b }),
	Div:    partial(two(func(a, b float64) float64 { return a / b }), quotient),
	Rem:    partial(two(math.Mod), remainder),
	Mod:    partial(two(floatModulo), modulo),
	Pow:    partial(two(math.Pow), power),
	Min:    extremum(func(a, b float64) float64 { return min(a, b) }, -1),
	Max:    extremum(func(a, b float64) float64 { return max(a, b) }, 1),
	Select: {arity: 3, floats: choose[float64], ints: anyType(choose[int64])},

	Equal:     comparison(func(a, b float64) bool { return a == b }),
	Less:      comparison(func(a, b float64) bool { return a < b }),
	LessEq:    comparison(func(a, b float64) bool { return a <= b }),
	Greater:   comparison(func(a, b float64) bool { return a > b }),
	GreaterEq: comparison(func(a, b float64) bool { return a >= b }),

	BitNot:     {arity: 1, ints: anyType(one(func(a int64) int64 { return ^a }))},
	BitAnd:     {arity: 2, ints: anyType(two(func(a, b int64) int64 { return a & b }))},
	BitOr:      {arity: 2, ints: anyType(two(func(a, b int64) int64 { return a | b }))},
	BitXor:     {arity: 2, ints: anyType(two(func(a, b int64) int64 { return a ^ b }))},
	ShiftLeft:  partial(nil, func(t dtype.Type, a, b int64) (int64, bool) { return a << uint64(b), uint64(b) < uint64(t.Bits()) }),
	ShiftRight: partial(nil, shiftRight),

	IsNaN:      ofFloat(func(a float64) float64 { return truth[float64](math.IsNaN(a)) }),
	Reciprocal: ofFloat(func(a float64) float64 { return 1 / a }),
	Sigmoid:    ofFloat(func(a float64) float64 { return 1 / (1 + math.Exp(-a)) }),
	Softplus:   ofFloat(func(a float64) float64 { return max(a, 0) + math.Log1p(math.Exp(-math.Abs(a))) }),

	Floor: ofFloat(math.Floor), Ceil: ofFloat(math.Ceil), Round: ofFloat(math.RoundToEven),
	Sqrt: ofFloat(math.Sqrt), Erf: ofFloat(math.Erf),
	Exp: ofFloat(math.Exp), Expm1: ofFloat(math.Expm1), Log: ofFloat(math.Log), Log1p: ofFloat(math.Log1p),
	Sin: ofFloat(math.Sin), Cos: ofFloat(math.Cos), Tan: ofFloat(math.Tan),
	Asin: ofFloat(math.Asin), Acos: ofFloat(math.Acos), Atan: ofFloat(math.Atan),
	Sinh: ofFloat(math.Sinh), Cosh: ofFloat(math.Cosh), Tanh: ofFloat(math.Tanh),
	Asinh: ofFloat(math.Asinh), Acosh: ofFloat(math.Acosh), Atanh: ofFloat(math.Atanh),
}

func one[N any](f func(a N) N) func([]N) (N, bool) {
	return func(x []N) (N, bool) { return f(x[0]), true }
}

func two[N any](f func(a, b N) N) func([]N) (N, bool) {
	return func(x []N) (N, bool) { return f(x[0], x[1]), true }
}

func anyType(f intFunc) func(dtype.Type) intFunc { return func(dtype.Type) intFunc { return f } }

func byType(f func(t dtype.Type, x []int64) int64) func(dtype.Type) intFunc {
	return func(t dtype.Type) intFunc { return func(x []int64) (int64, bool) { return f(t, x), true } }
}

func ofFloat(f func(float64) float64) definition { return definition{arity: 1, floats: one(f)} }

func binary(floats func(a, b float64) float64, ints func(a, b int64) int64) definition {
	return definition{arity: 2, floats: two(floats), ints: anyType(two(ints))}
}

func partial(floats floatFunc, ints func(t dtype.Type, a, b int64) (int64, bool)) definition {
	return definition{arity: 2, floats: floats, partial: true, ints: func(t dtype.Type) intFunc {
		return func(x []int64) (int64, bool) { return ints(t, x[0], x[1]) }
	}}
}

// extremum takes the first of two integers if comparing it with the second gives order.
func extremum(floats func(a, b float64) float64, order int64) definition {
	return definition{arity: 2, floats: two(floats), ints: byType(func(t dtype.Type, x []int64) int64 {
		if compare(t, x[0], x[1]) == order {
			return x[0]
		}
		return x[1]
	})}
}

func comparison(holds func(a, b float64) bool) definition {
	return definition{
		arity:  2,
		floats: func(x []float64) (float64, bool) { return truth[float64](holds(x[0], x[1])), true },
		ints:   byType(func(t dtype.Type, x []int64) int64 { return truth[int64](holds(float64(compare(t, x[0], x[1])), 0)) }),
	}
}

func compare(t dtype.Type, a, b int64) int64 {
	if t == dtype.Uint64 {
		return int64(cmp.Compare(uint64(a), uint64(b)))
	}
	return int64(cmp.Compare(a, b))
}

func truth[N int64 | float64](holds bool) N {
	if holds {
		return 1
	}
	return 0
}

func same[N any](a N) N { return a }

func given[N int64 | float64](x []N) (N, bool) { return x[0], x[1] != 0 }

func not[N int64 | float64](x []N) (N, bool) { return truth[N](x[0] == 0), true }

func choose[N int64 | float64](x []N) (N, bool) {
	if x[0] != 0 {
		return x[1], true
	}
	return x[2], true
}

// sign is undefined for NaN, on which kernels differ.
func sign(x []float64) (float64, bool) { return float64(cmp.Compare(x[0], 0)), !math.IsNaN(x[0]) }

func quotient(t dtype.Type, a, b int64) (int64, bool) {
	switch least, _ := t.IntLimits(); {
	case b == 0, t.IsSigned() && a == least && b == -1:
		return 0, false
	case t == dtype.Uint64:
		return int64(uint64(a) / uint64(b)), true
	}
	return a / b, true
}

// remainder is undefined for large operands, since ONNX Runtime computes it in floating point.
func remainder(t dtype.Type, a, b int64) (int64, bool) {
	q, ok := quotient(t, a, b)
	return a - b*q, ok && exact(t, a) && exact(t, b)
}

func exact(t dtype.Type, v int64) bool {
	return v <= exactInDouble && v >= -exactInDouble && (v >= 0 || t.IsSigned())
}

func modulo(t dtype.Type, a, b int64) (int64, bool) {
	q, ok := quotient(t, a, b)
	r := a - b*q
	if t.IsSigned() && r != 0 && (r < 0) != (b < 0) {
		r += b
	}
	return r, ok
}

func floatModulo(a, b float64) float64 {
	switch r := math.Mod(a, b); {
	case r == 0:
		return math.Copysign(0, b)
	case (r < 0) != (b < 0):
		return r + b
	default:
		return r
	}
}

// power is undefined past the type's range, where a kernel that computes in floating point does not wrap.
func power(t dtype.Type, a, b int64) (int64, bool) {
	v := math.Trunc(math.Pow(float64(a), float64(b)))
	lo, hi := t.Limits()
	return int64(v), exact(t, a) && exact(dtype.Int64, b) && math.Abs(v) < exactInDouble && v >= lo && v <= hi
}

func shiftRight(t dtype.Type, a, b int64) (int64, bool) {
	shifted := a >> uint64(b)
	if t == dtype.Uint64 {
		shifted = int64(uint64(a) >> uint64(b))
	}
	return shifted, uint64(b) < uint64(t.Bits())
}
