package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Python's own arithmetic, which a program does on sizes and on what item() gives.
// Integers stay symbolic. Floats are float64 scalars.
var pythonNumbers = []sdk.Rule{
	sdk.Lower("aten::sym_size.int", sizeOfAxis),
	sdk.Lower("aten::size.int", sizeOfAxis),
	sdk.Lower("aten::sym_numel", elementCount),
	sdk.Lower("aten::numel", elementCount),
	sdk.Lower("aten::_shape_as_tensor", shapeAsTensor),
	sdk.Lower("aten::item", itemOf),
	sdk.Lower("aten::_local_scalar_dense", itemOf),
	sdk.Lower("aten::ScalarImplicit", itemOf),
	sdk.Lower("aten::is_nonzero", numberAs(dtype.Bool)),
	sdk.Lower("aten::Bool", numberAs(dtype.Bool)),
	sdk.Lower("aten::Int", numberAs(dtype.Int64)),
	sdk.Lower("aten::IntImplicit", numberAs(dtype.Int64)),
	sdk.Lower("aten::Float", numberAs(dtype.Float64)),
	sdk.Lower("aten::FloatImplicit", numberAs(dtype.Float64)),
	sdk.Lower("torch::sym_int", numberAs(dtype.Int64)),
	sdk.Lower("torch::sym_float", numberAs(dtype.Float64)),
	sdk.Lower("math::trunc", numberAs(dtype.Int64)),
	sdk.Lower("math::floor", numberRounded("aten::floor")),
	sdk.Lower("math::ceil", numberRounded("aten::ceil")),
	sdk.Lower("builtins::round", numberNearest),
	sdk.Lower("torch::_sym_sqrt", numberRoot),

	sdk.Lower("operator::pos", itemOf),
	sdk.Lower("operator::neg", numberNegated),
	sdk.Lower("operator::abs", numberMagnitude),
	sdk.Lower("torch::sym_sum", sizeSum),
	sdk.Lower("operator::add", numberArithmetic("aten::add.Tensor", sym.Expr.Add)),
	sdk.Lower("operator::sub", numberArithmetic("aten::sub.Tensor", sym.Expr.Sub)),
	sdk.Lower("operator::mul", numberArithmetic("aten::mul.Tensor", sym.Expr.Mul)),
	sdk.Lower("operator::floordiv", numberArithmetic("aten::floor_divide", sym.Expr.FloorDiv)),
	sdk.Lower("operator::mod", numberArithmetic("aten::remainder.Tensor", sym.Expr.Mod)),
	sdk.Lower("operator::pow", numberArithmetic("aten::pow.Tensor_Tensor", sym.Expr.Pow)),
	sdk.Lower("operator::lshift", numberArithmetic("aten::bitwise_left_shift.Tensor", sizeShift(sym.Expr.Mul))),
	sdk.Lower("operator::rshift", numberArithmetic("aten::bitwise_right_shift.Tensor", sizeShift(sym.Expr.FloorDiv))),
	sdk.Lower("torch::sym_max", numberArithmetic("aten::maximum", sym.Max)),
	sdk.Lower("torch::sym_min", numberArithmetic("aten::minimum", sym.Min)),
	sdk.Lower("operator::truediv", numberQuotient),

	sdk.Lower("operator::eq", numberComparison((*lower.Builder).Equal)),
	sdk.Lower("operator::ne", numberComparison(notEqual)),
	sdk.Lower("operator::lt", numberComparison((*lower.Builder).Less)),
	sdk.Lower("operator::le", numberComparison((*lower.Builder).LessEq)),
	sdk.Lower("operator::gt", numberComparison((*lower.Builder).Greater)),
	sdk.Lower("operator::ge", numberComparison((*lower.Builder).GreaterEq)),
	sdk.Lower("operator::and_", numberBits("aten::bitwise_and.Tensor")),
	sdk.Lower("operator::or_", numberBits("aten::bitwise_or.Tensor")),
	sdk.Lower("torch::sym_not", numberNot),
	sdk.Lower("torch::sym_ite", numberChoice),

	sdk.Lower("aten::_assert_async", assumed),
	sdk.Lower("aten::_assert_scalar", assumed),
	sdk.Lower("aten::_assert_tensor_metadata", assumed),
	sdk.Lower("aten::sym_constrain_range", assumed),
	sdk.Lower("aten::sym_constrain_range_for_size", assumed),

	// The program has each of these answers as a constant wherever it is used.
	sdk.Lower("aten::promote_types", assumed),
	sdk.Lower("aten::result_type", assumed),
	sdk.Lower("aten::can_cast", assumed),
}

