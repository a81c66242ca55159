package main

import (
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
)

var quantizedShapes = []sdk.Rule{
	sdk.Shape("ConvInteger", infer.Conv(0, 1)),
	sdk.Shape("DequantizeLinear", infer.Dequantize),
	sdk.Shape("DynamicQuantizeLinear", dynamicQuantizeShape),
	sdk.Shape("MatMulInteger", infer.MatMul(0, 1)),
	sdk.Shape("QLinearConv", infer.Conv(0, 3)),
	sdk.Shape("QLinearMatMul", infer.MatMul(0, 3)),
	sdk.Shape("QuantizeLinear", infer.Quantize),
}

func dynamicQuantizeShape(n *shape.Node) {
	n.Out(0).Like(n.In(0))
	n.Out(1).Set()
	n.Out(2).Set()
}
