package infer

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Quantize is the rule of QuantizeLinear.
func Quantize(n *shape.Node) {
	t := dtype.Uint8
	if n.Has(2) {
		t = n.In(2).Type()
	}
	n.Out(0).Like(n.In(0)).SetType(n.TypeOr("output_dtype", t))
}

// Dequantize is the rule of DequantizeLinear.
func Dequantize(n *shape.Node) {
	n.Out(0).Like(n.In(0)).SetType(n.TypeOr("output_dtype", n.In(1).Type()))
}

// LikeInputAs returns the rule of an operator whose output has the dims of its first input, and the
// element type in an attribute, or else the input's.
func LikeInputAs(attribute string) shape.Func {
	return func(n *shape.Node) { n.Out(0).Like(n.In(0)).SetType(n.TypeOr(attribute, n.In(0).Type())) }
}

// TwoLikeInput is the rule of an operator whose first two outputs have the dims of its first input, as Dropout's do.
func TwoLikeInput(n *shape.Node) {
	n.Out(0).Like(n.In(0))
	n.Out(1).Like(n.In(0))
}

// Identity is the rule of an operator that passes on its input, of any kind, with its elements.
func Identity(n *shape.Node) { n.Out(0).SetFact(n.In(0).Fact()) }

// Broadcast returns the rule of an operator whose output is the broadcast of these inputs.
func Broadcast(inputs ...int) shape.Func {
	return func(n *shape.Node) {
		var dims []sym.Expr
		for _, i := range inputs {
			dims = n.Broadcast(dims, n.In(i).Dims())
		}
		n.Out(0).Set(dims...)
	}
}
