package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var unaryMath = slices.Concat(
	numeric.Rules(numeric.OfFloat(numeric.Exp), "aten::exp", "prims::exp"),
	numeric.Rules(numeric.OfFloat(powerOfTwo), "aten::exp2", "aten::special_exp2", "prims::exp2"),
	numeric.Rules(numeric.Formula(numeric.Expm1), "aten::expm1", "aten::special_expm1", "prims::expm1"),
	numeric.Rules(numeric.OfFloat(numeric.Log), "aten::log", "prims::log"),
	numeric.Rules(numeric.Formula(logarithmTo(2)), "aten::log2", "prims::log2"),
	numeric.Rules(numeric.Formula(logarithmTo(10)), "aten::log10", "prims::log10"),
	numeric.Rules(numeric.Formula(numeric.Log1p), "aten::log1p", "aten::special_log1p", "prims::log1p"),
	numeric.Rules(numeric.OfFloat(numeric.Sqrt), "aten::sqrt", "prims::sqrt"),
	numeric.Rules(numeric.OfFloat(numeric.Rsqrt), "aten::rsqrt", "prims::rsqrt"),
	numeric.Rules(numeric.Formula(cubeRoot), "prims::cbrt"),
	numeric.Rules(numeric.OfFloat(numeric.Operator("Reciprocal")), "aten::reciprocal", "prims::reciprocal"),
	numeric.Rules(logit, "aten::logit", "aten::special_logit"),
	numeric.Rules(frexp, "aten::frexp", "prims::frexp"),

	numeric.Rules(trigonometric("Sin"), "aten::sin", "prims::sin"),
	numeric.Rules(trigonometric("Cos"), "aten::cos", "prims::cos"),
	numeric.Rules(trigonometric("Tan"), "aten::tan", "prims::tan"),
	numeric.Rules(trigonometric("Asin"), "aten::asin", "aten::arcsin", "prims::asin"),
	numeric.Rules(trigonometric("Acos"), "aten::acos", "aten::arccos", "prims::acos"),
	numeric.Rules(trigonometric("Atan"), "aten::atan", "aten::arctan", "prims::atan"),
	numeric.Rules(trigonometric("Sinh"), "aten::sinh", "prims::sinh"),
	numeric.Rules(trigonometric("Cosh"), "aten::cosh", "prims::cosh"),
	numeric.Rules(trigonometric("Tanh"), "aten::tanh", "prims::tanh"),
	numeric.Rules(trigonometric("Asinh"), "aten::asinh", "aten::arcsinh", "prims::asinh"),
	numeric.Rules(trigonometric("Acosh"), "aten::acosh", "aten::arccosh", "prims::acosh"),
	numeric.Rules(trigonometric("Atanh"), "aten::atanh", "aten::arctanh", "prims::atanh"),
	numeric.Rules(numeric.Formula(numeric.Sinc), "aten::sinc", "aten::special_sinc"),
	numeric.Rules(numeric.Formula(timesConstant(math.Pi/180)), "aten::deg2rad"),
	numeric.Rules(numeric.Formula(timesConstant(180/math.Pi)), "aten::rad2deg"),
	numeric.Rules(numeric.OfFloat(angleOfReal), "aten::angle"),

	numeric.Rules(keepingType(numeric.Abs), "aten::abs", "aten::absolute", "prims::abs"),
	numeric.Rules(keepingType((*lower.Builder).Neg), "aten::neg", "aten::negative", "prims::neg"),
	numeric.Rules(keepingType(signum), "aten::sign", "aten::sgn", "prims::sign"),
	numeric.Rules(keepingType(squareOf), "aten::square"),
	numeric.Rules(sameElements, "aten::positive", "aten::real", "aten::conj", "aten::_conj",
		"aten::conj_physical", "aten::_conj_physical"),

	numeric.Rules(ofFloatsOnly(numeric.Floor), "aten::floor", "prims::floor"),
	numeric.Rules(ofFloatsOnly(numeric.Operator("Ceil")), "aten::ceil", "prims::ceil"),
	numeric.Rules(ofFloatsOnly(numeric.Trunc), "aten::trunc", "aten::fix", "prims::trunc"),
	numeric.Rules(ofFloatsOnly(numeric.Widened(roundHalfToEven)), "aten::round.default", "prims::round"),
	numeric.Rules(roundToDecimals, "aten::round.decimals", "aten::special_round"),
	numeric.Rules(numeric.OfFloat(fractionalPart), "aten::frac"),
	numeric.Rules(nanToNum, "aten::nan_to_num"),
)

func keepingType(f numeric.Unary) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value { return f(b, c.Tensor(c.Arg(0))) }
}

// ofFloatsOnly returns the rule for a function that leaves integers as they are.
func ofFloatsOnly(f numeric.Unary) func(*lower.Builder, lower.Call) lower.Value {
	return keepingType(func(b *lower.Builder, x lower.Value) lower.Value {
		if !x.Type().IsFloat() {
			return x
		}
		return f(b, x)
	})
}

func trigonometric(op string) func(*lower.Builder, lower.Call) lower.Value {
	return numeric.OfFloat(numeric.Trigonometric(op))
}

