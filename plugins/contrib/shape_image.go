package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var imageShapes = slices.Concat(
	infer.Each(cropShape, "Crop"),
	ms(infer.Conv(0, 1), "FusedConv"),
	ms(nhwcConvShape, "NhwcConv"),
	ms(convShape(1), "NhwcFusedConv"),
	ms(convShape(3), "QLinearConv"),
	ms(poolShape, "MaxpoolWithMask", "NhwcMaxPool", "QLinearAveragePool"),
	ms(globalPoolShape, "QLinearGlobalAveragePool"),
	ms(gridSampleShape, "GridSample"),
)

// setImage sets the output to what layer makes of an input with these dims. The layer sees the channels
// first, wherever the node has them.
func setImage(n *shape.Node, input []sym.Expr, layer func(input []sym.Expr) []sym.Expr) {
	if !n.Bool("channels_last") && !slices.Contains([]string{"NhwcConv", "NhwcFusedConv", "NhwcMaxPool"}, n.Op()) {
		n.Out(0).Set(layer(input)...)
		return
	}
	n.Out(0).Set(channelsLast(layer(channelsFirst(input)))...)
}

func channelsLast(dims []sym.Expr) []sym.Expr { return slices.Concat(dims[:1], dims[2:], dims[1:2]) }

func channelsFirst(dims []sym.Expr) []sym.Expr {
	last := len(dims) - 1
	return slices.Concat(dims[:1], dims[last:], dims[1:last])
}

// convShape is for a convolution whose weights, in input w, are laid out as those of Conv.
func convShape(w int) shape.Func {
	return func(n *shape.Node) {
		input, weights := infer.ConvOperands(n, 0, w)
		setImage(n, input, func(input []sym.Expr) []sym.Expr { return infer.ConvDims(n, input, weights) })
	}
}

// nhwcConvShape reads the weights with their channels last, as ONNX Runtime's optimizer writes them. The
// operator's text has them first, so where kernel_shape makes it possible, both are accepted.
func nhwcConvShape(n *shape.Node) {
	input, weights := infer.ConvOperands(n, 0, 1)
	weights = channelsFirst(weights)
	if n.HasAttr("kernel_shape") {
		copy(weights[1:], n.FreshDims(len(weights)-1))
	}
	setImage(n, input, func(input []sym.Expr) []sym.Expr { return infer.ConvDims(n, input, weights) })
}

func poolShape(n *shape.Node) {
	input := n.In(0).OfRank(len(infer.PoolKernel(n)) + 2)
	setImage(n, input, func(input []sym.Expr) []sym.Expr { return infer.PoolDims(n, input) })
}

func globalPoolShape(n *shape.Node) {
	setImage(n, n.In(0).AtLeast(2), func(input []sym.Expr) []sym.Expr {
		return append(input[:2], sym.Ones(len(input)-2)...)
	})
}

func gridSampleShape(n *shape.Node) {
	n.Out(0).SetType(n.In(0).Type()) // the schema leaves it open
	infer.GridSample(n)
}

func cropShape(n *shape.Node) {
	x := n.In(0).OfRank(4)
	if n.HasAttr("scale") { // the height and width that are kept
		n.Out(0).Set(append(x[:2], sym.Ints(n.IntsOf("scale", 2, 0)...)...)...)
		return
	}
	border := n.IntsOf("border", 4, 0) // left, top, right, bottom
	n.Out(0).Set(x[0], x[1], x[2].AddInt(-border[1]).AddInt(-border[3]), x[3].AddInt(-border[0]).AddInt(-border[2]))
}
