// Package dtype owns tensor element types: their names, ranges, promotion and byte encoding.
package dtype

import "strconv"

// Type is an element type, numbered as ONNX's TensorProto.DataType.
type Type int32

// The element types.
const (
	Unknown Type = iota
	Float32
	Uint8
	Int8
	Uint16
	Int16
	Int32
	Int64
	String
	Bool
	Float16
	Float64
	Uint32
	Uint64
	Complex64
	Complex128
	BFloat16
	Float8E4M3FN
	Float8E4M3FNUZ
	Float8E5M2
	Float8E5M2FNUZ
	Uint4
	Int4
	Float4E2M1
	Float8E8M0
	Uint2
	Int2
	Float6E2M3
	Float6E3M2
)

type kind uint8

const (
	other kind = iota
	unsigned
	signed
	floating
	complexPair
)

type traits struct {
	name string
	kind kind
	bits int
}

var types = [...]traits{
	Unknown:        {"?", other, 0},
	Float32:        {"f32", floating, 32},
	Uint8:          {"u8", unsigned, 8},
	Int8:           {"i8", signed, 8},
	Uint16:         {"u16", unsigned, 16},
	Int16:          {"i16", signed, 16},
	Int32:          {"i32", signed, 32},
	Int64:          {"i64", signed, 64},
	String:         {"string", other, 0},
	Bool:           {"bool", other, 8},
	Float16:        {"f16", floating, 16},
	Float64:        {"f64", floating, 64},
	Uint32:         {"u32", unsigned, 32},
	Uint64:         {"u64", unsigned, 64},
	Complex64:      {"c64", complexPair, 64},
	Complex128:     {"c128", complexPair, 128},
	BFloat16:       {"bf16", floating, 16},
	Float8E4M3FN:   {"f8e4m3fn", floating, 8},
	Float8E4M3FNUZ: {"f8e4m3fnuz", floating, 8},
	Float8E5M2:     {"f8e5m2", floating, 8},
	Float8E5M2FNUZ: {"f8e5m2fnuz", floating, 8},
	Uint4:          {"u4", unsigned, 4},
	Int4:           {"i4", signed, 4},
	Float4E2M1:     {"f4e2m1", floating, 4},
	Float8E8M0:     {"f8e8m0", floating, 8},
	Uint2:          {"u2", unsigned, 2},
	Int2:           {"i2", signed, 2},
	Float6E2M3:     {"f6e2m3", floating, 6},
	Float6E3M2:     {"f6e3m2", floating, 6},
}

// Valid reports whether t is one of this package's types other than Unknown. A file can hold any number.
func (t Type) Valid() bool { return t > Unknown && int(t) < len(types) }

func (t Type) traits() *traits {
	if !t.Valid() {
		return &types[Unknown]
	}
	return &types[t]
}

// IsFloat reports whether t is a real floating-point type of any width.
func (t Type) IsFloat() bool { return t.traits().kind == floating }

// IsInt reports whether t is a signed or unsigned integer type. Bool is not one.
func (t Type) IsInt() bool { return t.traits().kind == signed || t.traits().kind == unsigned }

// IsSigned reports whether t holds negative numbers, as most floating-point types do too.
func (t Type) IsSigned() bool {
	return t.traits().kind == signed || t.IsComplex() || t.IsFloat() && t != Float8E8M0
}

// IsComplex reports whether t is a complex type.
func (t Type) IsComplex() bool { return t.traits().kind == complexPair }

// Real is the type of the parts of a complex type, and t itself for any other.
func (t Type) Real() Type {
	switch t {
	case Complex64:
		return Float32
	case Complex128:
		return Float64
	default:
		return t
	}
}

// Complex is the complex type that t is promoted to: Complex128 for doubles, and otherwise Complex64.
func (t Type) Complex() Type {
	if t.Real() == Float64 {
		return Complex128
	}
	return Complex64
}

// Bits is the stored size of one element: 8 for Bool, 0 for String and Unknown.
func (t Type) Bits() int { return t.traits().bits }

// String is the short name that Parse reads, such as "f32", or "?" for Unknown.
func (t Type) String() string {
	if t != Unknown && !t.Valid() {
		return "dtype(" + strconv.Itoa(int(t)) + ")"
	}
	return types[t].name
}

// Parse returns the type with a short name such as "f32".
func Parse(name string) (Type, bool) {
	for t := Float32; t.Valid(); t++ {
		if types[t].name == name {
			return t, true
		}
	}
	return Unknown, false
}

// Promote is the type of arithmetic between tensors of types a and b, as torch.promote_types gives it.
// It is Unknown for the pairs that PyTorch refuses to promote.
func Promote(a, b Type) Type {
	if a == b {
		return a
	}
	if a.category() > b.category() {
		a, b = b, a
	}
	switch {
	case a.category() == 0:
		return Unknown
	case a == Float64 && b == Complex64:
		return Complex128
	case b.IsInt() && (a.wideUnsigned() || b.wideUnsigned()), b.IsComplex() && a.wideUnsigned():
		return Unknown
	case a.category() < b.category(), a.Bits() < b.Bits():
		return b
	case a.Bits() > b.Bits():
		return a
	case a.IsFloat():
		return Float32 // f16 with bf16
	default:
		return Int16 // u8 with i8
	}
}

func (t Type) wideUnsigned() bool { return t == Uint16 || t == Uint32 || t == Uint64 }

// category orders the kinds of number. It is 0 for types that take no part in promotion.
func (t Type) category() int {
	switch {
	case t == Bool:
		return 1
	case t.IsInt() && t.Bits() >= 8:
		return 2
	case t.IsFloat() && t.Bits() >= 16:
		return 3
	case t.IsComplex():
		return 4
	}
	return 0
}
