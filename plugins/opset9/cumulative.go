package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var cumulatives = slices.Concat(
	numeric.Rules(runningTotal("Add"), "aten::cumsum"),
	numeric.Rules(runningTotal("Mul"), "aten::cumprod"),
	numeric.Rules(runningLogSumExp, "aten::logcumsumexp", "aten::_logcumsumexp"),
	numeric.Rules(runningExtreme((*lower.Builder).GreaterEq), "aten::cummax"),
	numeric.Rules(runningExtreme((*lower.Builder).LessEq), "aten::cummin"),
)

func runningTotal(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := numeric.Accumulated(b, c)
		axis, wide := c.Axis("dim", x.Rank()), lower.ComputeType(x.Type())
		if x.Rank() == 0 {
			return x
		}
		if op == "Mul" && wide.IsFloat() {
			wide = dtype.Float64 // a stretch in the middle may overflow float32 where no running product does
		}
		combine := func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Op(op, x, y) }
		return b.Cast(numeric.Accumulate(b, b.Cast(x, wide), x.Dims(), axis, combine), x.Type())
	}
}

func runningLogSumExp(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis := c.Axis("dim", x.Rank())
	if x.Rank() == 0 {
		return x
	}
	return b.Cast(numeric.Accumulate(b, numeric.Widen(b, x), x.Dims(), axis, numeric.LogAddExp), x.Type())
}

// runningExtreme returns the rule for a scan in which the later of two equals wins, and a NaN beats all.
func runningExtreme(beats func(b *lower.Builder, x, y any) lower.Value) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		x := c.Tensor("self")
		axis, dims := c.Axis("dim", x.Rank()), x.Dims()
		if x.Rank() == 0 {
			return []lower.Value{x, b.Const(dtype.Int64, 0)}
		}
		state := []lower.Value{x}
		if c.Wanted(1) {
			state = append(state, b.Expand(numeric.Positions(b, dims, axis), dims...))
		}
		state = numeric.Scan(b, state, dims, axis, func(earlier, later []lower.Value) []lower.Value {
			wins := beats(b, later[0], earlier[0])
			if x.Type().IsFloat() {
				wins = b.Or(wins, numeric.IsNaN(b, later[0]))
			}
			winners := make([]lower.Value, len(later))
			for i := range winners {
				winners[i] = b.Where(wins, later[i], earlier[i])
			}
			return winners
		})
		return append(state, lower.Value{})[:2]
	}
}
