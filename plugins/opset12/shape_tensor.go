package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var tensorShapes = []sdk.Rule{
	fold.LikeInput("Celu", fold.Precisely(celuValue)),
	fold.LikeInput("HardSwish", fold.Precisely(func(_ *shape.Node, x *shape.Value) *shape.Value {
		return x.Map(element.Mul, fold.HardSigmoid(x, 1.0/6, 0.5))
	})),
	fold.LikeInput("Trilu", triluValue),
	sdk.Shape("Bernoulli", infer.LikeInputAs("dtype")),
	sdk.Shape("CastLike", func(n *shape.Node) { fold.Cast(n, n.In(1).Type()) }),
	sdk.Shape("GreaterOrEqual", fold.Comparison(element.GreaterEq, negated(fold.Less)).Shape),
	sdk.Shape("LessOrEqual", fold.Comparison(element.LessEq, negated(fold.Greater)).Shape),
	sdk.Shape("GridSample", infer.GridSample),
	sdk.Shape("LayerNormalization", fold.With(infer.LayerNorm, fold.Precisely(layerNormValue))).Passes(),
	sdk.Shape("NegativeLogLikelihoodLoss", infer.Loss),
	sdk.Shape("SoftmaxCrossEntropyLoss", infer.Loss),
}

func negated(test func(a, b sym.Expr) sym.Expr) func(a, b sym.Expr) sym.Expr {
	return func(a, b sym.Expr) sym.Expr { return fold.Not(test(a, b)) }
}

func celuValue(n *shape.Node, x *shape.Value) *shape.Value {
	alpha, zero := fold.Number(n.Float("alpha")), fold.Number(0)
	return x.Map(element.Div, alpha).Map(element.Expm1).Map(element.Mul, alpha).Map(element.Min, zero).Map(element.Add, x.Map(element.Max, zero))
}

func triluValue(n *shape.Node) *shape.Value {
	x, k, keeps := n.In(0).Value(), shape.Scalar(dtype.Int64, 0), element.LessEq
	if n.Has(1) {
		k = n.In(1).Value().Reshape()
	}
	if n.Bool("upper") {
		keeps = element.GreaterEq
	}
	return fold.Choose(fold.Test(keeps, fold.Diagonals(n), k), x, shape.Scalar(x.Type(), 0))
}

func layerNormValue(n *shape.Node, x *shape.Value) *shape.Value {
	rank := n.In(0).Rank()
	mean := func(v *shape.Value) *shape.Value {
		sum := v.Reduce(element.Add, v.Type(), lower.Axes(n.Axis("axis", rank), rank)...)
		return sum.Map(element.Div, fold.Number(float64(v.Count()/sum.Count())))
	}
	x = x.Map(element.Sub, mean(x))
	deviation := mean(x.Map(element.Mul, x)).Map(element.Add, fold.Number(n.Float("epsilon"))).Map(element.Sqrt)
	if x = x.Map(element.Div, deviation).Map(element.Mul, n.In(1).Value()); n.Has(2) {
		x = x.Map(element.Add, n.In(2).Value())
	}
	return x
}
