package wire

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// maxKernelCount keeps the arithmetic on a kernel's sizes from overflowing.
const maxKernelCount = 1 << 40

// ElementType is the type of the kernel's result.
func (k *Kernel) ElementType() dtype.Type { return dtype.Type(k.GetType()) }

// Count is the number of elements of the kernel's result, or -1 if its dims are out of range.
func (k *Kernel) Count() int64 {
	count, ok := (&onnx.TensorProto{Dims: k.GetDims()}).Count()
	if !ok || count > maxKernelCount || len(k.GetDims()) > fact.MaxRank {
		return -1
	}
	return count
}

// Fits reports whether the kernel can be run on these operands, which fit their own, and then has its type and dims.
func (k *Kernel) Fits(operands []*Kernel) bool {
	t := k.ElementType()
	if k.Count() < 0 || !t.Valid() || t.Bits() == 0 || t.Bits()%8 != 0 {
		return false
	}
	switch k.GetKind() {
	case KernelKind_KERNEL_KIND_INPUT, KernelKind_KERNEL_KIND_ATTRIBUTE:
		return len(operands) == 0
	case KernelKind_KERNEL_KIND_LITERAL:
		return len(operands) == 0 && int64(len(k.GetData())) == k.Count()*int64(t.Bits()/8)
	case KernelKind_KERNEL_KIND_MAP:
		return k.computes(operands) && !slices.ContainsFunc(operands, func(o *Kernel) bool { return !broadcasts(o.GetDims(), k.GetDims()) })
	case KernelKind_KERNEL_KIND_REDUCE:
		return len(operands) == 1 && k.computes([]*Kernel{operands[0], operands[0]}) && operands[0].Count() > 0 &&
			len(k.GetDims()) == len(operands[0].GetDims()) && broadcasts(k.GetDims(), operands[0].GetDims())
	}
	return len(operands) > 0 && operands[0].ElementType() == t && k.moves(operands)
}

func (k *Kernel) computes(operands []*Kernel) bool {
	f, t := element.Func(k.GetName()), k.ElementType()
	if len(operands) == 0 || f.Arity() != len(operands) || !t.Computable() ||
		slices.ContainsFunc(operands, func(o *Kernel) bool { return !o.ElementType().Computable() }) {
		return false
	}
	if slices.ContainsFunc(operands, func(o *Kernel) bool { return o.ElementType().IsFloat() }) {
		return f.Floats(t) != nil
	}
	return f.Ints(t) != nil
}

func (k *Kernel) moves(operands []*Kernel) bool {
	from, dims, ints := operands[0].GetDims(), k.GetDims(), k.GetInts()
	isAxis := func(axis int64) bool { return axis >= 0 && axis < int64(len(from)) }
	switch kind := k.GetKind(); {
	case kind == KernelKind_KERNEL_KIND_RESHAPE:
		return k.Count() == operands[0].Count()
	case kind == KernelKind_KERNEL_KIND_BROADCAST:
		return broadcasts(from, dims)
	case kind == KernelKind_KERNEL_KIND_TRANSPOSE:
		return len(ints) == len(from) && len(slices.Compact(slices.Sorted(slices.Values(ints)))) == len(from) &&
			slices.EqualFunc(ints, dims, func(axis, size int64) bool { return isAxis(axis) && from[axis] == size })
	case len(ints) == 0 || !isAxis(ints[0]):
		return false
	case kind == KernelKind_KERNEL_KIND_SLICE:
		return len(ints) == 3 && differOnlyOn(ints[0], from, dims) && within(from[ints[0]], ints[1], ints[2], dims[ints[0]])
	case kind == KernelKind_KERNEL_KIND_GATHER:
		return len(operands) == 2 && operands[1].ElementType().IsInt() &&
			slices.Equal(dims, slices.Concat(from[:ints[0]], operands[1].GetDims(), from[ints[0]+1:]))
	case kind == KernelKind_KERNEL_KIND_CONCAT:
		var length int64
		for _, o := range operands {
			if o.GetType() != k.GetType() || len(dims) != len(from) || !differOnlyOn(ints[0], o.GetDims(), dims) {
				return false
			}
			length += o.GetDims()[ints[0]]
		}
		return length == dims[ints[0]]
	}
	return false
}

func broadcasts(from, to []int64) bool {
	return len(from) <= len(to) && slices.EqualFunc(from, to[len(to)-len(from):], func(a, b int64) bool { return a == b || a == 1 })
}

func differOnlyOn(axis int64, a, b []int64) bool {
	return len(a) == len(b) && slices.Equal(a[:axis], b[:axis]) && slices.Equal(a[axis+1:], b[axis+1:])
}

// within reports whether count indices, a step apart from the first on, lie in an axis of this length.
func within(length, first, step, count int64) bool {
	switch {
	case count == 0:
		return true
	case first < 0 || first >= length:
		return false
	case step > 0:
		return count-1 <= (length-1-first)/step
	}
	return step < 0 && count-1 <= -(first/step)
}
