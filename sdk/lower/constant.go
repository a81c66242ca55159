package lower

import (
	"math"
	"slices"
	"strconv"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// maxIota is the longest sequence of indices that Iota stores as a constant.
const maxIota = 4096

// Const returns an operand as a tensor of type t. A number becomes a scalar.
func (b *Builder) Const(t dtype.Type, operand any) Value {
	v := b.Cast(b.operand(operand), t)
	if !v.number {
		return v
	}
	tensor := *v.value
	tensor.number = false
	return Value{&tensor}
}

// Ints returns a constant int64 vector.
func (b *Builder) Ints(values ...int) Value {
	return b.Tensor(onnx.IntTensor(dtype.Int64, []int64{int64(len(values))}, int64s(values)))
}

// Floats returns a constant vector of a floating-point type.
func (b *Builder) Floats(t dtype.Type, values ...float64) Value {
	return b.Tensor(onnx.FloatTensor(t, []int64{int64(len(values))}, values))
}

// Tensor returns a constant of any type and shape, as onnx.IntTensor and onnx.FloatTensor make them.
func (b *Builder) Tensor(t *onnx.TensorProto) Value {
	step := func() *wire.Step { return &wire.Step{Kind: &wire.Step_Constant{Constant: t}} }
	return Value{&value{b: b, id: unnumbered, deferred: step, own: fact.OfTensor(t)}}
}

// Size returns a symbolic integer as a number.
func (b *Builder) Size(size sym.Expr) Value {
	v := b.sizes(fact.Scalar(size))
	v.number = true
	return v
}

// Sizes returns symbolic integers as an int64 vector.
func (b *Builder) Sizes(sizes ...sym.Expr) Value { return b.sizes(fact.Vector(slices.Clone(sizes)...)) }

func (b *Builder) sizes(f *fact.Fact) Value {
	if values, ok := sym.Consts(f.Ints); ok {
		dims, _ := sym.Consts(f.Dims)
		return b.Tensor(onnx.IntTensor(dtype.Int64, dims, values))
	}
	if slices.ContainsFunc(f.Ints, sym.Expr.IsUnknown) {
		b.Decline("a size overflows, divides by zero or is too complex to express")
	}
	step := func() *wire.Step {
		return &wire.Step{Kind: &wire.Step_Sizes{Sizes: &wire.Sizes{}}, Declared: [][]byte{wire.EncodeFact(f)}}
	}
	return Value{&value{b: b, id: unnumbered, deferred: step, own: f}}
}

// SizeOf returns an integer operand, such as a tensor with one element, as a symbolic integer.
// One that depends on data gets a fresh symbol, which may be negative.
func (b *Builder) SizeOf(operand any) sym.Expr {
	switch n := operand.(type) {
	case sym.Expr:
		return n
	case int:
		return sym.Int(int64(n))
	}
	v := b.operand(operand)
	if elements, _ := v.Fact().Elements(); len(elements) == 1 {
		return elements[0]
	}
	whole := b.Const(dtype.Int64, v)
	if v.Type() != dtype.Int64 {
		// Inference may know the integer although the float is no size. It would then drop a symbol declared here.
		return b.SizeOf(whole)
	}
	size := sym.VarIn(b.freshName(), sym.NegInf, sym.PosInf)
	b.declare(b.Op("Identity", b.Reshape(whole)), fact.Scalar(size))
	return size
}

func (b *Builder) freshName() string {
	b.fresh++
	return b.question.GetFresh() + "." + strconv.Itoa(b.fresh)
}

// Full returns a tensor of type t with these dims, filled with a number or a scalar.
func (b *Builder) Full(t dtype.Type, fill any, dims ...sym.Expr) Value {
	scalar := b.Const(t, fill)
	if len(dims) == 0 {
		return scalar
	}
	one, known := constTensor(scalar)
	if !known || !b.gives("ConstantOfShape", t) {
		return b.Declare(b.Op("Expand", scalar, dims), t, dims...)
	}
	raw, _ := one.Raw()
	one = &onnx.TensorProto{DataType: one.DataType, Dims: []int64{1}, RawData: raw}
	return b.Declare(b.Op("ConstantOfShape", dims, Attrs{"value": one}), t, dims...)
}

// Iota returns the int64 vector 0, 1, ..., count-1.
func (b *Builder) Iota(count any) Value {
	size := b.SizeOf(count)
	if n, ok := size.Const(); ok && n <= maxIota {
		values := make([]int, max(n, 0))
		for i := range values {
			values[i] = i
		}
		return b.Ints(values...)
	}
	size = sym.Max(size, sym.Int(0))
	if b.Opset() >= 11 {
		return b.Declare(b.Op("Range", 0, size, 1), dtype.Int64, size)
	}
	// Range is not there yet, but the positions of the ones in a vector of ones are the same.
	positions := b.Op("NonZero", b.Full(dtype.Float32, 1, size))
	return b.Reshape(b.Declare(positions, dtype.Int64, sym.Int(1), size), size)
}

// operand returns a Go number, a symbolic integer or a Value as a Value.
func (b *Builder) operand(operand any) Value {
	var t *onnx.TensorProto
	switch x := operand.(type) {
	case nil:
		return Value{}
	case Value:
		return x
	case sym.Expr:
		return b.Size(x)
	case []sym.Expr:
		return b.Sizes(x...)
	case []int:
		return b.Ints(x...)
	case int:
		t = onnx.IntTensor(dtype.Int64, nil, []int64{int64(x)})
	case int64:
		t = onnx.IntTensor(dtype.Int64, nil, []int64{x})
	case float64:
		t = onnx.FloatTensor(dtype.Float64, nil, []float64{x})
	case bool:
		t = onnx.IntTensor(dtype.Bool, nil, []int64{oneIf(x)})
	default:
		outcome.Bug("a %T is not an operand", operand)
	}
	v := b.Tensor(t)
	v.number = true
	return v
}

// constTensor returns the tensor of a constant that the rule made.
func constTensor(v Value) (*onnx.TensorProto, bool) {
	if v.IsNone() || v.deferred == nil {
		return nil, false
	}
	t := v.deferred().GetConstant()
	return t, t != nil
}

// knownFloats returns a tensor's elements as a float64 constant, if its facts hold them all.
func knownFloats(f *fact.Fact) (*onnx.TensorProto, bool) {
	values, known := f.Floats()
	if !known {
		return nil, false
	}
	dims, _ := sym.Consts(f.Dims)
	return onnx.FloatTensor(dtype.Float64, dims, values), true
}

// castConstant converts a constant as Cast would, but gives up where that is undefined or an element is past int64.
func castConstant(from *onnx.TensorProto, to dtype.Type) (*onnx.TensorProto, bool) {
	if !from.Type().HasCodec() || !to.Computable() {
		return nil, false
	}
	var raw []byte
	if from.Type().IsFloat() {
		values, _ := from.Floats()
		for _, x := range values {
			if to.IsInt() && (math.IsNaN(x) || math.Abs(x) >= 1<<63) {
				return nil, false
			}
			raw = to.AppendFloat(raw, x)
		}
	} else {
		values, _ := from.Ints()
		for _, n := range values {
			if n < 0 && from.Type() == dtype.Uint64 {
				return nil, false
			}
			raw = to.AppendInt(raw, n)
		}
	}
	return &onnx.TensorProto{DataType: new(int32(to)), Dims: from.GetDims(), RawData: raw}, true
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

func int64s(values []int) []int64 {
	wide := make([]int64, len(values))
	for i, n := range values {
		wide[i] = int64(n)
	}
	return wide
}
