package expand

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/plugins/internal/special"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/lower"
)

var arithmetic = []sdk.Rule{
	unary("Neg", func(b *lower.Builder, x lower.Value) lower.Value { return b.Mul(x, -1) }),
	unary("Neg", func(b *lower.Builder, x lower.Value) lower.Value { return b.Sub(0, x) }),
	binary("Sub", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Add(x, b.Neg(y)) }),
	binary("Add", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Sub(x, b.Neg(y)) }),
	binary("Div", func(b *lower.Builder, x, y lower.Value) lower.Value {
		needFloat(b, x)
		return b.Cast(b.Mul(numeric.Widen(b, x), b.Op("Reciprocal", numeric.Widen(b, y))), x.Type())
	}),
	binary("Mul", func(b *lower.Builder, x, y lower.Value) lower.Value {
		needFloat(b, x)
		return b.Cast(b.Div(numeric.Widen(b, x), b.Div(1, numeric.Widen(b, y))), x.Type())
	}),
	unary("Reciprocal", func(b *lower.Builder, x lower.Value) lower.Value { return b.Div(1, x) }),
	unary("Sqrt", func(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Pow", x, b.Const(x.Type(), 0.5)) }),
	binary("Pow", powerByProducts),
	binary("Pow", func(b *lower.Builder, x, y lower.Value) lower.Value { // for operands of two types
		return b.Cast(b.Op("Pow", b.Cast(x, dtype.Float64), b.Cast(y, dtype.Float64)), x.Type())
	}),
	unary("Exp", numeric.Widened(func(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Pow", b.Const(x.Type(), math.E), x) })),
	unary("Erf", numeric.Widened(special.FittedErf)),
	unary("Cos", numeric.Widened(func(b *lower.Builder, x lower.Value) lower.Value {
		return b.Sub(1, b.Mul(numeric.Square(b, b.Op("Sin", b.Mul(x, 0.5))), 2))
	})),
	unary("Tan", numeric.Widened(func(b *lower.Builder, x lower.Value) lower.Value { return b.Div(b.Op("Sin", x), b.Op("Cos", x)) })),
	unary("Abs", func(b *lower.Builder, x lower.Value) lower.Value {
		if !x.Type().IsFloat() && !x.Type().IsSigned() {
			return x
		}
		return b.Max(x, b.Neg(x))
	}),
	unary("Sign", func(b *lower.Builder, x lower.Value) lower.Value {
		return b.Where(b.Greater(x, 0), 1, b.Where(b.Less(x, 0), -1, x))
	}),
	unary("Floor", func(b *lower.Builder, x lower.Value) lower.Value { return b.Neg(b.Op("Ceil", b.Neg(x))) }),
	unary("Ceil", func(b *lower.Builder, x lower.Value) lower.Value { return b.Neg(b.Op("Floor", b.Neg(x))) }),
	asTorch("Round", "aten::round"),
	asTorch("Log1p", "aten::log1p"),
	asTorch("Expm1", "aten::expm1"),
	One("Mod", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		if n.Int("fmod") != 0 {
			return b.Call("aten::fmod.Tensor", n.Input(0), n.Input(1))
		}
		return b.Call("aten::remainder.Tensor", n.Input(0), n.Input(1))
	}),
	One("Sum", sum),
	One("Mean", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return b.Div(sum(b, n), len(n.Inputs())) }),
	One("Max", extremeByOpposite("Min")),
	One("Min", extremeByOpposite("Max")),
	One("Max", extremeByChoice("Greater")),
	One("Min", extremeByChoice("Less")),
	One("Clip", clip),
	binary("CastLike", func(b *lower.Builder, x, like lower.Value) lower.Value { return b.Cast(x, like.Type()) }),
	Many("Dropout", idleDropout),
}

var logic = []sdk.Rule{
	binary("Less", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Greater(y, x) }),
	binary("Greater", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Less(y, x) }),
	binary("LessOrEqual", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.GreaterEq(y, x) }),
	binary("GreaterOrEqual", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.LessEq(y, x) }),
	binary("LessOrEqual", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Or(b.Less(x, y), b.Equal(x, y)) }),
	binary("GreaterOrEqual", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Or(b.Less(y, x), b.Equal(x, y)) }),
	binary("Equal", func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Equal(x, y) }),
	binary("Equal", func(b *lower.Builder, x, y lower.Value) lower.Value {
		if x.Type() == dtype.Bool {
			return b.Not(b.Op("Xor", x, y))
		}
		return b.And(b.LessEq(x, y), b.GreaterEq(x, y))
	}),
	unary("Not", func(b *lower.Builder, x lower.Value) lower.Value { return b.Less(b.Cast(x, dtype.Float32), 0.5) }),
	unary("Not", func(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Xor", x, true) }),
	binary("And", logicByArithmetic("Mul")),
	binary("Or", logicByArithmetic("Max")),
	binary("Or", logicByArithmetic("Add")),
	binary("Xor", func(b *lower.Builder, x, y lower.Value) lower.Value {
		return b.Cast(numeric.Square(b, b.Sub(b.Cast(x, dtype.Float32), b.Cast(y, dtype.Float32))), dtype.Bool)
	}),
	unary("IsNaN", func(b *lower.Builder, x lower.Value) lower.Value { return b.Not(b.Op("Equal", x, x)) }),
	One("IsInf", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x := numeric.Widen(b, n.Input(0))
		lowest, highest := x.Type().Limits()
		return b.Or(b.And(b.Less(x, lowest), n.Int("detect_negative") != 0), b.And(b.Greater(x, highest), n.Int("detect_positive") != 0))
	}),
	One("Where", whereByIndex),
	asTorch("BitwiseAnd", "aten::bitwise_and.Tensor"),
	asTorch("BitwiseOr", "aten::bitwise_or.Tensor"),
	asTorch("BitwiseXor", "aten::bitwise_xor.Tensor"),
	asTorch("BitwiseNot", "aten::bitwise_not"),
	One("OptionalGetElement", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return plainValue(b, n.Input(0)) }),
	One("OptionalHasElement", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Const(dtype.Bool, !n.Input(0).IsNone() && !plainValue(b, n.Input(0)).IsNone())
	}),
}

