// Package store holds the rules that store weights in fewer bits in standard ONNX, and what the rules for
// ONNX Runtime's operators share with them.
//
// A rule here declines without a reason where a weight is better left as it is. One that gives a reason refuses the model.
package store

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// The formats that --weights takes.
const (
	Int4    = "int4"
	Int8    = "int8"
	Float16 = "float16"
)

const (
	// Block is how many weights share a scale, where an operator has blocks.
	Block = 32
	// minCount is the least number of elements that are worth their scales and nodes.
	minCount = 1024
	// minSide keeps out a matrix whose rows are too short to share a scale, and one that has only a few outputs, such as
	// a router or a classifier. Those are small, and an error in them counts for much.
	minSide = 16
)

// Bits returns the width of an integer format.
func Bits(format string) int {
	if format == Int4 {
		return 4
	}
	return 8
}

// Rules returns those for the standard operators.
func Rules() []sdk.Rule {
	rules := []sdk.Rule{
		sdk.Store("tied_weight", "", pattern.Op("MatMul", tiedInput, widening(tiedTranspose)), readTied).
			Example("MatMul(Gather(w: f32[128,64]=..., i: i64[B,S]), Transpose(w))"),
		sdk.Store("prequantized_int4", "", Prequantized, repackedProduct).Since(blocksSince).Example(PrequantizedExample),
		sdk.Store("matrix_int4", Int4, Products, blockedProduct).Example("MatMul(x: f32[B,64], f32[64,32]=...)").Since(blocksSince),
	}
	for _, format := range []string{Int4, Int8, Float16} {
		rules = append(rules,
			sdk.Store("table_"+format, format, Lookups, func(b *lower.Builder, m lower.Match) lower.Value { return lookUp(b, m, format) }),
			sdk.Store("layer_"+format, format, Layers, func(b *lower.Builder, m lower.Match) []lower.Value { return Layer(b, m, format, false) }),
		)
	}
	return rules
}

// IsLarge reports whether v is a constant of floats that is worth narrowing.
func IsLarge(m lower.Match, v lower.Value) bool {
	if !m.IsConstant(v) || !v.Type().IsFloat() || !v.Type().Computable() || v.Rank() < 2 {
		return false
	}
	count, _ := v.Count().Const()
	return count >= minCount
}

// widening matches p, or a Cast of it, as a model has where it computes in a wider type than it stores.
func widening(p *pattern.Pattern) *pattern.Pattern {
	return pattern.Either(p, pattern.Op("Cast", p).Shared())
}

// widens reports whether a float of one type is the same number in another.
func widens(from, to dtype.Type) bool {
	return from == to || from.IsFloat() && to.IsFloat() && from.Bits() < to.Bits()
}

// isWide reports whether a matrix of these dims is fit for integers.
func isWide(dims ...sym.Expr) bool {
	return !slices.ContainsFunc(dims, func(d sym.Expr) bool { return d.Less(sym.Int(minSide)) == sym.Yes })
}

// Size returns a dim of a constant.
func Size(dim sym.Expr) int {
	n, _ := dim.Const()
	return int(n)
}

// Leave ends a rule, and leaves the weight as it is or to the next rule.
func Leave(b *lower.Builder) { b.Decline("") }

// halved returns a weight as float16, unless it is as narrow already.
func halved(b *lower.Builder, w lower.Value) lower.Value {
	if w.Type().Bits() <= 16 {
		Leave(b)
	}
	return b.Pack(w, dtype.Float16, w, "")
}
