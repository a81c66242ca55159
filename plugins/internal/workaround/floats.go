package workaround

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// This file is for a runtime that holds every tensor as floats, in at least two axes.

const (
	rounding     = "Floor|Ceil|Round"
	broadcasting = "Add|Sub|Mul|Div|Pow|Min|Max|Equal|Less|LessOrEqual|Greater|GreaterOrEqual|Where"
)

var mask = pattern.Constant()

var floats = []sdk.Rule{
	named("float_masks", pattern.Op("Where", mask, pattern.Rest), chooseByComparison, "Where(bool[2]=[True,False], x: f32[B,2], y: f32[B,2])"),
	named("equal_ranks", pattern.Op(broadcasting, pattern.Computed(), pattern.Rest).Commutative(), raiseRanks, "Add(x: f32[B,2], y: f32[2])"),
	named("spelled_truncation", pattern.Op("Div|Cast", pattern.Rest).Traced(rounding+"|Where|Reshape|Cast"), truncate, "Div(x: i64[B], y: i64[B])"),
}

// chooseByComparison does without a constant of bools. It compares a computed 0 or 1 with bounds that lie beside both.
func chooseByComparison(b *lower.Builder, m lower.Match) lower.Value {
	n := m.Root()
	computed := n.Input(1)
	if n.IsConstant(1) {
		computed = n.Input(2)
	}
	if m.IsConstant(computed) {
		return b.Fold(b.Where(n.Input(0), n.Input(1), n.Input(2)))
	}
	bit := b.Cast(b.Greater(b.Cast(computed, dtype.Float32), 0), dtype.Float32)
	bounds := b.Fold(b.Where(n.Input(0), b.Const(dtype.Float32, -1), b.Const(dtype.Float32, 2)))
	return b.Where(b.Greater(bit, bounds), n.Input(1), n.Input(2))
}

// raiseRanks broadcasts no computed vector, for a runtime that takes one for a column.
func raiseRanks(b *lower.Builder, m lower.Match) lower.Value {
	n, node := m.Root(), m.Root().Copy()
	rank := n.Result().Rank()
	for i, in := range node.Inputs {
		if in.Rank() == 1 && (rank == 1 || !n.IsConstant(i)) && !sym.EqualAll(n.Result().Dims(), sym.Ones(1)) {
			node.Inputs[i] = b.Reshape(in, append(sym.Ones(max(rank-1, 1)), in.Dim(0))...)
		}
	}
	if _, isSize := n.Result().Fact().Elements(); isSize || slices.Equal(node.Inputs, n.Inputs()) {
		b.Decline("")
	}
	return b.Reshape(b.Emit(node)[0], n.Result().Dims()...)
}

// truncate drops fractions by nodes of their own, for a runtime that holds integers as floats.
func truncate(b *lower.Builder, m lower.Match) lower.Value {
	n, x := m.Root(), m.Root().Input(0)
	switch n.Copy(); {
	case !n.Result().Type().IsInt(), n.Op() == "Cast" && (!x.Type().IsFloat() || isWhole(m, x)):
		b.Decline("")
	case n.Op() == "Div":
		x = b.Div(b.Cast(x, dtype.Float64), b.Cast(n.Input(1), dtype.Float64))
	}
	return b.Cast(numeric.Trunc(b, x), n.Result().Type())
}

func isWhole(m lower.Match, x lower.Value) bool {
	from := m.Producer(x)
	if from != nil && (from.Op() == "Reshape" || from.Op() == "Cast") {
		return isWhole(m, from.Input(0))
	} else if from != nil && from.Op() == "Where" {
		return isWhole(m, from.Input(1)) && isWhole(m, from.Input(2))
	}
	return from != nil && slices.Contains(strings.Split(rounding, "|"), from.Op())
}