func plainValue(b *lower.Builder, v lower.Value) lower.Value {
	if kind := v.Fact().Kind; kind != fact.KindTensor && kind != fact.KindSequence {
		b.Decline("no other operator takes an optional")
	}
	return v
}

// maxProducts is the highest power that is multiplied out.
const maxProducts = 16

func powerByProducts(b *lower.Builder, x, y lower.Value) lower.Value {
	exponent, known := y.Const()
	if !known || y.Rank() > x.Rank() || exponent == 0 || math.Abs(exponent) > maxProducts || math.Mod(exponent, 0.5) != 0 {
		b.Decline("only a small constant power that is a multiple of a half is multiplied out")
	}
	if exponent < 0 || exponent != math.Floor(exponent) {
		needFloat(b, x)
	}
	base, times := numeric.Widen(b, x), math.Abs(exponent)
	if times != math.Floor(times) {
		base, times = b.Op("Sqrt", base), 2*times
	}
	power := numeric.IntPow(b, base, int(times))
	if exponent < 0 {
		power = b.Div(1, power)
	}
	return b.Cast(power, x.Type())
}

func combine(b *lower.Builder, values []lower.Value, f numeric.Binary) lower.Value {
	result := values[0]
	for _, v := range values[1:] {
		result = f(b, result, v)
	}
	return result
}

func sum(b *lower.Builder, n *lower.MatchedNode) lower.Value { return combine(b, n.Inputs(), Plus) }

func extremeByOpposite(opposite string) func(*lower.Builder, *lower.MatchedNode) lower.Value {
	return func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		needFloat(b, n.Input(0))
		return combine(b, n.Inputs(), func(b *lower.Builder, x, y lower.Value) lower.Value {
			return b.Neg(b.Op(opposite, b.Neg(x), b.Neg(y)))
		})
	}
}

func extremeByChoice(compare string) func(*lower.Builder, *lower.MatchedNode) lower.Value {
	return func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return combine(b, n.Inputs(), func(b *lower.Builder, x, y lower.Value) lower.Value {
			first := b.Op(compare, x, y)
			if x.Type().IsFloat() && !b.Plain() {
				first = b.Or(first, numeric.IsNaN(b, x))
			}
			return b.Where(first, x, y)
		})
	}
}

func clip(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, low, high := n.Input(0), n.Input(1), n.Input(2)
	if n.Version() < 11 {
		low, high = b.Const(x.Type(), n.Float("min")), b.Const(x.Type(), n.Float("max"))
	}
	if !low.IsNone() {
		x = b.Max(x, low)
	}
	if !high.IsNone() {
		x = b.Min(x, high)
	}
	return x
}

func idleDropout(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	n.Ignore("ratio", "seed")
	if training := n.Input(2); !training.IsNone() && !training.Is(0) && (n.Input(1).IsNone() || !n.Input(1).Is(0)) {
		b.Decline("Dropout has a training mode only from opset 12")
	}
	results := []lower.Value{n.Input(0), {}}
	if n.Wanted(1) && n.Version() >= 12 { // before that the mask is not defined
		results[1] = b.Full(dtype.Bool, true, n.Input(0).Dims()...)
	}
	return results
}

func logicByArithmetic(op string) numeric.Binary {
	return func(b *lower.Builder, x, y lower.Value) lower.Value {
		return b.Cast(b.Op(op, b.Cast(x, dtype.Float32), b.Cast(y, dtype.Float32)), dtype.Bool)
	}
}

// whereByIndex picks by position. Multiplying by a mask would let an infinity that is not chosen turn into NaN.
func whereByIndex(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	dims := b.BroadcastDims(n.Inputs()...)
	layer := func(v lower.Value) lower.Value { return b.Unsqueeze(b.Expand(v, dims...), 0) }
	both := b.Concat(0, layer(n.Input(2)), layer(n.Input(1)))
	return b.Squeeze(b.Call("aten::gather", both, 0, layer(b.Cast(n.Input(0), dtype.Int64))), 0)
}
