package lower

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/wire"
)

// Complex returns the complex tensor with these parts, which have the same dims and are both float32 or both float64.
// It costs no node. It can be a rule's result or an argument of Call, but no input of an ONNX node.
func (b *Builder) Complex(re, im Value) Value {
	return Value{&value{b: b, id: unnumbered, parts: []Value{re, im}, typ: re.Type().Complex()}}
}

// Parts returns the real and the imaginary part of a complex tensor, at the cost of no node. Those of a number are numbers.
// For a real value it returns that value and None.
func (b *Builder) Parts(z Value) (re, im Value) {
	if !z.Type().IsComplex() {
		return z, Value{}
	}
	parts := z.parts
	if parts == nil {
		parts = b.emit(&wire.Step{Kind: &wire.Step_Parts{Parts: &wire.Parts{}}}, []Value{z}, 2)
		for _, part := range parts {
			part.typ, part.like = z.Type().Real(), z.value
		}
	}
	return parts[0], parts[1]
}

func (b *Builder) complexNumber(z complex128) Value {
	v := b.Complex(b.operand(real(z)), b.operand(imag(z)))
	v.number, v.own = true, fact.Tensor(dtype.Complex128)
	return v
}

// castComplex is Cast to or from a complex type. As in PyTorch, a real type other than bool keeps only the real part.
func (b *Builder) castComplex(x Value, t dtype.Type) Value {
	re, im := b.Parts(x)
	switch {
	case t == dtype.Bool:
		return b.Or(b.Const(t, re), b.Const(t, im))
	case !t.IsComplex():
		return b.Const(t, re)
	case im.IsNone():
		im = b.Full(t.Real(), 0, x.dims()...)
	}
	return b.Complex(b.Const(t.Real(), re), b.Const(t.Real(), im))
}
