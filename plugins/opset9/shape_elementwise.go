package main

import (
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = append(infer.Each(shape.LikeInput,
	"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh",
	"Elu", "Erf", "Exp", "HardSigmoid", "IsNaN", "LeakyRelu", "Log", "Selu", "Shrink", "Sigmoid", "Softplus", "Softsign"),

	sdk.Shape("Abs", fold.Unary{Int: fold.Abs, Real: fold.AbsReal}.Shape),
	sdk.Shape("Ceil", fold.Unary{Real: fold.Rounding(math.Ceil, sym.Expr.CeilDiv)}.Shape),
	sdk.Shape("Floor", fold.Unary{Real: fold.Rounding(math.Floor, sym.Expr.FloorDiv)}.Shape),
	sdk.Shape("Neg", fold.Unary{Int: sym.Expr.Neg, Real: fold.NegReal}.Shape),
	sdk.Shape("Not", fold.Unary{Int: fold.Not}.Shape),
	sdk.Shape("Reciprocal", fold.Unary{Real: fold.OnReal(func(v float64) float64 { return 1 / v })}.Shape),
	sdk.Shape("Relu", fold.Unary{Int: atLeastZero, Real: func(r fact.Real) fact.Real { return fold.Greatest().Real(r, fact.Real{}) }}.Shape),
	sdk.Shape("Sign", fold.Unary{Int: func(e sym.Expr) sym.Expr { return sym.Min(sym.Max(e, sym.Int(-1)), sym.Int(1)) }}.Shape),
	sdk.Shape("Sqrt", fold.Unary{Real: fold.OnReal(math.Sqrt)}.Shape),

	sdk.Shape("Add", fold.Sum().Shape),
	sdk.Shape("Sub", fold.Binary{Int: sym.Expr.Sub, Real: fold.SubReals}.Shape),
	sdk.Shape("Mul", fold.Product().Shape),
	sdk.Shape("Div", fold.Binary{Int: fold.Quotient, Real: fold.DivReals}.Shape),
	sdk.Shape("Pow", fold.Binary{Int: fold.Power, Real: fold.PowReals}.Shape),
	sdk.Shape("Sum", fold.Sum().Shape),
	sdk.Shape("Mean", fold.Binary{}.Shape),
	sdk.Shape("Min", fold.Least().Shape),
	sdk.Shape("Max", fold.Greatest().Shape),
	sdk.Shape("PRelu", preluShape),

	sdk.Shape("And", fold.Least().Shape),
	sdk.Shape("Or", fold.Greatest().Shape),
	sdk.Shape("Xor", fold.Binary{Int: func(a, b sym.Expr) sym.Expr { return fold.Not(fold.Equal(a, b)) }}.Shape),
	sdk.Shape("Equal", fold.Comparison(fold.Equal, func(a, b float64) bool { return a == b }).Shape),
	sdk.Shape("Less", fold.Comparison(fold.Less, func(a, b float64) bool { return a < b }).Shape),
	sdk.Shape("Greater", fold.Comparison(fold.Greater, func(a, b float64) bool { return a > b }).Shape),
	sdk.Shape("Where", fold.Where),

	sdk.Shape("Cast", castShape),
	sdk.Shape("Clip", clipShape),
	sdk.Shape("Dropout", infer.TwoLikeInput),
	sdk.Shape("Identity", infer.Identity),
)

func atLeastZero(e sym.Expr) sym.Expr { return sym.Max(e, sym.Int(0)) }

func castShape(n *shape.Node) {
	if n.Opset() >= 6 {
		fold.Cast(n, n.Type("to"))
	} else if to, ok := onnx.TensorProto_DataType_value[strings.ToUpper(n.Text("to"))]; ok {
		fold.Cast(n, dtype.Type(to))
	} else {
		n.Invalid("attribute \"to\" is %q, which is no element type", n.Text("to"))
	}
}

func preluShape(n *shape.Node) {
	if n.Opset() < 7 { // there is a slope for each channel
		shape.LikeInput(n)
	} else {
		infer.Broadcast(0, 1)(n)
	}
}

func clipShape(n *shape.Node) {
	in := n.In(0).Fact()
	ints, reals := slices.Clone(in.Ints), slices.Clone(in.Reals)
	for i, op := range [...]fold.Binary{fold.Greatest(), fold.Least()} {
		var limit *fact.Fact
		if name := [...]string{"min", "max"}[i]; n.HasAttr(name) {
			limit = &fact.Fact{Reals: []fact.Real{{Value: n.Float(name)}}}
		} else if n.Has(i + 1) {
			limit = n.In(i + 1).Fact()
		} else {
			continue
		}
		for k := range ints {
			ints[k] = op.Int(ints[k], onlyInt(limit))
		}
		if len(limit.Reals) != 1 {
			reals = nil
		}
		for k := range reals {
			reals[k] = op.Real(reals[k], limit.Reals[0])
		}
	}
	out := n.Out(0).Like(n.In(0))
	out.SetInts(ints...)
	// Constants are left alone, since a limit that is not given still clips an infinity.
	if slices.ContainsFunc(in.Reals, func(r fact.Real) bool { return r.Den != 0 }) {
		out.SetReals(reals...)
	}
}

func onlyInt(f *fact.Fact) sym.Expr {
	if len(f.Ints) != 1 {
		return sym.Unknown()
	}
	return f.Ints[0]
}
