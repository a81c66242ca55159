package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// activationShapes are the rules of the activations that take several steps to compute.
var activationShapes = []sdk.Rule{
	fold.LikeInput("Elu", fold.Precisely(eluValue)),
	fold.LikeInput("HardSigmoid", fold.Precisely(func(n *shape.Node, x *shape.Value) *shape.Value {
		return fold.HardSigmoid(x, n.Float("alpha"), n.Float("beta"))
	})),
	fold.LikeInput("LeakyRelu", func(n *shape.Node) *shape.Value { return leakyValue(n.In(0).Value(), fold.Number(n.Float("alpha"))) }),
	fold.LikeInput("Selu", fold.Precisely(func(n *shape.Node, x *shape.Value) *shape.Value {
		return eluValue(n, x).Map(element.Mul, fold.Number(n.Float("gamma")))
	})),
	fold.LikeInput("Shrink", shrinkValue),
	fold.LikeInput("Softsign", fold.Precisely(func(_ *shape.Node, x *shape.Value) *shape.Value {
		return x.Map(element.Div, x.Map(element.Abs).Map(element.Add, fold.Number(1)))
	})),
	sdk.Shape("PRelu", preluShape),
	sdk.Shape("Hardmax", fold.With(softmaxShape, hardmaxValue)),
	sdk.Shape("LogSoftmax", fold.With(softmaxShape, fold.Precisely(func(n *shape.Node, x *shape.Value) *shape.Value {
		shifted, total := softmaxParts(n, x)
		return shifted.Map(element.Sub, total.Map(element.Log))
	}))),
	sdk.Shape("Softmax", fold.With(softmaxShape, fold.Precisely(func(n *shape.Node, x *shape.Value) *shape.Value {
		shifted, total := softmaxParts(n, x)
		return shifted.Map(element.Exp).Map(element.Div, total)
	}))),
}

func isNegative(x *shape.Value) *shape.Value { return fold.Test(element.Less, x, fold.Number(0)) }

func leakyValue(x, slope *shape.Value) *shape.Value {
	return fold.Choose(isNegative(x), x.Map(element.Mul, slope), x)
}

func eluValue(n *shape.Node, x *shape.Value) *shape.Value {
	return fold.Choose(isNegative(x), x.Map(element.Expm1).Map(element.Mul, fold.Number(n.Float("alpha"))), x)
}

func shrinkValue(n *shape.Node) *shape.Value {
	x, bias, limit := n.In(0).Value(), fold.Number(n.Float("bias")), n.Float("lambd")
	if !x.Type().IsFloat() {
		n.Stop()
	}
	above := fold.Choose(fold.Test(element.Greater, x, fold.Number(limit)), x.Map(element.Sub, bias), fold.Number(0))
	return fold.Choose(fold.Test(element.Less, x, fold.Number(-limit)), x.Map(element.Add, bias), above)
}

func preluShape(n *shape.Node) {
	if n.Opset() < 7 { // there is a slope for each channel
		shape.LikeInput(n)
		return
	}
	infer.Broadcast(0, 1)(n)
	n.Out(0).SetValue(func() *shape.Value { return leakyValue(n.In(0).Value(), n.In(1).Value()) })
}

func softmaxShape(n *shape.Node) {
	n.Out(0).Like(n.In(0))
	if n.HasAttr("axis") && n.Opset() >= 11 {
		n.Axis("axis", n.In(0).Rank())
	}
}

// softmaxAxis returns the axis that is normalised. Below opset 13 that is all from "axis" on, which it joins.
func softmaxAxis(n *shape.Node, x *shape.Value) (*shape.Value, int) {
	dims := n.In(0).Dims()
	axis := n.Axis("axis", len(dims))
	if n.Opset() < 13 {
		x = x.Reshape(n.Numbers(append(dims[:axis:axis], sym.Product(dims[axis:]...))...)...)
	}
	return x, axis
}

// softmaxParts returns x less its greatest elements, and the sums of the exponentials of that.
func softmaxParts(n *shape.Node, x *shape.Value) (shifted, total *shape.Value) {
	x, axis := softmaxAxis(n, x)
	shifted = x.Map(element.Sub, x.Reduce(element.Max, x.Type(), axis))
	// Kernels differ on a row that has no finite greatest element.
	return shifted, shifted.Map(element.Exp).Reduce(element.Add, x.Type(), axis).Map(element.Number)
}

func hardmaxValue(n *shape.Node) *shape.Value {
	x, axis := softmaxAxis(n, n.In(0).Value())
	return shape.Map(element.Equal, x.Type(), fold.Iota(n, x.Dims(), axis), argExtremum(n, x, element.Max, axis, false))
}