func timesConstant(factor float64) numeric.Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value { return b.Mul(x, factor) }
}

func powerOfTwo(b *lower.Builder, x lower.Value) lower.Value {
	return numeric.Pow(b, b.Const(x.Type(), 2), x)
}

func logarithmTo(base float64) numeric.Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value {
		quotient := b.Div(numeric.Log(b, x), math.Log(base))
		if b.Plain() {
			return quotient
		}
		// Programs take the floor of this, so it must be whole at the base's powers, which a quotient can miss.
		whole := numeric.Floor(b, b.Add(quotient, 0.5))
		return b.Where(b.Equal(numeric.Pow(b, b.Const(x.Type(), base), whole), x), whole, quotient)
	}
}

func cubeRoot(b *lower.Builder, x lower.Value) lower.Value {
	return numeric.CopySign(b, numeric.Pow(b, numeric.Abs(b, x), 1.0/3), x)
}

func logit(b *lower.Builder, c lower.Call) lower.Value {
	x := numeric.FloatOperand(b, c)
	p := numeric.Widen(b, x)
	if c.Has("eps") && c.Float("eps") >= 0 {
		low := p.Type().Round(c.Float("eps"))
		if low <= 0.5 {
			p = b.Clip(p, low, 1-low)
		} else {
			p = b.Where(b.Less(p, low), low, b.Min(p, 1-low))
		}
	}
	return b.Cast(numeric.Log(b, b.Div(p, b.Sub(1, p))), x.Type())
}

func frexp(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	wide := numeric.Widen(b, x)
	size := numeric.Abs(b, wide)
	size = b.Where(b.And(b.Greater(size, 0), numeric.IsFinite(b, size)), size, 0.5)
	// The nearest whole logarithm is the exponent or one less. It is taken off in halves, which cannot overflow.
	exponent := numeric.Floor(b, b.Add(b.Div(numeric.Log(b, size), math.Ln2), 0.5))
	half := numeric.Floor(b, b.Mul(exponent, 0.5))
	scaled := func(v lower.Value) lower.Value {
		return b.Div(b.Div(v, powerOfTwo(b, half)), powerOfTwo(b, b.Sub(exponent, half)))
	}
	short := b.Cast(b.GreaterEq(scaled(size), 1), wide.Type())
	mantissa := b.Div(scaled(wide), b.Add(short, 1))
	return []lower.Value{b.Cast(mantissa, x.Type()), b.Cast(b.Add(exponent, short), dtype.Int32)}
}

func angleOfReal(b *lower.Builder, x lower.Value) lower.Value {
	return b.Where(numeric.IsNaN(b, x), x, b.Where(numeric.SignBit(b, x), b.Const(x.Type(), math.Pi), 0))
}

func signum(b *lower.Builder, x lower.Value) lower.Value {
	if x.Type() == dtype.Bool {
		return x
	}
	if b.Plain() {
		return b.Op("Sign", x)
	}
	return numeric.ZeroForNaN(b, b.Op("Sign", x))
}

func squareOf(b *lower.Builder, x lower.Value) lower.Value {
	if x.Type() == dtype.Bool {
		return b.Cast(x, dtype.Int64)
	}
	return numeric.Square(b, x)
}

func roundHalfToEven(b *lower.Builder, x lower.Value) lower.Value {
	below := numeric.Floor(b, x)
	excess := b.Sub(x, below)
	up := b.Or(b.Greater(excess, 0.5), b.And(b.Equal(excess, 0.5), b.Greater(numeric.Odd(b, below), 0)))
	return b.Where(up, b.Add(below, 1), below)
}

func roundToDecimals(b *lower.Builder, c lower.Call) lower.Value {
	x, decimals := c.Tensor("self"), c.Int("decimals")
	if decimals == 0 {
		return b.Call("aten::round", x)
	}
	wide, scale := numeric.Widen(b, x), math.Pow10(max(decimals, -decimals))
	if decimals < 0 {
		return b.Cast(b.Mul(b.Call("aten::round", b.Div(wide, scale)), scale), x.Type())
	}
	return b.Cast(b.Div(b.Call("aten::round", b.Mul(wide, scale)), scale), x.Type())
}

func fractionalPart(b *lower.Builder, x lower.Value) lower.Value {
	return b.Sub(x, numeric.Trunc(b, x))
}

func nanToNum(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	if !x.Type().IsFloat() {
		c.Ignore("nan", "posinf", "neginf")
		return x
	}
	given := func(name string, otherwise float64) any {
		if c.Has(name) {
			return c.Tensor(name)
		}
		return otherwise
	}
	lowest, largest := x.Type().Limits()
	var finite lower.Value
	if c.Has("posinf") || c.Has("neginf") {
		finite = b.Where(b.Greater(x, largest), given("posinf", largest), x)
		finite = b.Where(b.Less(x, lowest), given("neginf", lowest), finite)
	} else {
		finite = b.Clip(x, lowest, largest)
	}
	return b.Where(numeric.IsNaN(b, x), given("nan", 0), finite)
}
