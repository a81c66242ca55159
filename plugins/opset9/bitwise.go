package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var bitwiseLogic = slices.Concat(
	numeric.Rules(logicalOperator("And"), "aten::logical_and"),
	numeric.Rules(logicalOperator("Or"), "aten::logical_or"),
	numeric.Rules(logicalOperator("Xor"), "aten::logical_xor"),
	numeric.Rules(keepingType(logicalNot), "aten::logical_not"),
	numeric.Rules(bitwiseOperator("And"), "aten::bitwise_and", "aten::__and__", "prims::bitwise_and"),
	numeric.Rules(bitwiseOperator("Or"), "aten::bitwise_or", "aten::__or__", "prims::bitwise_or"),
	numeric.Rules(bitwiseOperator("Xor"), "aten::bitwise_xor", "aten::__xor__", "prims::bitwise_xor"),
	numeric.Rules(keepingType(bitwiseNot), "aten::bitwise_not", "prims::bitwise_not"),
	numeric.Rules(numeric.OfPromoted(numeric.ShiftLeft), "aten::bitwise_left_shift", "aten::__lshift__", "prims::shift_left"),
	numeric.Rules(numeric.OfPromoted(numeric.ShiftRight), "aten::bitwise_right_shift", "aten::__rshift__",
		"prims::shift_right_arithmetic"),
)

func logicalOperator(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Op(op, b.Const(dtype.Bool, c.Tensor("self")), b.Const(dtype.Bool, c.Tensor("other")))
	}
}

func logicalNot(b *lower.Builder, x lower.Value) lower.Value { return b.Not(b.Const(dtype.Bool, x)) }

func bitwiseOperator(op string) func(*lower.Builder, lower.Call) lower.Value {
	return numeric.OfPromoted(func(b *lower.Builder, x, y lower.Value) lower.Value {
		if x.Type() == dtype.Bool {
			return b.Op(op, x, y)
		}
		shared := numeric.BitAnd(b, x, y)
		switch op {
		case "Or":
			return b.Add(b.Sub(x, shared), y)
		case "Xor":
			return b.Add(b.Sub(x, shared), b.Sub(y, shared))
		default:
			return shared
		}
	})
}

func bitwiseNot(b *lower.Builder, x lower.Value) lower.Value {
	if x.Type() == dtype.Bool {
		return b.Not(x)
	}
	return numeric.BitNot(b, x)
}
