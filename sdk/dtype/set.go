package dtype

import (
	"math/bits"
	"strings"
)

// Set is a set of types: bit t stands for Type t.
type Set uint64

// Has reports whether t is in the set.
func (s Set) Has(t Type) bool { return s>>uint32(t)&1 != 0 }

// With returns the set with the given types added.
func (s Set) With(ts ...Type) Set {
	for _, t := range ts {
		s |= 1 << uint32(t)
	}
	return s
}

// Types lists the members in ONNX order.
func (s Set) Types() []Type {
	var ts []Type
	for ; s != 0; s &= s - 1 {
		ts = append(ts, Type(bits.TrailingZeros64(uint64(s))))
	}
	return ts
}

// String lists the members, as in "f32, i64", or is "none".
func (s Set) String() string {
	if s == 0 {
		return "none"
	}
	var names []string
	for _, t := range s.Types() {
		names = append(names, t.String())
	}
	return strings.Join(names, ", ")
}
