package dtype

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// Computable reports whether t is Bool, an integer of whole bytes or a float of at least 16 bits: a type that constants are folded in.
func (t Type) Computable() bool { return t.HasCodec() && (!t.IsFloat() || t.Bits() >= 16) }

// HasCodec reports whether t is Bool or a real type of whole bytes. AppendInt, AppendFloat, Int and Float
// panic on any other.
func (t Type) HasCodec() bool { return t == Bool || (t.IsInt() || t.IsFloat()) && t.Bits() >= 8 }

// AppendInt appends v as one little-endian element of type t, wrapping or rounding it.
func (t Type) AppendInt(data []byte, v int64) []byte {
	switch {
	case t == Float32:
		return t.appendBits(data, uint64(math.Float32bits(float32(v)))) // through float64 it would round twice
	case t.IsFloat():
		return t.AppendFloat(data, float64(v))
	}
	return t.appendBits(data, uint64(t.Wrap(v)))
}

// AppendFloat appends v as one little-endian element of type t. It rounds as Round does, truncates
// for an integer type, and is true for a Bool unless it is zero.
func (t Type) AppendFloat(data []byte, v float64) []byte {
	var bits uint64
	switch {
	case t == Float32:
		bits = uint64(math.Float32bits(float32(t.Round(v))))
	case t == Float64:
		bits = math.Float64bits(v)
	case t == Float16:
		bits = uint64(float16.Fromfloat32(float32(t.Round(v))).Bits())
	case t == BFloat16:
		bits = uint64(math.Float32bits(float32(t.Round(v))) >> 16)
	case t.IsFloat() && t.Bits() == 8:
		bits = uint64(t.encodeFloat8(t.Round(v)))
	case t == Bool:
		if v != 0 {
			bits = 1
		}
	case t == Uint64 && v >= 1<<63 && v < 1<<64:
		bits = uint64(v)
	default:
		bits = uint64(truncate(v))
	}
	return t.appendBits(data, bits)
}

// Int is element i of little-endian data of type t. A float is truncated; a Uint64 keeps its bits.
func (t Type) Int(data []byte, i int) int64 {
	if t.IsFloat() {
		return truncate(t.Float(data, i))
	}
	return t.Wrap(int64(t.bitsAt(data, i)))
}

// Float is element i of little-endian data of type t.
func (t Type) Float(data []byte, i int) float64 {
	bits := t.bitsAt(data, i)
	switch {
	case t == Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case t == Float64:
		return math.Float64frombits(bits)
	case t == Float16:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case t == BFloat16:
		return float64(math.Float32frombits(uint32(bits) << 16))
	case t.IsFloat():
		return t.decodeFloat8(byte(bits))
	case t == Uint64:
		return float64(bits)
	}
	return float64(t.Wrap(int64(bits)))
}

// truncate gives one answer on every processor; Go leaves a conversion out of range to the hardware.
func truncate(v float64) int64 {
	if math.Abs(v) < 1<<63 {
		return int64(v)
	}
	return math.MinInt64
}

func (t Type) width() int {
	if !t.HasCodec() {
		panic("dtype: no element codec for " + t.String())
	}
	return t.Bits() / 8
}

func (t Type) appendBits(data []byte, bits uint64) []byte {
	switch t.width() {
	case 1:
		return append(data, byte(bits))
	case 2:
		return binary.LittleEndian.AppendUint16(data, uint16(bits))
	case 4:
		return binary.LittleEndian.AppendUint32(data, uint32(bits))
	}
	return binary.LittleEndian.AppendUint64(data, bits)
}

func (t Type) bitsAt(data []byte, i int) uint64 {
	switch t.width() {
	case 1:
		return uint64(data[i])
	case 2:
		return uint64(binary.LittleEndian.Uint16(data[2*i:]))
	case 4:
		return uint64(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return binary.LittleEndian.Uint64(data[8*i:])
}

// The formats without a negative zero spend its code on NaN.
func (t Type) unsignedZero() bool { return t == Float8E4M3FNUZ || t == Float8E5M2FNUZ }

func (t Type) decodeFloat8(b byte) float64 {
	f := &formats[t]
	switch {
	case t.unsignedZero() && b == 0x80, t == Float8E8M0 && b == 0xff:
		return math.NaN()
	case t == Float8E8M0:
		return math.Ldexp(1, int(b)+f.minExp)
	case t == Float8E5M2:
		return float64(float16.Frombits(uint16(b) << 8).Float32())
	}
	exp, digits := int(b&0x7f)>>f.fraction, int(b)&(1<<f.fraction-1)
	if exp > 0 {
		exp, digits = exp-1, digits|1<<f.fraction
	}
	v := math.Ldexp(float64(digits), exp+f.minExp-f.fraction)
	switch {
	case v > f.max:
		return math.NaN()
	case b&0x80 != 0:
		return -v
	}
	return v
}

// encodeFloat8 takes a value that the type holds exactly.
func (t Type) encodeFloat8(v float64) byte {
	f := &formats[t]
	switch {
	case math.IsNaN(v) && t.unsignedZero():
		return 0x80
	case math.IsNaN(v):
		return 0xff
	case v == 0 && t.unsignedZero():
		return 0
	case t == Float8E8M0:
		return byte(math.Ilogb(v) - f.minExp)
	case t == Float8E5M2:
		return byte(float16.Fromfloat32(float32(v)).Bits() >> 8)
	}
	exp := max(math.Ilogb(v), f.minExp)
	b := byte((exp-f.minExp)<<f.fraction + int(math.Ldexp(math.Abs(v), f.fraction-exp)))
	if math.Signbit(v) {
		b |= 0x80
	}
	return b
}
