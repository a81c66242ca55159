package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var comparisons = slices.Concat(
	numeric.Rules(onPromoted((*lower.Builder).Equal), "aten::eq", "prims::eq"),
	numeric.Rules(onPromoted(notEqual), "aten::ne", "aten::not_equal", "prims::ne"),
	numeric.Rules(onPromoted((*lower.Builder).Less), "aten::lt", "aten::less", "prims::lt"),
	numeric.Rules(onPromoted((*lower.Builder).LessEq), "aten::le", "aten::less_equal", "prims::le"),
	numeric.Rules(onPromoted((*lower.Builder).Greater), "aten::gt", "aten::greater", "prims::gt"),
	numeric.Rules(onPromoted((*lower.Builder).GreaterEq), "aten::ge", "aten::greater_equal", "prims::ge"),
	numeric.Rules(isClose, "aten::isclose"),

	numeric.Rules(floatClass(numeric.IsNaN, false), "aten::isnan"),
	numeric.Rules(floatClass(numeric.IsInf, false), "aten::isinf"),
	numeric.Rules(floatClass(isInfinity(1), false), "aten::isposinf"),
	numeric.Rules(floatClass(isInfinity(-1), false), "aten::isneginf"),
	numeric.Rules(floatClass(numeric.IsFinite, true), "aten::isfinite", "prims::isfinite"),
	numeric.Rules(keepingType(isReal), "aten::isreal"),
	numeric.Rules(keepingType(numeric.SignBit), "aten::signbit", "prims::signbit"),

	numeric.Rules(onPromoted((*lower.Builder).Max), "aten::maximum", "aten::max.other", "prims::maximum"),
	numeric.Rules(onPromoted((*lower.Builder).Min), "aten::minimum", "aten::min.other", "prims::minimum"),
	numeric.Rules(passingOverNaN((*lower.Builder).Max), "aten::fmax", "prims::fmax"),
	numeric.Rules(passingOverNaN((*lower.Builder).Min), "aten::fmin", "prims::fmin"),
	numeric.Rules(clamp, "aten::clamp", "aten::clip", "aten::clamp_min", "aten::clamp_max"),
	numeric.Rules(numeric.OfPromoted(heaviside), "aten::heaviside"),
	numeric.Rules(chooseWhere, "aten::where.self", "aten::where.Scalar", "aten::where.ScalarSelf",
		"aten::where.ScalarOther", "prims::where"),
	numeric.Rules(maskedFill, "aten::masked_fill"),
)

// onPromoted returns the rule for a method of the builder.
func onPromoted(method func(b *lower.Builder, x, y any) lower.Value) func(*lower.Builder, lower.Call) lower.Value {
	return numeric.OfPromoted(func(b *lower.Builder, x, y lower.Value) lower.Value { return method(b, x, y) })
}

func notEqual(b *lower.Builder, x, y any) lower.Value { return b.Not(b.Equal(x, y)) }

func isClose(b *lower.Builder, c lower.Call) lower.Value {
	x, y := numeric.Operands(b, c)
	t := lower.FloatType(x.Type())
	p, q := b.Cast(x, t), b.Cast(y, t)
	distance := numeric.Abs(b, b.Sub(p, q))
	allowed := b.Add(numeric.Abs(b, scaling(b, "Mul", t, q, c.Tensor("rtol"))), c.Tensor("atol"))
	near := b.Or(b.Equal(x, y), b.And(numeric.IsFinite(b, distance), b.LessEq(distance, allowed)))
	if c.Bool("equal_nan") {
		return b.Or(near, b.And(numeric.IsNaN(b, p), numeric.IsNaN(b, q)))
	}
	return near
}

// floatClass returns the rule for a test of floats that has one answer for all integers.
func floatClass(test numeric.Unary, ofIntegers bool) func(*lower.Builder, lower.Call) lower.Value {
	return keepingType(func(b *lower.Builder, x lower.Value) lower.Value {
		if !x.Type().IsFloat() {
			return b.Full(dtype.Bool, ofIntegers, x.Dims()...)
		}
		return test(b, x)
	})
}

func isInfinity(sign int) numeric.Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value { return b.Equal(x, math.Inf(sign)) }
}

func isReal(b *lower.Builder, x lower.Value) lower.Value {
	return b.Full(dtype.Bool, true, x.Dims()...)
}

func passingOverNaN(extreme func(b *lower.Builder, x, y any) lower.Value) func(*lower.Builder, lower.Call) lower.Value {
	return numeric.OfPromoted(func(b *lower.Builder, x, y lower.Value) lower.Value {
		return extreme(b, numeric.ReplaceNaN(b, x, y), numeric.ReplaceNaN(b, y, x))
	})
}

func clamp(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	var bounds [2]lower.Value
	for i, name := range []string{"min", "max"} {
		if c.Has(name) {
			bounds[i] = c.Tensor(name)
		}
	}
	t := lower.ResultType(x, bounds[0], bounds[1])
	for i, bound := range bounds {
		if bound.IsNone() {
			continue
		}
		bounds[i] = b.Const(t, bound)
		if n, known := bound.Const(); known && bound.IsNumber() && t.IsInt() {
			// A bound past the type's range limits nothing, and must not wrap.
			if lowest, largest := t.Limits(); i == 0 && n < lowest || i == 1 && n > largest {
				bounds[i] = lower.Value{}
			}
		}
	}
	return b.Clip(b.Cast(x, t), bounds[0], bounds[1])
}

func heaviside(b *lower.Builder, x, atZero lower.Value) lower.Value {
	return b.Where(b.Equal(x, 0), atZero, b.Cast(b.Greater(x, 0), x.Type()))
}

func chooseWhere(b *lower.Builder, c lower.Call) lower.Value {
	x, y := b.Promote(c.Tensor(c.Arg(1)), c.Tensor(c.Arg(2)))
	return b.Where(b.Const(dtype.Bool, c.Tensor(c.Arg(0))), x, y)
}

func maskedFill(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Where(b.Const(dtype.Bool, c.Tensor("mask")), b.Const(x.Type(), c.Tensor("value")), x)
}