func sizeOfAxis(b *lower.Builder, c lower.Call) lower.Value {
	return b.Size(c.Tensor("self").Dim(c.Int("dim")))
}

func elementCount(b *lower.Builder, c lower.Call) lower.Value {
	return b.Size(c.Tensor("self").Count())
}

func shapeAsTensor(b *lower.Builder, c lower.Call) lower.Value {
	return b.Sizes(c.Tensor("self").Dims()...)
}

// pythonType returns the type that holds the Python number for an element of type t.
func pythonType(t dtype.Type) dtype.Type {
	switch {
	case t.IsFloat():
		return dtype.Float64
	case t.IsInt():
		return dtype.Int64
	default:
		return t
	}
}

func itemOf(b *lower.Builder, c lower.Call) lower.Value {
	return numberAs(pythonType(c.Tensor(c.Arg(0)).Type()))(b, c)
}

func numberAs(t dtype.Type) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value { return b.Const(t, b.Reshape(c.Tensor(c.Arg(0)))) }
}

func numberRounded(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value { return b.Cast(b.Call(op, itemOf(b, c)), dtype.Int64) }
}

func numberNearest(b *lower.Builder, c lower.Call) lower.Value {
	if c.Has("ndigits") {
		b.Decline("Python rounds to digits in decimal, which ONNX cannot")
	}
	return numberRounded("aten::round.default")(b, c)
}

func numberRoot(b *lower.Builder, c lower.Call) lower.Value {
	return b.Op("Sqrt", numberAs(dtype.Float64)(b, c))
}

func numberNegated(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor(c.Arg(0))
	if x.Type().IsFloat() {
		return b.Neg(itemOf(b, c))
	}
	return b.Size(b.SizeOf(x).Neg())
}

func numberMagnitude(b *lower.Builder, c lower.Call) lower.Value {
	x := itemOf(b, c)
	if x.Type().IsFloat() {
		return b.Call("aten::abs", x)
	}
	size := b.SizeOf(x)
	return b.Size(sym.Max(size, size.Neg()))
}

func sizeSum(b *lower.Builder, c lower.Call) lower.Value {
	return b.Size(sym.Sum(c.Sizes(c.Arg(0))...))
}

// numberPair returns the first two arguments as scalars of one type, which is at least as wide as floor.
func numberPair(b *lower.Builder, c lower.Call, floor dtype.Type) (lower.Value, lower.Value) {
	x, y := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1))
	t := pythonType(dtype.Promote(lower.ResultType(x, y), floor))
	return b.Const(t, x), b.Const(t, y)
}

func numberArithmetic(op string, onSizes func(x, y sym.Expr) sym.Expr) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := numberPair(b, c, dtype.Int64)
		if x.Type() == dtype.Int64 {
			if size := onSizes(b.SizeOf(x), b.SizeOf(y)); !size.IsUnknown() {
				return b.Size(size)
			}
		}
		return b.Call(op, x, y)
	}
}

func sizeShift(scale func(x, by sym.Expr) sym.Expr) func(x, bits sym.Expr) sym.Expr {
	return func(x, bits sym.Expr) sym.Expr { return scale(x, sym.Int(2).Pow(bits)) }
}

func numberQuotient(b *lower.Builder, c lower.Call) lower.Value {
	return b.Div(numberPair(b, c, dtype.Float64))
}

func numberComparison(compare func(b *lower.Builder, x, y any) lower.Value) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := numberPair(b, c, dtype.Int64)
		return compare(b, x, y)
	}
}

func numberBits(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := numberPair(b, c, dtype.Bool)
		return b.Call(op, x, y)
	}
}

func numberNot(b *lower.Builder, c lower.Call) lower.Value { return b.Not(numberAs(dtype.Bool)(b, c)) }

func numberChoice(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor(c.Arg(1)), c.Tensor(c.Arg(2))
	t := pythonType(lower.ResultType(x, y))
	return b.Where(numberAs(dtype.Bool)(b, c), b.Const(t, x), b.Const(t, y))
}

// assumed drops a run-time check, which ONNX cannot make: the model holds where the check passes.
func assumed(_ *lower.Builder, c lower.Call) []lower.Value {
	c.Args()
	return nil
}
