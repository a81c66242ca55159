package infer

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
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
