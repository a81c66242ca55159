package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = append(infer.Each(shape.LikeInput, "IsInf", "ThresholdedRelu"),
	sdk.Shape("BitShift", infer.Broadcast(0, 1)),
	sdk.Shape("Mod", modShape),
	sdk.Shape("Round", fold.Unary{Real: fold.OnReal(math.RoundToEven)}.Shape),
)

func modShape(n *shape.Node) {
	remainder := sym.Expr.Mod
	if n.Bool("fmod") {
		remainder = fold.Remainder
	}
	fold.Binary{Int: remainder}.Shape(n)
}
