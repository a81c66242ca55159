package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = append(infer.Each(shape.LikeInput,
	"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh",
	"Elu", "Erf", "Exp", "HardSigmoid", "IsNaN", "LeakyRelu", "Log", "Selu", "Shrink", "Sigmoid", "Softplus", "Softsign"),

	sdk.Shape("Abs", fold.Unary{Int: fold.Abs, Real: fold.OnReal(math.Abs)}.Shape),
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
	sdk.Shape("PRelu", infer.Broadcast(0, 1)),

	sdk.Shape("And", fold.Least().Shape),
	sdk.Shape("Or", fold.Greatest().Shape),
	sdk.Shape("Xor", fold.Binary{Int: func(a, b sym.Expr) sym.Expr { return fold.Not(fold.Equal(a, b)) }}.Shape),
	sdk.Shape("Equal", equalShape),
	sdk.Shape("Less", fold.Comparison(fold.Less, func(a, b float64) bool { return a < b }).Shape),
	sdk.Shape("Greater", fold.Comparison(fold.Greater, func(a, b float64) bool { return a > b }).Shape),
	sdk.Shape("Where", fold.Where),

	sdk.Shape("Cast", func(n *shape.Node) { fold.Cast(n, n.Type("to")) }),
	sdk.Shape("Clip", clipShape),
	sdk.Shape("Dropout", dropoutShape),
	sdk.Shape("Identity", func(n *shape.Node) { n.Out(0).SetFact(n.In(0).Fact()) }),
)

func atLeastZero(e sym.Expr) sym.Expr { return sym.Max(e, sym.Int(0)) }

func equalShape(n *shape.Node) {
	equal := fold.Equal
	// Exporters look for the -1 of expand() by comparing a whole shape with a vector of -1. A dim such as h-2
	// is not -1 in any run, although the range of h cannot show it.
	values, _ := n.In(1).Consts()
	if len(n.In(1).Fact().Dims) == 1 && len(values) > 0 && slices.Min(values) == -1 && slices.Max(values) == -1 {
		equal = func(a, b sym.Expr) sym.Expr {
			if growsWithSizes(a) {
				return sym.Int(0)
			}
			return fold.Equal(a, b)
		}
	}
	fold.Comparison(equal, func(a, b float64) bool { return a == b }).Shape(n)
}

// growsWithSizes reports whether e looks like a dim that windows have shortened: it has a floor, no ceiling and no min.
func growsWithSizes(e sym.Expr) bool {
	_, terms := e.Terms()
	lo, hi := e.Bounds()
	return lo != sym.NegInf && hi == sym.PosInf && !slices.ContainsFunc(terms, func(t sym.Term) bool {
		return slices.ContainsFunc(t.Factors, func(a sym.Atom) bool { return a.Kind == sym.KindMin })
	})
}

func clipShape(n *shape.Node) {
	out, ints := n.Out(0).Like(n.In(0)), slices.Clone(n.In(0).Fact().Ints)
	for i := range ints {
		if n.Has(1) {
			ints[i] = sym.Max(ints[i], onlyInt(n.In(1).Fact()))
		}
		if n.Has(2) {
			ints[i] = sym.Min(ints[i], onlyInt(n.In(2).Fact()))
		}
	}
	out.SetInts(ints...)
}

func onlyInt(f *fact.Fact) sym.Expr {
	if len(f.Ints) != 1 {
		return sym.Unknown()
	}
	return f.Ints[0]
}

func dropoutShape(n *shape.Node) {
	n.Out(0).Like(n.In(0))
	n.Out(1).Like(n.In(0))
}
