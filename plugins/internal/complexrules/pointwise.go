package complexrules

import (
	"maps"
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

func pointwise() []sdk.Rule {
	type z = cplx.Tensor
	return slices.Concat(
		rules(unary(z.Conj), "conj _conj conj_physical _conj_physical prims::conj prims::conj_physical"),
		rules(unary(z.Sign), "sgn"),
		rules(unary(z.Reciprocal), "reciprocal"),
		rules(unary(z.Sqrt), "sqrt"),
		rules(unary(func(x z) z { return x.Sqrt().Reciprocal() }), "rsqrt"),
		rules(unary(square), "square"),
		rules(unary(z.Exp), "exp"),
		rules(unary(func(x z) z { return x.Scale(math.Ln2).Exp() }), "exp2"),
		rules(unary(z.Expm1), "expm1"),
		rules(unary(z.Log), "log"),
		rules(unary(func(x z) z { return x.Log().Scale(math.Log2E) }), "log2"),
		rules(unary(func(x z) z { return x.Log().Scale(math.Log10E) }), "log10"),
		rules(unary(z.Log1p), "log1p"),
		rules(unary(sigmoid), "sigmoid"),
		rules(unary(func(x z) z { return x.Mul(sigmoid(x)) }), "silu"),
		rules(unary(z.Sin), "sin"),
		rules(unary(z.Cos), "cos"),
		rules(unary(z.Tan), "tan"),
		rules(unary(z.Sinh), "sinh"),
		rules(unary(z.Cosh), "cosh"),
		rules(unary(z.Tanh), "tanh"),
		rules(unary(z.Asin), "asin arcsin"),
		rules(unary(z.Acos), "acos arccos"),
		rules(unary(z.Atan), "atan arctan"),
		rules(unary(z.Asinh), "asinh arcsinh"),
		rules(unary(z.Acosh), "acosh arccosh"),
		rules(unary(z.Atanh), "atanh arctanh"),
		rules(unary(sinc), "sinc"),
		rules(func(b *lower.Builder, c lower.Call) lower.Value { return first(b, c).Abs() }, "abs absolute"),
		rules(func(b *lower.Builder, c lower.Call) lower.Value { return first(b, c).Angle() }, "angle"),

		rules(sum(z.Add), "add"),
		rules(sum(z.Sub), "sub subtract"),
		rules(reversedDifference, "rsub"),
		rules(ofOperands(z.Mul), "mul multiply"),
		rules(ofOperands(z.Div), "div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide"),
		rules(logAddExp, "logaddexp"),
		rules(power, "pow float_power"),
		rules(ldexp, "ldexp"),
		rules(addProduct(z.Mul), "addcmul"),
		rules(addProduct(z.Div), "addcdiv"),
		rules(lerp, "lerp"),

		rules(equal, "eq"),
		rules(func(b *lower.Builder, c lower.Call) lower.Value { return b.Not(equal(b, c)) }, "ne not_equal"),
		rules(isClose, "isclose"),
		rules(testParts("Or"), "isnan isinf"),
		rules(testParts("And"), "isfinite"),
		rules(func(b *lower.Builder, c lower.Call) lower.Value { return b.Equal(first(b, c).Im, 0) }, "isreal"),
		rules(onConverted(func(b *lower.Builder, v lower.Value) lower.Value { return b.Const(dtype.Bool, v) }),
			"logical_and logical_or logical_xor logical_not any all count_nonzero nonzero nonzero_numpy nonzero_static argwhere"),
		rules(onConverted(func(b *lower.Builder, v lower.Value) lower.Value { return cplx.Of(b, v).Re }), "_shape_as_tensor softmax.int log_softmax.int"),
	)
}

func unary(f func(cplx.Tensor) cplx.Tensor) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value { return f(first(b, c)).Value() }
}

func square(z cplx.Tensor) cplx.Tensor { return z.Mul(z) }

func sigmoid(z cplx.Tensor) cplx.Tensor { return z.Scale(0.5).Tanh().Add(z.Const(1)).Scale(0.5) }

func sinc(z cplx.Tensor) cplx.Tensor {
	angle := z.Scale(math.Pi)
	return cplx.Where(z.IsZero(), z.Const(1), angle.Sin().Div(angle))
}

