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

	// The nodes after the first product stay as they are.
	built := map[lower.Value]lower.Value{a.product.Result(): b.Reshape(b.Op("MatMul", query, keys), a.product.Result().Dims()...)}
	var rebuild func(v lower.Value) lower.Value
	rebuild = func(v lower.Value) lower.Value {
		n := m.Producer(v)
		switch {
		case !built[v].IsNone():
		case !a.reaches(v, a.product.Result()):
			return v
		case n == a.mixed:
			values := b.Cast(a.Value.whole.as(b, inHeads), v.Type())
			built[v] = b.Reshape(b.Op("MatMul", folded(rebuild(n.Input(0))), values), v.Dims()...)
		default:
			node := n.Copy()
			for i, x := range node.Inputs {
				node.Inputs[i] = rebuild(x)
			}
			built[v] = b.Declare(b.Emit(node)[0], v.Type(), v.Dims()...)
		}
		return built[v]
	}
	return rebuild(m.Root().Result())
}
