package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = append(infer.Each(shape.LikeInput, "Expm1", "Gelu", "Log1p", "Mish", "RegexFullMatch", "Swish"),
	sdk.Shape("BitCast", infer.LikeInputAs("to")),
	sdk.Shape("BitwiseAnd", fold.Binary{Int: fold.OnConsts(func(a, b int64) int64 { return a & b })}.Shape),
	sdk.Shape("BitwiseOr", fold.Binary{Int: fold.OnConsts(func(a, b int64) int64 { return a | b })}.Shape),
	sdk.Shape("BitwiseXor", fold.Binary{Int: fold.OnConsts(func(a, b int64) int64 { return a ^ b })}.Shape),
	sdk.Shape("BitwiseNot", fold.Unary{Int: sym.Int(-1).Sub}.Shape),
	sdk.Shape("GeGLU", infer.Broadcast(0, 1)),
	sdk.Shape("SwiGLU", infer.Broadcast(0, 1)),
	sdk.Shape("StringConcat", infer.Broadcast(0, 1)),
	sdk.Shape("StringSplit", stringSplitShape),
)

func stringSplitShape(n *shape.Node) {
	n.Out(1).Like(n.In(0))
	n.Out(0).Set(append(n.In(0).Dims(), n.Fresh())...)
}
