package lower

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
)

// Cast returns x with element type t. A number becomes a scalar tensor, unless it has that type.
func (b *Builder) Cast(x Value, t dtype.Type) Value {
	from := x.Type()
	if from == t {
		return x
	}
	if from.IsComplex() || t.IsComplex() {
		return b.castComplex(x, t)
	}
	tensor, constant := constTensor(x)
	if !constant && from.IsFloat() && !b.castable(from) {
		// One small buffer of a newer type need not raise the opset of the whole model.
		tensor, constant = knownFloats(x.Fact())
	}
	if constant && b.castable(t) {
		if cast, ok := castConstant(tensor, t); ok {
			return b.Tensor(cast)
		}
	}
	for _, end := range []dtype.Type{from, t} {
		if !b.castable(end) {
			b.declineType(end)
		}
	}
	cast := b.Emit(Node{Op: "Cast", Inputs: []Value{x}, Outputs: 1, Attrs: Attrs{"to": t}})[0]
	cast.typ, cast.like = t, x.value
	return cast
}

func (b *Builder) castable(t dtype.Type) bool { return castableAt(b.Opset(), t) }

func castableAt(opset int, t dtype.Type) bool {
	return schema.ONNX("", "Cast", opset).Input(0).Tensors.Has(t)
}

// declineType declines a type that the target opset cannot cast, and so cannot compute in.
func (b *Builder) declineType(t dtype.Type) {
	for opset := b.Opset() + 1; opset <= onnx.LatestOpset; opset++ {
		if castableAt(opset, t) {
			b.Decline("the type %s first appears in opset %d", t, opset)
		}
	}
	b.Decline("no opset can cast the type %s", t)
}

// Supports reports whether an ONNX operator takes type t as its first input at the target opset,
// by its schema and by ONNX Runtime's CPU kernels, without a cast.
func (b *Builder) Supports(op string, t dtype.Type) bool {
	domain, name := splitOp(op)
	s := b.schema(domain, name)
	return s != nil && s.Input(0) != nil && s.Input(0).Tensors.Has(t) && runs(s, b.version(domain), s.Input(0).TypeVar, t)
}

// gives is Supports for the first output of a standard operator.
func (b *Builder) gives(op string, t dtype.Type) bool {
	s := schema.ONNX("", op, b.Opset())
	return s != nil && s.Output(0).Tensors.Has(t) && runs(s, b.Opset(), s.Output(0).TypeVar, t)
}

// runs reports whether ONNX Runtime runs the operator with t for a type variable.
func runs(s *schema.Op, version int, typeVar string, t dtype.Type) bool {
	kernels, constrained := schema.KernelTypes(s.Domain, s.Name, version, typeVar)
	// ONNX Runtime runs float16 through its float32 kernels by itself.
	return !constrained || kernels.Has(t) || t == dtype.Float16 && kernels.Has(dtype.Float32)
}

// widerTypes lists the types that hold every value of t, the nearest first.
func widerTypes(t dtype.Type) []dtype.Type {
	switch {
	case t == dtype.Bool || t.IsInt() && t.Bits() <= 16:
		return []dtype.Type{dtype.Int32, dtype.Int64, dtype.Float32, dtype.Float64}
	case t.IsInt() && t.Bits() == 32:
		return []dtype.Type{dtype.Int64, dtype.Float64}
	case t.IsFloat() && t.Bits() < 32:
		return []dtype.Type{dtype.Float32, dtype.Float64}
	case t == dtype.Float32:
		return []dtype.Type{dtype.Float64}
	default:
		return nil
	}
}
