package shape

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Value is a recipe for a tensor: kernels that the host applies to the inputs of a node once they are all constant.
// The elements stay with the host, so an input may be a weight of any size.
//
// Build a Value only inside the function given to [Output.SetValue] or [Output.SetMoved]. A step that its operands do not
// fit ends that function, and the node is then not folded. Nor is it where an index is out of range or a function
// is undefined.
type Value struct {
	kernel   *wire.Kernel
	operands []*Value
	// fact is set for an input.
	fact *fact.Fact
}

func newValue(kind wire.KernelKind, t dtype.Type, dims []int64, k *wire.Kernel, operands ...*Value) *Value {
	k.Kind, k.Type, k.Dims = kind, int32(t), slices.Clone(dims)
	kernels := make([]*wire.Kernel, len(operands))
	for i, o := range operands {
		kernels[i] = o.kernel
	}
	if !k.Fits(kernels) {
		outcome.Stop()
	}
	return &Value{kernel: k, operands: slices.Clone(operands)}
}

// Value is the input itself.
func (in Input) Value() *Value {
	v := newValue(wire.KernelKind_KERNEL_KIND_INPUT, in.Type(), in.node.Numbers(in.Dims()...), &wire.Kernel{Ints: []int64{int64(in.index)}})
	v.fact = in.Fact()
	return v
}

// TensorValue is the tensor in an attribute, of any size.
func (n *Node) TensorValue(name string) *Value {
	t := n.Tensor(name)
	v := newValue(wire.KernelKind_KERNEL_KIND_ATTRIBUTE, t.Type(), t.GetDims(), &wire.Kernel{Name: name})
	v.fact = fact.OfTensor(t)
	return v
}

// Literal is a tensor that the rule has computed.
func Literal(t *onnx.TensorProto) *Value {
	data, _ := t.Raw()
	v := newValue(wire.KernelKind_KERNEL_KIND_LITERAL, t.Type(), t.GetDims(), &wire.Kernel{Data: data})
	v.fact = fact.OfTensor(t)
	return v
}

// Scalar is a number of a type.
func Scalar(t dtype.Type, value float64) *Value {
	if !t.HasCodec() {
		outcome.Stop()
	}
	return Literal(onnx.FloatTensor(t, nil, []float64{value}))
}

// Numbers returns sizes as numbers, for use in a Value. If one is symbolic, there is no Value.
func (n *Node) Numbers(sizes ...sym.Expr) []int64 {
	numbers, ok := sym.Consts(sizes)
	if !ok {
		n.askForData() // it may follow from elements that the facts lack
	}
	return numbers
}

// Type is the element type.
func (v *Value) Type() dtype.Type { return v.kernel.ElementType() }

// Dims returns the sizes, which are the caller's to change.
func (v *Value) Dims() []int64 { return slices.Clone(v.kernel.GetDims()) }

// Count is the number of elements.
func (v *Value) Count() int64 { return v.kernel.Count() }

// Reshape gives the elements, in row-major order, other dims.
func (v *Value) Reshape(dims ...int64) *Value {
	return newValue(wire.KernelKind_KERNEL_KIND_RESHAPE, v.Type(), dims, &wire.Kernel{}, v)
}

// Broadcast repeats v to fill dims, as in NumPy.
func (v *Value) Broadcast(dims ...int64) *Value {
	return newValue(wire.KernelKind_KERNEL_KIND_BROADCAST, v.Type(), dims, &wire.Kernel{}, v)
}

// Transpose makes v's axis perm[i] axis i.
func (v *Value) Transpose(perm ...int) *Value {
	dims, ints := make([]int64, len(perm)), make([]int64, len(perm))
	for i, axis := range perm {
		dims[i], ints[i] = v.dimsWith(axis)[axis], int64(axis)
	}
	return newValue(wire.KernelKind_KERNEL_KIND_TRANSPOSE, v.Type(), dims, &wire.Kernel{Ints: ints}, v)
}

// dimsWith is Dims for a value that must have this axis.
func (v *Value) dimsWith(axis int) []int64 {
	if axis < 0 || axis >= len(v.kernel.GetDims()) {
		outcome.Stop()
	}
	return v.Dims()
}

// Slice takes count indices of an axis, a step apart from the first on. The step may be negative.
func (v *Value) Slice(axis int, first, count, step int64) *Value {
	dims := v.dimsWith(axis)
	dims[axis] = count
	return newValue(wire.KernelKind_KERNEL_KIND_SLICE, v.Type(), dims, &wire.Kernel{Ints: []int64{int64(axis), first, step}}, v)
}

// Gather takes the given indices of an axis, which their dims replace. A negative one counts from the back.
func (v *Value) Gather(axis int, indices *Value) *Value {
	dims := slices.Replace(v.dimsWith(axis), axis, axis+1, indices.kernel.GetDims()...)
	return newValue(wire.KernelKind_KERNEL_KIND_GATHER, v.Type(), dims, &wire.Kernel{Ints: []int64{int64(axis)}}, v, indices)
}

// Concat joins tensors along an axis.
func Concat(axis int, parts ...*Value) *Value {
	if len(parts) == 0 {
		outcome.Stop()
	}
	dims := parts[0].dimsWith(axis)
	for _, part := range parts[1:] {
		dims[axis] += part.dimsWith(axis)[axis]
	}
	return newValue(wire.KernelKind_KERNEL_KIND_CONCAT, parts[0].Type(), dims, &wire.Kernel{Ints: []int64{int64(axis)}}, parts...)
}

// Map applies f to the elements of operands that broadcast together, and stores the results as type t.
// If any operand holds floats, f works in double precision and its result is rounded once. Integers wrap around.
func Map(f element.Func, t dtype.Type, operands ...*Value) *Value {
	var dims []int64
	for _, o := range operands {
		own := o.kernel.GetDims()
		dims = append(slices.Repeat([]int64{1}, max(len(own)-len(dims), 0)), dims...)
		for i, size := range own {
			if size != 1 {
				dims[len(dims)-len(own)+i] = size
			}
		}
	}
	return newValue(wire.KernelKind_KERNEL_KIND_MAP, t, dims, &wire.Kernel{Name: string(f)}, operands...)
}

// Map is the function Map with v as the first operand and v's type as that of the result.
func (v *Value) Map(f element.Func, others ...*Value) *Value {
	return Map(f, v.Type(), append([]*Value{v}, others...)...)
}

// Cast converts the elements. A float is truncated to an integer, which must be in the type's range.
func (v *Value) Cast(t dtype.Type) *Value {
	if t == v.Type() {
		return v
	}
	return Map(element.Same, t, v)
}

// Reduce combines the elements along some axes by a function of two, as Map does. Those axes keep a size of 1.
// v must not be empty.
func (v *Value) Reduce(f element.Func, t dtype.Type, axes ...int) *Value {
	dims := v.Dims()
	for _, axis := range axes {
		v.dimsWith(axis)
		dims[axis] = 1
	}
	return newValue(wire.KernelKind_KERNEL_KIND_REDUCE, t, dims, &wire.Kernel{Name: string(f)}, v)
}
