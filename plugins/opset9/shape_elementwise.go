package main

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = []sdk.Rule{
	fold.Elementary("Acos", element.Acos),
	fold.Elementary("Acosh", element.Acosh),
	fold.Elementary("Asin", element.Asin),
	fold.Elementary("Asinh", element.Asinh),
	fold.Elementary("Atan", element.Atan),
	fold.Elementary("Atanh", element.Atanh),
	fold.Elementary("Cos", element.Cos),
	fold.Elementary("Cosh", element.Cosh),
	fold.Elementary("Erf", element.Erf),
	fold.Elementary("Exp", element.Exp),
	fold.Elementary("IsNaN", element.IsNaN),
	fold.Elementary("Log", element.Log),
	fold.Elementary("Sigmoid", element.Sigmoid),
	fold.Elementary("Sin", element.Sin),
	fold.Elementary("Sinh", element.Sinh),
	fold.Elementary("Softplus", element.Softplus),
	fold.Elementary("Tan", element.Tan),
	fold.Elementary("Tanh", element.Tanh),

	sdk.Shape("Abs", fold.Unary{Func: element.Abs, Int: fold.Abs, Real: fold.AbsReal}.Shape),
	sdk.Shape("Ceil", fold.Rounding(element.Ceil, sym.Expr.CeilDiv).Shape),
	sdk.Shape("Floor", fold.Rounding(element.Floor, sym.Expr.FloorDiv).Shape),
	sdk.Shape("Neg", fold.Unary{Func: element.Neg, Int: sym.Expr.Neg, Real: fold.NegReal}.Shape),
	sdk.Shape("Not", fold.Unary{Func: element.Not, Int: fold.Not}.Shape),
	sdk.Shape("Reciprocal", fold.Unary{Func: element.Reciprocal}.Shape),
	sdk.Shape("Relu", reluShape),
	sdk.Shape("Sign", fold.Unary{Func: element.Sign, Int: func(e sym.Expr) sym.Expr { return sym.Min(sym.Max(e, sym.Int(-1)), sym.Int(1)) }}.Shape),
	sdk.Shape("Sqrt", fold.Unary{Func: element.Sqrt}.Shape),

	sdk.Shape("Add", fold.Sum().Shape),
	sdk.Shape("Sub", fold.Binary{Func: element.Sub, Int: sym.Expr.Sub, Real: fold.SubReals}.Shape),
	sdk.Shape("Mul", fold.Product().Shape),
	sdk.Shape("Div", fold.Binary{Func: element.Div, Int: fold.Quotient, Real: fold.DivReals}.Shape),
	sdk.Shape("Pow", fold.Binary{Func: element.Pow, Int: sym.Expr.Pow, Real: fold.PowReals, Inexact: true}.Shape),
	sdk.Shape("Sum", fold.Sum().Shape),
	sdk.Shape("Mean", fold.With(fold.Binary{}.Shape, meanValue)),
	sdk.Shape("Min", fold.Least().Shape),
	sdk.Shape("Max", fold.Greatest().Shape),

	sdk.Shape("And", fold.Least().Shape),
	sdk.Shape("Or", fold.Greatest().Shape),
	sdk.Shape("Xor", fold.Binary{Func: element.BitXor, Int: func(a, b sym.Expr) sym.Expr { return fold.Not(fold.Equal(a, b)) }}.Shape),
	sdk.Shape("Equal", fold.Comparison(element.Equal, fold.Equal).Shape),
	sdk.Shape("Less", fold.Comparison(element.Less, fold.Less).Shape),
	sdk.Shape("Greater", fold.Comparison(element.Greater, fold.Greater).Shape),
	sdk.Shape("Where", fold.Where),

	sdk.Shape("Cast", castShape),
	sdk.Shape("Clip", clipShape),
	sdk.Shape("Dropout", infer.TwoLikeInput),
	sdk.Shape("Identity", infer.Identity),
}

func reluShape(n *shape.Node) {
	in, out, greatest := n.In(0).Fact(), n.Out(0).Like(n.In(0)), fold.Greatest()
	out.SetValue(func() *shape.Value { return n.In(0).Value().Map(element.Max, shape.Scalar(in.Type, 0)) })
	ints, reals := slices.Clone(in.Ints), slices.Clone(in.Reals)
	for i, e := range ints {
		ints[i] = greatest.OnInts(in.Type, e, sym.Int(0))
	}
	for i, r := range reals {
		reals[i] = greatest.OnReals(r, fact.Real{})
	}
	out.SetInts(ints...)
	out.SetReals(reals...)
}

func meanValue(n *shape.Node) *shape.Value {
	return shape.Map(element.Div, n.Out(0).Type(), fold.Combined(n, element.Add, dtype.Float64), fold.Number(float64(n.NumInputs())))
}

func castShape(n *shape.Node) {
	if n.Opset() >= 6 {
		fold.Cast(n, n.Type("to"))
	} else if to, ok := onnx.TensorProto_DataType_value[strings.ToUpper(n.Text("to"))]; ok {
		fold.Cast(n, dtype.Type(to))
	} else {
		n.Invalid("attribute \"to\" is %q, which is no element type", n.Text("to"))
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
			ints[k] = op.OnInts(in.Type, ints[k], onlyInt(limit))
		}
		if len(limit.Reals) != 1 {
			reals = nil
		}
		for k := range reals {
			reals[k] = op.OnReals(reals[k], limit.Reals[0])
		}
	}
	out := n.Out(0).Like(n.In(0))
	out.SetValue(func() *shape.Value { return clipValue(n) })
	out.SetInts(ints...)
	// Numbers are left to the value, since a limit that is not given still clips an infinity.
	if slices.ContainsFunc(in.Reals, func(r fact.Real) bool { return r.Den != 0 }) {
		out.SetReals(reals...)
	}
}

func clipValue(n *shape.Node) *shape.Value {
	x := n.In(0).Value()
	lo, hi := x.Type().Limits()
	for i, f := range [...]element.Func{element.Max, element.Min} {
		switch name := [...]string{"min", "max"}[i]; {
		case n.Attr(name, onnx.AttributeProto_FLOAT) != nil:
			x = x.Map(f, fold.Number(n.Float(name)))
		case n.Has(i + 1):
			x = x.Map(f, n.In(i+1).Value().Reshape().Map(element.Number))
		case x.Type().IsFloat():
			x = x.Map(f, fold.Number([...]float64{lo, hi}[i]))
		}
	}
	return x
}

func onlyInt(f *fact.Fact) sym.Expr {
	if len(f.Ints) != 1 {
		return sym.Unknown()
	}
	return f.Ints[0]
}
