package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var pointwise = slices.Concat(
	numeric.Since(18, numeric.Rules(bitwise("And"), "aten::bitwise_and", "aten::__and__", "prims::bitwise_and")),
	numeric.Since(18, numeric.Rules(bitwise("Or"), "aten::bitwise_or", "aten::__or__", "prims::bitwise_or")),
	numeric.Since(18, numeric.Rules(bitwise("Xor"), "aten::bitwise_xor", "aten::__xor__", "prims::bitwise_xor")),
	numeric.Since(18, numeric.Rules(bitwiseNot, "aten::bitwise_not", "prims::bitwise_not")),
	numeric.Since(18, numeric.Rules(numeric.OfFloat(numeric.Activation("Mish", nil)), "aten::mish")),
	numeric.Since(20, numeric.Rules(gelu, "aten::gelu")),
	numeric.Since(26, numeric.Rules(numeric.Cumulative("CumProd"), "aten::cumprod")),
)

// bitwiseName returns the operator that does for type t what a logical one does for bool.
func bitwiseName(logical string, t dtype.Type) string {
	if t == dtype.Bool {
		return logical
	}
	return "Bitwise" + logical
}

func bitwise(logical string) func(*lower.Builder, lower.Call) lower.Value {
	return numeric.OfPromoted(func(b *lower.Builder, x, y lower.Value) lower.Value {
		return b.Op(bitwiseName(logical, x.Type()), x, y)
	})
}

func bitwiseNot(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Op(bitwiseName("Not", x.Type()), x)
}

func gelu(b *lower.Builder, c lower.Call) lower.Value {
	return numeric.Activation("Gelu", lower.Attrs{"approximate": c.String("approximate")})(b, c.Tensor("self"))
}
