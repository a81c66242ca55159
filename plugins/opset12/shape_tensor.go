package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var tensorShapes = append(infer.Each(shape.LikeInput, "Celu", "HardSwish", "Trilu"),
	sdk.Shape("Bernoulli", infer.LikeInputAs("dtype")),
	sdk.Shape("CastLike", func(n *shape.Node) { fold.Cast(n, n.In(1).Type()) }),
	sdk.Shape("GreaterOrEqual", fold.Comparison(negated(fold.Less), func(a, b float64) bool { return a >= b }).Shape),
	sdk.Shape("LessOrEqual", fold.Comparison(negated(fold.Greater), func(a, b float64) bool { return a <= b }).Shape),
	sdk.Shape("GridSample", infer.GridSample),
	sdk.Shape("LayerNormalization", infer.LayerNorm).Passes(),
	sdk.Shape("NegativeLogLikelihoodLoss", infer.Loss),
	sdk.Shape("SoftmaxCrossEntropyLoss", infer.Loss),
)

func negated(test func(a, b sym.Expr) sym.Expr) func(a, b sym.Expr) sym.Expr {
	return func(a, b sym.Expr) sym.Expr { return fold.Not(test(a, b)) }
}
