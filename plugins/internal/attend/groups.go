package attend

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
)

// FoldGroups rewrites a match of Pattern whose query heads share their keys, with no fused operator. The heads of a group
// become further rows of one product, so the keys and the values are read once, and not copied for each head.
func FoldGroups(b *lower.Builder, m lower.Match) lower.Value {
	a := Read(b, m)
	queries := a.scoresView(b, a.product.Input(0))
	if a.KeyHeads.Equal(a.Heads) || slices.ContainsFunc(queries.axes[len(queries.axes)-2], func(r role) bool { return r != position }) {
		b.Decline("no head is repeated")
	}
	t, rows := a.product.Result().Type(), a.Heads.FloorDiv(a.KeyHeads).Mul(a.Queries)
	folded := func(x lower.Value) lower.Value { return b.Reshape(x, a.Batch, a.KeyHeads, rows, x.Dim(-1)) }
	query := b.Cast(folded(a.Query.whole.as(b, inHeads)), t)
	if factor := a.Query.factor * a.Key.factor; factor != 1 {
		query = b.Mul(query, factor)
	}
	keys := b.Cast(a.Key.whole.as(b, layout{{batch}, {head, group}, {feature}, {position}}), t)

	// The nodes after each product stay as they are. Those that are built twice are merged.
	scores := b.Reshape(b.Op("MatMul", query, keys), a.product.Result().Dims()...)
	weights, y := a.rebuilt(b, a.mixed.Input(0), a.product.Result(), scores), a.mixed.Result()
	mixed := b.Reshape(b.Op("MatMul", folded(weights), b.Cast(a.Value.whole.as(b, inHeads), y.Type())), y.Dims()...)
	return a.rebuilt(b, m.Root().Result(), y, mixed)
}
