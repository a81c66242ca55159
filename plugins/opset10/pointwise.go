package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/lower"
)

var pointwise = slices.Concat(
	numeric.Since(10, numeric.Rules(numeric.OfPromoted(truncatedMod), "aten::fmod", "prims::fmod")),
	numeric.Since(10, numeric.Rules(numeric.OfPromoted(flooredMod), "aten::remainder", "prims::remainder")),
	numeric.Since(10, numeric.Rules(infinityTest(true, true), "aten::isinf")),
	numeric.Since(10, numeric.Rules(infinityTest(false, true), "aten::isposinf")),
	numeric.Since(10, numeric.Rules(infinityTest(true, false), "aten::isneginf")),
	numeric.Since(11, numeric.Rules(roundToEven, "aten::round.default", "prims::round")),
	numeric.Since(11, numeric.Rules(numeric.Cumulative("CumSum"), "aten::cumsum")),
)

func truncatedMod(b *lower.Builder, x, y lower.Value) lower.Value {
	return b.Op("Mod", x, y, lower.Attrs{"fmod": 1})
}

func flooredMod(b *lower.Builder, x, y lower.Value) lower.Value {
	if x.Type().IsFloat() {
		b.Decline("Mod takes the divisor's sign only for integers")
	}
	return b.Op("Mod", x, y, lower.Attrs{"fmod": 0})
}

func infinityTest(negative, positive bool) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		if !x.Type().IsFloat() {
			b.Decline("IsInf does not take %s", x.Type())
		}
		return b.Op("IsInf", x, lower.Attrs{"detect_negative": negative, "detect_positive": positive})
	}
}

func roundToEven(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	if !x.Type().IsFloat() {
		return x
	}
	return b.Op("Round", x)
}
