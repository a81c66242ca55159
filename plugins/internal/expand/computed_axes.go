package expand

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Later opsets take a list of axes as an input, which may be known only when the model runs. These do the same with
// an attribute, by computing a shape that puts the chosen axes in fixed places.

// hasComputedAxes reports whether a node's second input, which lists axes, is known only at run time.
func hasComputedAxes(n *lower.MatchedNode) bool {
	if isAbsent(n.Input(1)) {
		return false
	}
	_, constant := n.Input(1).Fact().Floats()
	return !constant
}

// chosen returns a vector with 1 for each of so many axes that the list names, and 0 for the others.
func chosen(b *lower.Builder, axes lower.Value, rank int) lower.Value {
	if axes.Dim(0).Greater(size(0)) != sym.Yes {
		b.Decline("its list of axes may be empty, which has a meaning of its own")
	}
	named := b.Equal(b.Unsqueeze(wrapped(b, axes, size(rank)), 1), b.Iota(rank))
	return b.Reduce("ReduceSum", b.Cast(named, dtype.Int64), []int{0}, false)
}

// reshapeTo is Reshape where a 0 in the shape means 0. As -1 it is computed, and the run fails if there are several.
func reshapeTo(b *lower.Builder, x, shape lower.Value) lower.Value {
	return b.Op("Reshape", x, b.Where(b.Equal(shape, 0), -1, shape))
}

func withoutAxes(b *lower.Builder, x, flags lower.Value) lower.Value {
	return reshapeTo(b, x, b.Op("Compress", b.Op("Shape", x), b.Equal(flags, 0), lower.Attrs{"axis": 0}))
}

// reduceComputedAxes splits each axis into one that is reduced and one that is kept, either of which is 1.
func reduceComputedAxes(b *lower.Builder, n *lower.MatchedNode, x lower.Value) lower.Value {
	n.Ignore("noop_with_empty_axes")
	rank := x.Rank()
	flags, dims := chosen(b, n.Input(1), rank), b.Op("Shape", x)
	kept := b.Equal(flags, 0)
	pairs := b.Concat(1, b.Unsqueeze(b.Where(kept, 1, dims), 1), b.Unsqueeze(b.Where(kept, dims, 1), 1))
	reduced := make([]int, rank)
	for i := range reduced {
		reduced[i] = 2 * i
	}
	y := b.Reduce(n.Op(), reshapeTo(b, x, b.Reshape(pairs, size(2*rank))), reduced, false)
	if n.Int("keepdims") == 0 {
		return withoutAxes(b, y, flags)
	}
	return y
}

func respellSqueeze(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	x := n.Input(0)
	switch {
	case !descends(b, n, 13) || !hasComputedAxes(n):
		return b.Respell(n, changes)
	case n.Op() == "Squeeze":
		return []lower.Value{withoutAxes(b, x, chosen(b, n.Input(1), x.Rank()))}
	}
	old := b.Sub(1, chosen(b, n.Input(1), x.Rank()+number(b, n.Input(1).Dim(0), "number of axes")))
	places := b.Mul(b.Call("aten::cumsum", old, 0), old) // of each old dim from 1 on, and 0 for a new one
	return []lower.Value{reshapeTo(b, x, b.Gather(b.Concat(0, b.Ints(1), b.Op("Shape", x)), 0, places))}
}
