package dtype

import "math"

// format describes a binary floating-point type.
type format struct {
	fraction int // stored bits after the point
	minExp   int // exponent of the smallest normal number
	max      float64
	infinite bool
}

var formats = [len(types)]format{
	Float64:        {52, -1022, math.MaxFloat64, true},
	Complex128:     {52, -1022, math.MaxFloat64, true},
	Float32:        {23, -126, math.MaxFloat32, true},
	Complex64:      {23, -126, math.MaxFloat32, true},
	Float16:        {10, -14, 65504, true},
	BFloat16:       {7, -126, 0x1.fep127, true},
	Float8E4M3FN:   {3, -6, 448, false},
	Float8E4M3FNUZ: {3, -7, 240, false},
	Float8E5M2:     {2, -14, 57344, true},
	Float8E5M2FNUZ: {2, -15, 57344, false},
	Float8E8M0:     {0, -127, 0x1p127, false},
	Float6E2M3:     {3, 0, 7.5, false},
	Float6E3M2:     {2, -2, 28, false},
	Float4E2M1:     {1, 0, 6, false},
}

// Limits is the finite range of t. The maxima of 64-bit integers round up to a power of two; see IntLimits.
func (t Type) Limits() (lo, hi float64) {
	switch {
	case t == Float8E8M0:
		return 0x1p-127, formats[t].max
	case t.IsFloat() || t.IsComplex():
		return -formats[t].max, formats[t].max
	case t == Uint64:
		return 0, math.MaxUint64
	}
	l, h := t.IntLimits()
	return float64(l), float64(h)
}

// IntLimits is the range of an integer type or Bool, and 0, 0 for any other. That of Uint64 is cut at MaxInt64.
func (t Type) IntLimits() (lo, hi int64) {
	switch {
	case t == Bool:
		return 0, 1
	case t == Uint64:
		return 0, math.MaxInt64
	case !t.IsInt():
		return 0, 0
	case t.IsSigned():
		lo = -1 << (t.Bits() - 1)
		return lo, ^lo
	}
	return 0, 1<<t.Bits() - 1
}

// Epsilon is the gap between 1 and the next number of a floating-point or complex type, and 0 for any other.
func (t Type) Epsilon() float64 {
	if !t.IsFloat() && !t.IsComplex() {
		return 0
	}
	return math.Ldexp(1, -formats[t].fraction)
}

// Round is the value of a floating-point type nearest to v, ties to even. Past the finite range it is
// an infinity, or the limit if the type has none. For any other type it is v.
func (t Type) Round(v float64) float64 {
	if !t.IsFloat() || t == Float64 || math.IsNaN(v) {
		return v
	}
	if t == Float32 && math.Abs(v) <= math.MaxFloat32 {
		return float64(float32(v))
	}
	f := &formats[t]
	_, exp := math.Frexp(v)
	step := max(exp-1, f.minExp) - f.fraction
	r := math.Ldexp(math.RoundToEven(math.Ldexp(v, -step)), step)
	if f.infinite && math.Abs(r) > f.max {
		return math.Copysign(math.Inf(1), v)
	}
	lo, hi := t.Limits()
	return min(max(r, lo), hi)
}

// Wrap is v after the wrap-around of an integer type. Bool gives 0 or 1, and any other type v.
func (t Type) Wrap(v int64) int64 {
	if t == Bool && v != 0 {
		return 1
	}
	if !t.IsInt() {
		return v
	}
	spare := 64 - t.Bits()
	if t.IsSigned() {
		return v << spare >> spare
	}
	return int64(uint64(v) << spare >> spare)
}
