package shape

import (
	"slices"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// This file applies a Value to the elements of facts, by tracing each element of the result back to where it came from.

func (v *Value) hasElements() bool {
	return v.fact != nil && v.fact.HasElements() || slices.ContainsFunc(v.operands, (*Value).hasElements)
}

func (v *Value) elements() (ints []sym.Expr, reals []fact.Real) {
	for i := range v.Count() {
		if !v.Type().IsFloat() {
			ints = append(ints, v.intAt(i))
		} else if from, at := v.source(i); from != nil && len(from.Reals) > 0 {
			reals = append(reals, from.Reals[at])
		} else {
			reals = append(reals, fact.Real{Num: sym.Unknown(), Den: 1})
		}
	}
	return ints, reals
}

func (v *Value) intAt(i int64) sym.Expr {
	if from, at := v.source(i); from != nil && len(from.Ints) > 0 {
		return from.Ints[at]
	}
	return sym.Unknown()
}

// source returns the fact that element i comes from and its index there, or nil. Indices are row-major.
func (v *Value) source(i int64) (*fact.Fact, int64) {
	if len(v.operands) == 0 {
		return v.fact, i
	}
	k, x := v.kernel, v.operands[0]
	dims, from, ints := k.GetDims(), x.kernel.GetDims(), k.GetInts()
	switch k.GetKind() {
	case wire.KernelKind_KERNEL_KIND_RESHAPE:
		return x.source(i)
	case wire.KernelKind_KERNEL_KIND_BROADCAST, wire.KernelKind_KERNEL_KIND_TRANSPOSE:
		var at int64
		for axis, size := range slices.Backward(dims) {
			own := axis - len(dims) + len(from)
			if k.GetKind() == wire.KernelKind_KERNEL_KIND_TRANSPOSE {
				own = int(ints[axis])
			}
			if own >= 0 && from[own] != 1 {
				at += i % size * product(from[own+1:])
			}
			i /= size
		}
		return x.source(at)
	case wire.KernelKind_KERNEL_KIND_SLICE, wire.KernelKind_KERNEL_KIND_GATHER, wire.KernelKind_KERNEL_KIND_CONCAT:
		axis := ints[0]
		inner := product(from[axis+1:])
		length := product(dims[axis:]) / inner
		part, index := v.along(i / inner % length)
		if part != nil {
			return part.source((i/inner/length*part.kernel.GetDims()[axis]+index)*inner + i%inner)
		}
	}
	return nil, 0
}

// along returns the operand that gives an index of the kernel's axis and its own index there, or nil.
func (v *Value) along(index int64) (*Value, int64) {
	ints, x := v.kernel.GetInts(), v.operands[0]
	length := x.kernel.GetDims()[ints[0]]
	switch v.kernel.GetKind() {
	case wire.KernelKind_KERNEL_KIND_SLICE:
		return x, ints[1] + index*ints[2]
	case wire.KernelKind_KERNEL_KIND_GATHER:
		if given, ok := v.operands[1].intAt(index).Const(); ok && given >= -length && given < length {
			return x, (given + length) % length
		}
	default:
		for _, part := range v.operands {
			if length = part.kernel.GetDims()[ints[0]]; index < length {
				return part, index
			}
			index -= length
		}
	}
	return nil, 0
}

func product(dims []int64) int64 {
	count := int64(1)
	for _, d := range dims {
		count *= d
	}
	return count
}
