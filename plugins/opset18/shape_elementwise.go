package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = []sdk.Rule{
	sdk.Shape("RegexFullMatch", shape.LikeInput),
	fold.Elementary("Expm1", element.Expm1),
	fold.Elementary("Log1p", element.Log1p),
	fold.LikeInput("Gelu", fold.Precisely(geluValue)),
	fold.LikeInput("Mish", fold.Precisely(func(_ *shape.Node, x *shape.Value) *shape.Value {
		return x.Map(element.Softplus).Map(element.Tanh).Map(element.Mul, x)
	})),
	fold.LikeInput("Swish", fold.Precisely(func(n *shape.Node, x *shape.Value) *shape.Value {
		return x.Map(element.Mul, fold.Number(n.Float("alpha"))).Map(element.Sigmoid).Map(element.Mul, x)
	})),
	sdk.Shape("BitCast", infer.LikeInputAs("to")),
	sdk.Shape("BitwiseAnd", fold.Binary{Func: element.BitAnd}.Shape),
	sdk.Shape("BitwiseOr", fold.Binary{Func: element.BitOr}.Shape),
	sdk.Shape("BitwiseXor", fold.Binary{Func: element.BitXor}.Shape),
	sdk.Shape("BitwiseNot", fold.Unary{Func: element.BitNot, Int: sym.Int(-1).Sub}.Shape),
	sdk.Shape("GeGLU", infer.Broadcast(0, 1)),
	sdk.Shape("SwiGLU", infer.Broadcast(0, 1)),
	sdk.Shape("StringConcat", infer.Broadcast(0, 1)),
	sdk.Shape("StringSplit", stringSplitShape),
}

func stringSplitShape(n *shape.Node) {
	n.Out(1).Like(n.In(0))
	n.Out(0).Set(append(n.In(0).Dims(), n.Fresh())...)
}

func geluValue(n *shape.Node, x *shape.Value) *shape.Value {
	gate := x.Map(element.Div, fold.Number(math.Sqrt2)).Map(element.Erf)
	if n.Text("approximate") == "tanh" {
		cubic := x.Map(element.Pow, fold.Number(3)).Map(element.Mul, fold.Number(0.044715)).Map(element.Add, x)
		gate = cubic.Map(element.Mul, fold.Number(math.Sqrt(2/math.Pi))).Map(element.Tanh)
	}
	return gate.Map(element.Add, fold.Number(1)).Map(element.Mul, x).Map(element.Mul, fold.Number(0.5))
}
