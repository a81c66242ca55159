package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var binaryArithmetic = slices.Concat(
	numeric.Rules(scaledSum("Add", 0, 1), "aten::add", "prims::add"),
	numeric.Rules(scaledSum("Sub", 0, 1), "aten::sub", "aten::subtract", "prims::sub"),
	numeric.Rules(scaledSum("Sub", 1, 0), "aten::rsub"),
	numeric.Rules(addThenRelu, "aten::_add_relu"),
	numeric.Rules(multiply, "aten::mul", "aten::multiply", "prims::mul"),
	numeric.Rules(divide, "aten::div", "aten::divide", "aten::true_divide"),
	numeric.Rules(onPromoted((*lower.Builder).Div), "prims::div"),
	numeric.Rules(floorDivide, "aten::floor_divide"),
	numeric.Rules(numeric.OfPromoted(truncatedRemainder), "aten::fmod", "prims::fmod"),
	numeric.Rules(numeric.OfPromoted(flooredRemainder), "aten::remainder", "prims::remainder"),
	numeric.Rules(raiseToPower, "aten::pow", "prims::pow"),
	numeric.Rules(floatPower, "aten::float_power"),
	numeric.Rules(ldexp, "aten::ldexp"),
	numeric.Rules(addProduct("Mul"), "aten::addcmul"),
	numeric.Rules(addProduct("Div"), "aten::addcdiv"),
	numeric.Rules(lerp, "aten::lerp"),
	numeric.Rules(numeric.BinaryFormula(numeric.Atan2), "aten::atan2", "aten::arctan2", "prims::atan2"),
	numeric.Rules(numeric.BinaryFormula(numeric.Hypot), "aten::hypot", "prims::hypot"),
	numeric.Rules(numeric.BinaryFormula(numeric.CopySign), "aten::copysign"),
	numeric.Rules(numeric.BinaryFormula(numeric.LogAddExp), "aten::logaddexp"),
	numeric.Rules(numeric.BinaryFormula(logAddExp2), "aten::logaddexp2"),
	numeric.Rules(numeric.OfPromoted(numeric.GCD), "aten::gcd", "prims::gcd"),
	numeric.Rules(numeric.OfPromoted(leastCommonMultiple), "aten::lcm"),
)

// scaledSum returns the rule for one argument plus or minus alpha times another, given by their positions.
func scaledSum(op string, first, second int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := c.Tensor(c.Arg(first)), c.Tensor(c.Arg(second))
		t := lower.ResultType(x, y)
		if !c.Has("alpha") || c.Tensor("alpha").Is(1) {
			if t == dtype.Bool {
				return b.Or(b.Const(t, x), b.Const(t, y))
			}
			return b.Op(op, b.Const(t, x), b.Const(t, y))
		}
		wide := lower.ComputeType(t)
		return b.Cast(b.Op(op, b.Const(wide, x), b.Mul(b.Const(wide, y), c.Tensor("alpha"))), t)
	}
}

func addThenRelu(b *lower.Builder, c lower.Call) lower.Value {
	return rectify(b, scaledSum("Add", 0, 1)(b, c))
}

// scaling multiplies or divides in type t. PyTorch keeps a scalar factor of a half type's tensor
// in float32, which matters unless the factor is known to be well within the half type's range.
func scaling(b *lower.Builder, op string, t dtype.Type, x, y lower.Value) lower.Value {
	compute := t
	for _, v := range []lower.Value{x, y} {
		if wide := lower.ComputeType(t); wide != t && v.Type() != t && v.Rank() == 0 {
			if factor, known := v.Const(); !known || math.Abs(t.Round(factor)-factor) > math.Abs(factor)*t.Epsilon() {
				compute = wide
			}
		}
	}
	return b.Cast(b.Op(op, b.Const(compute, x), b.Const(compute, y)), t)
}

func multiply(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("self"), c.Tensor("other")
	t := lower.ResultType(x, y)
	if t == dtype.Bool {
		return scaling(b, "And", t, x, y)
	}
	return scaling(b, "Mul", t, x, y)
}

func divide(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("self"), c.Tensor("other")
	t := lower.ResultType(x, y)
	if !c.Has("rounding_mode") {
		return scaling(b, "Div", lower.FloatType(t), x, y)
	}
	switch mode := c.String("rounding_mode"); {
	case mode == "floor":
		return floorDivide(b, c)
	case mode != "trunc":
		b.Fail("the rounding mode is %q, and not trunc or floor", mode)
	case t.IsFloat():
		wide := lower.ComputeType(t)
		quotient := b.Div(b.Const(wide, x), b.Const(wide, y))
		if !y.Count().Is(1) {
			// PyTorch rounds this to a half type first. ONNX Runtime would not, between two nodes of that type.
			quotient = b.Cast(b.Cast(quotient, t), wide)
		}
		return b.Cast(numeric.Trunc(b, quotient), t)
	}
	return b.Div(b.Promote(x, y))
}

func floorDivide(b *lower.Builder, c lower.Call) lower.Value {
	if !lower.ResultType(c.Tensor("self"), c.Tensor("other")).IsFloat() {
		return numeric.OfPromoted(numeric.FloorDiv)(b, c)
	}
	return numeric.BinaryFormula(floorDivideFloats)(b, c)
}

// floorDivideFloats goes by the exact remainder, since a quotient may round up to a whole number: 1 // 0.1 is 9.
func floorDivideFloats(b *lower.Builder, x, y lower.Value) lower.Value {
	rest := b.Call("aten::fmod.Tensor", x, y)
	quotient := b.Call("aten::round", b.Div(b.Sub(x, rest), y))
	quotient = b.Sub(quotient, b.Cast(numeric.Opposed(b, rest, y), x.Type()))
	if divisor, known := y.Const(); known && divisor != 0 {
		return quotient
	}
	return b.Where(b.Equal(y, 0), b.Div(x, y), quotient)
}