// operands returns a call's first two arguments in the precision that PyTorch promotes them to.
func operands(b *lower.Builder, c lower.Call) (x, y cplx.Tensor) {
	p, q := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1))
	t := lower.ResultType(p, q).Complex()
	return cplx.As(b, t, p), cplx.As(b, t, q)
}

func ofOperands(f func(x, y cplx.Tensor) cplx.Tensor) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value { return f(operands(b, c)).Value() }
}

func sum(f func(x, y cplx.Tensor) cplx.Tensor) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := operands(b, c)
		return f(x, scaled(b, c, "alpha", y)).Value()
	}
}

func reversedDifference(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	return y.Sub(scaled(b, c, "alpha", x)).Value()
}

func addProduct(f func(x, y cplx.Tensor) cplx.Tensor) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y, z := c.Tensor("self"), c.Tensor("tensor1"), c.Tensor("tensor2")
		t := lower.ResultType(x, y, z)
		return cplx.As(b, t, x).Add(scaled(b, c, "value", f(cplx.As(b, t, y), cplx.As(b, t, z)))).Value()
	}
}

func lerp(b *lower.Builder, c lower.Call) lower.Value {
	start, end := operands(b, c)
	return start.Add(scaled(b, c, "weight", end.Sub(start))).Value()
}

func ldexp(b *lower.Builder, c lower.Call) lower.Value {
	x, exponent := operands(b, c)
	if exponent.IsReal() {
		return x.Scale(numeric.Pow(b, x.Const(2).Re, exponent.Re)).Value()
	}
	return x.Mul(exponent.Scale(math.Ln2).Exp()).Value()
}

// logAddExp keeps the imaginary part of the operand with the larger real one, as PyTorch does.
func logAddExp(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	less := b.Less(x.Re, y.Re)
	low, high := cplx.Where(less, x, y), cplx.Where(less, y, x)
	return high.Add(low.Sub(high).Exp().Log1p()).Value()
}

// maxWholePower is the highest exponent that is taken by multiplying, which is exact where a logarithm is not.
const maxWholePower = 8

func power(b *lower.Builder, c lower.Call) lower.Value {
	base, exponent := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1))
	t := lower.ResultType(base, exponent)
	if c.Name() == "aten::float_power" {
		t = dtype.Complex128
	}
	z := cplx.As(b, t, base).Complex()
	switch n, known := exponent.Const(); {
	case !known || !exponent.IsNumber():
	case n == 0:
		return b.Cast(b.Full(t.Real(), 1, base.Dims()...), t)
	case n == 0.5:
		return z.Sqrt().Value()
	case n == math.Trunc(n) && math.Abs(n) <= maxWholePower:
		product := z
		for range int(math.Abs(n)) - 1 {
			product = product.Mul(z)
		}
		if n < 0 {
			product = product.Reciprocal()
		}
		return product.Value()
	}
	return z.Pow(cplx.As(b, t, exponent)).Value()
}

func equal(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	return b.And(b.Equal(x.Re, y.Re), b.Equal(x.Complex().Im, y.Complex().Im))
}

func isClose(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	distance, allowed := x.Sub(y).Abs(), b.Add(b.Mul(y.Abs(), c.Tensor("rtol")), c.Tensor("atol"))
	near := b.Or(equal(b, c), b.And(numeric.IsFinite(b, distance), b.LessEq(distance, allowed)))
	if c.Bool("equal_nan") {
		return b.Or(near, b.And(b.Call("aten::isnan", x.Value()), b.Call("aten::isnan", y.Value())))
	}
	return near
}

// testParts returns the rule for a test that must hold for either part, or for both.
func testParts(join string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		z := first(b, c)
		return b.Op(join, b.Call(operator(c), z.Re), b.Call(operator(c), z.Im))
	}
}

// onConverted returns the rule for an operator that gives the same for a real function of each complex tensor.
func onConverted(convert numeric.Unary) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		args := c.Args()
		for _, name := range slices.Sorted(maps.Keys(args)) {
			if t, isType := args[name].(dtype.Type); isType {
				args[name] = t.Real()
			} else if v, isValue := args[name].(lower.Value); isValue && v.Type().IsComplex() {
				args[name] = convert(b, v)
			}
		}
		return b.CallN(c.Results(), operator(c), args)
	}
}
