package numeric

import (
	"math"
	"math/bits"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// FloorDiv divides integers, rounding down.
func FloorDiv(b *lower.Builder, x, y lower.Value) lower.Value {
	quotient := b.Div(x, y)
	if !x.Type().IsSigned() {
		return quotient
	}
	return b.Sub(quotient, b.Cast(Opposed(b, b.Sub(x, b.Mul(quotient, y)), y), x.Type()))
}

// Opposed tells where a truncating division's remainder has the other sign than its divisor.
func Opposed(b *lower.Builder, remainder, divisor lower.Value) lower.Value {
	if d, ok := divisor.Const(); ok && d > 0 {
		return b.Less(remainder, 0)
	}
	return b.Less(b.Mul(remainder, b.Op("Sign", divisor)), 0)
}

// IntPow raises integers to a constant power that is not negative. ONNX Runtime's Pow rounds them to float64.
func IntPow(b *lower.Builder, x lower.Value, exponent int) lower.Value {
	switch {
	case exponent == 0:
		return b.Full(x.Type(), 1, x.Dims()...)
	case exponent == 1:
		return x
	case exponent%2 == 0:
		return Square(b, IntPow(b, x, exponent/2))
	default:
		return b.Mul(x, IntPow(b, x, exponent-1))
	}
}

// IntPowTensor raises integers to integer powers by repeated squaring, and wraps as PyTorch does. A negative power
// rounds toward zero. Each bit of the exponent takes a round: unrolled where their number is known, and otherwise a Loop.
func IntPowTensor(b *lower.Builder, x, exponent lower.Value) lower.Value {
	round := func(power, square, rest lower.Value) []lower.Value {
		return []lower.Value{b.Where(b.Cast(Odd(b, rest), dtype.Bool), b.Mul(power, square), power), Square(b, square), b.Div(rest, 2)}
	}
	rest := Abs(b, b.Cast(exponent, dtype.Int64))
	highest, bounded := highestMagnitude(exponent)
	if base, known := x.Const(); !bounded && known && math.Abs(base) < 1<<53 && math.Mod(base, 2) == 0 {
		highest, bounded = 64, true // from there on the powers of an even number wrap to 0
		rest = b.Min(rest, highest)
	}
	state := []lower.Value{b.Const(x.Type(), 1), x, rest}
	if bounded {
		for range max(bits.Len64(uint64(highest)), 1) {
			state = round(state[0], state[1], state[2])
		}
	} else {
		state[0] = b.Expand(state[0], b.BroadcastDims(x, exponent)...)
		state = b.Loop(nil, true, state, func(_ lower.Value, state []lower.Value) lower.Iteration {
			next := round(state[0], state[1], state[2])
			return lower.Iteration{More: Any(b, b.Cast(next[2], dtype.Bool), lower.Axes(0, exponent.Rank()), false), Carried: next}
		})
	}
	return b.Where(b.And(b.Less(exponent, 0), b.Not(b.Equal(Abs(b, x), 1))), 0, state[0])
}

// highestMagnitude returns a bound on the magnitudes of integers whose elements are known, or which are bytes.
func highestMagnitude(x lower.Value) (highest int64, bounded bool) {
	elements, known := x.Fact().Elements()
	values, constant := sym.Consts(elements)
	if !known || !constant {
		return math.MaxUint8, x.Type().Bits() == 8
	}
	for _, v := range values {
		highest = max(highest, v, -v)
	}
	return highest, true
}

// powersOfTwo returns the int64 vector 1, 2, 4, ... of so many elements. It wraps as a shift does.
func powersOfTwo(b *lower.Builder, count int) lower.Value {
	powers := make([]int64, count)
	for i := range powers {
		powers[i] = 1 << i
	}
	return b.Tensor(onnx.IntTensor(dtype.Int64, []int64{int64(count)}, powers))
}

// shiftFactor returns 2 to the power of a shift, in int64. A shift that is negative or past limit counts as limit.
func shiftFactor(b *lower.Builder, shift lower.Value, limit int) lower.Value {
	if n, ok := shift.Const(); ok && shift.Rank() == 0 && n >= 0 && n <= float64(limit) {
		return b.Const(dtype.Int64, int64(1)<<int(n))
	}
	shift = b.Cast(shift, dtype.Int64)
	return b.Gather(powersOfTwo(b, limit+1), 0, b.Where(b.Less(shift, 0), limit, b.Min(shift, limit)))
}

// ShiftLeft shifts integers left. ONNX's BitShift takes no signed ones before opset 28.
func ShiftLeft(b *lower.Builder, x, shift lower.Value) lower.Value {
	return b.Cast(b.Mul(b.Cast(x, dtype.Int64), shiftFactor(b, shift, 64)), x.Type())
}

// ShiftRight shifts integers right, copying the sign.
func ShiftRight(b *lower.Builder, x, shift lower.Value) lower.Value {
	if x.Type() == dtype.Uint64 {
		b.Decline("a right shift of %s is not supported", x.Type())
	}
	wide := b.Cast(x, dtype.Int64)
	shifted := FloorDiv(b, wide, shiftFactor(b, shift, 62))
	if n, ok := shift.Const(); x.Type() == dtype.Int64 && (!ok || n < 0 || n > 62) {
		// The last divisor, 2⁶³, is not an int64.
		sign := b.Neg(b.Cast(b.Less(wide, 0), dtype.Int64))
		shifted = b.Where(b.Or(b.Less(shift, 0), b.Greater(shift, 62)), sign, shifted)
	}
	return b.Cast(shifted, x.Type())
}

// BitNot flips every bit of integers.
func BitNot(b *lower.Builder, x lower.Value) lower.Value { return b.Sub(-1, x) }

// BitAnd returns the bits that two integer tensors share, by arithmetic on their binary digits.
func BitAnd(b *lower.Builder, x, y lower.Value) lower.Value {
	t := x.Type()
	if mask, ok := y.Const(); ok && y.Rank() == 0 && mask >= 0 && mask < 1<<53 && int64(mask)&int64(mask+1) == 0 {
		return b.Cast(b.Call("aten::remainder.Scalar", b.Cast(x, dtype.Int64), int64(mask+1)), t)
	}
	places := powersOfTwo(b, min(t.Bits(), 63))
	digits := func(v lower.Value) (set, negative lower.Value) {
		wide := b.Cast(v, dtype.Int64)
		negative = b.Less(wide, 0)
		flipped := b.Unsqueeze(b.Where(negative, BitNot(b, wide), wide), v.Rank())
		return b.Op("Xor", b.Cast(Odd(b, b.Div(flipped, places)), dtype.Bool), b.Unsqueeze(negative, v.Rank())), negative
	}
	xSet, xNegative := digits(x)
	ySet, yNegative := digits(y)
	// MatMul adds exactly, where ONNX Runtime's ReduceSum rounds to float64.
	shared := b.Op("MatMul", b.Cast(b.And(xSet, ySet), dtype.Int64), b.Unsqueeze(places, 1))
	shared = b.Squeeze(shared, max(x.Rank(), y.Rank()))
	if t.Bits() == 64 {
		shared = b.Add(shared, b.Mul(b.Cast(b.And(xNegative, yNegative), dtype.Int64), int64(math.MinInt64)))
	}
	return b.Cast(shared, t)
}

// GCD returns the greatest common divisor of integers, by Euclid's algorithm.
func GCD(b *lower.Builder, x, y lower.Value) lower.Value {
	pair := []lower.Value{Abs(b, b.Add(x, b.Mul(y, 0))), Abs(b, b.Add(y, b.Mul(x, 0)))}
	return b.Loop(nil, true, pair, func(_ lower.Value, pair []lower.Value) lower.Iteration {
		done := b.Equal(pair[1], 0)
		divisor := b.Where(done, 1, pair[1])
		rest := b.Sub(pair[0], b.Mul(b.Div(pair[0], divisor), divisor))
		more := Any(b, b.Cast(rest, dtype.Bool), lower.Axes(0, max(x.Rank(), y.Rank())), false)
		return lower.Iteration{More: more, Carried: []lower.Value{b.Where(done, pair[0], pair[1]), rest}}
	})[0]
}
