package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = []sdk.Rule{
	sdk.Shape("BitShift", bitShiftShape),
	fold.LikeInput("IsInf", isInfValue),
	sdk.Shape("Mod", modShape),
	sdk.Shape("Round", fold.Unary{Func: element.Round}.Shape),
	fold.LikeInput("ThresholdedRelu", func(n *shape.Node) *shape.Value {
		x := n.In(0).Value()
		return fold.Choose(fold.Test(element.Greater, x, fold.Number(n.Float("alpha"))), x, fold.Number(0))
	}),
}

func bitShiftShape(n *shape.Node) {
	fold.Binary{Func: map[string]element.Func{"LEFT": element.ShiftLeft, "RIGHT": element.ShiftRight}[n.TextOr("direction", "")]}.Shape(n)
}

func isInfValue(n *shape.Node) *shape.Value {
	x := n.In(0).Value()
	found := func(flag string, sign int) *shape.Value {
		if !n.Bool(flag) {
			return shape.Scalar(dtype.Bool, 0).Broadcast(x.Dims()...)
		}
		return fold.Test(element.Equal, x, fold.Number(math.Inf(sign)))
	}
	return found("detect_negative", -1).Map(element.Max, found("detect_positive", 1))
}

func modShape(n *shape.Node) {
	op := fold.Binary{Func: element.Mod, Int: sym.Expr.Mod}
	if n.Bool("fmod") {
		op = fold.Binary{Func: element.Rem, Int: fold.Remainder}
	}
	op.Shape(n)
}