// truncatedRemainder does without Mod. Floats go through long division in float64,
// with digits so short that every step is exact.
func truncatedRemainder(b *lower.Builder, x, y lower.Value) lower.Value {
	const digitBits, float32Bits = 28, 128
	t := x.Type()
	if !t.IsFloat() {
		return b.Sub(x, b.Mul(b.Div(x, y), y))
	}
	if t == dtype.Float64 {
		b.Decline("an exact remainder of %s takes Mod, which first appears in opset 10", t)
	}
	if b.Narrowed(dtype.Float64) != dtype.Float64 {
		if divisor, known := y.Const(); !known || divisor < 1 || divisor != math.Ldexp(1, math.Ilogb(divisor)) {
			b.Decline("without Mod and float64, a remainder is exact only for a constant divisor of 1, 2, 4 and so on")
		}
		return b.Sub(x, b.Mul(numeric.Trunc(b, b.Div(x, y)), y))
	}
	least := float64(math.SmallestNonzeroFloat32)
	if divisor, known := y.Const(); known && math.Abs(divisor) > least {
		least = min(math.Abs(divisor), 1)
	}
	rest := numeric.Abs(b, b.Cast(x, dtype.Float64))
	divisor := b.Min(numeric.Abs(b, b.Cast(y, dtype.Float64)), math.Ldexp(1, float32Bits))
	for digit := (float32Bits - math.Ilogb(least)) / digitBits; digit >= 0; digit-- {
		place := b.Mul(divisor, math.Ldexp(1, digit*digitBits))
		rest = b.Sub(rest, b.Mul(numeric.Floor(b, b.Div(rest, place)), place))
	}
	return numeric.CopySign(b, b.Cast(rest, t), x)
}

func flooredRemainder(b *lower.Builder, x, y lower.Value) lower.Value {
	rest := b.Call("aten::fmod.Tensor", x, y)
	return b.Where(numeric.Opposed(b, rest, y), b.Add(rest, y), rest)
}

func raiseToPower(b *lower.Builder, c lower.Call) lower.Value {
	x, exponent := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1))
	return powerIn(b, lower.ResultType(x, exponent), x, exponent)
}

func floatPower(b *lower.Builder, c lower.Call) lower.Value {
	return powerIn(b, dtype.Float64, c.Tensor("self"), c.Tensor("exponent"))
}

func powerIn(b *lower.Builder, t dtype.Type, x, exponent lower.Value) lower.Value {
	n, known := exponent.Const()
	known = known && exponent.IsNumber()
	switch {
	case t == dtype.Bool:
		return b.Or(b.Const(t, x), b.Not(b.Const(t, exponent)))
	case !t.IsFloat() && known && n >= 0:
		return numeric.IntPow(b, b.Const(t, x), int(n))
	case !t.IsFloat():
		return numeric.IntPowTensor(b, b.Const(t, x), b.Const(t, exponent))
	case known && n == 0.5:
		return numeric.Sqrt(b, b.Const(t, x))
	case known && n == -0.5:
		return numeric.Rsqrt(b, b.Const(t, x))
	default:
		return numeric.Pow(b, b.Const(t, x), exponent)
	}
}

func ldexp(b *lower.Builder, c lower.Call) lower.Value {
	x, exponent := c.Tensor("self"), c.Tensor("other")
	t := lower.FloatType(lower.ResultType(x, exponent))
	if exponent.Type().IsFloat() {
		return scaling(b, "Mul", t, x, powerOfTwo(b, b.Const(lower.ComputeType(t), exponent)))
	}
	// A whole exponent is applied in thirds, since its power may overflow where the result does not.
	wide := lower.ComputeType(t)
	_, largest := wide.Limits()
	limit := 3 * (math.Ilogb(largest) - 2)
	whole := b.Clip(b.Const(wide, exponent), -limit, limit)
	third := numeric.Trunc(b, b.Div(whole, 3))
	factor, last := powerOfTwo(b, third), powerOfTwo(b, b.Sub(whole, b.Mul(third, 2)))
	return b.Cast(b.Mul(b.Mul(b.Mul(b.Const(wide, x), factor), factor), last), t)
}

// addProduct returns the rule for self + value * (tensor1 op tensor2).
func addProduct(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, first, second := c.Tensor("self"), c.Tensor("tensor1"), c.Tensor("tensor2")
		t := lower.ResultType(x, first, second)
		wide := lower.ComputeType(t)
		first = b.Const(wide, first)
		if value := c.Tensor("value"); !value.Is(1) {
			first = b.Mul(first, value)
		}
		return b.Cast(b.Add(b.Const(wide, x), b.Op(op, first, b.Const(wide, second))), t)
	}
}

func lerp(b *lower.Builder, c lower.Call) lower.Value {
	start, end, weight := c.Tensor("self"), c.Tensor("end"), c.Tensor("weight")
	t := lower.ResultType(start, end, weight)
	wide := lower.ComputeType(t)
	return b.Cast(numeric.Lerp(b, b.Const(wide, start), b.Const(wide, end), b.Const(wide, weight)), t)
}

func logAddExp2(b *lower.Builder, x, y lower.Value) lower.Value {
	return b.Add(b.Max(x, y), b.Div(numeric.Softplus(b, b.Mul(numeric.Gap(b, x, y), -math.Ln2)), math.Ln2))
}

func leastCommonMultiple(b *lower.Builder, x, y lower.Value) lower.Value {
	divisor := numeric.GCD(b, x, y)
	return numeric.Abs(b, b.Mul(b.Div(x, b.Where(b.Equal(divisor, 0), 1, divisor)), y))
}
