package attend

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// role is what an index into a tensor means. A head is split into head and group where query heads share their keys.
// In scores and masks, position is the query's and feature is the key's.
type role int

const (
	batch role = iota
	head
	group
	position
	feature
	roleCount
)

// layout gives the roles that each axis merges, the outermost first.
type layout [][]role

var (
	inHeads = layout{{batch}, {head, group}, {position}, {feature}}
	joined  = layout{{batch}, {position}, {head, group, feature}}
)

// view is a tensor whose axes have a known meaning. Its layout leaves out the roles of size 1.
type view struct {
	lower.Value
	axes layout
	size [roleCount]sym.Expr
}

// viewInHeads returns the view of a tensor [batch, heads, positions, features].
func viewInHeads(x lower.Value, dims ...sym.Expr) view {
	return view{Value: x, size: [roleCount]sym.Expr{dims[0], dims[1], sym.Int(1), dims[2], dims[3]}}.laidOut(inHeads)
}

func (w view) laidOut(axes layout) view {
	w.axes = make(layout, len(axes))
	for i, roles := range axes {
		w.axes[i] = slices.DeleteFunc(slices.Clone(roles), func(r role) bool { return w.size[r].Is(1) })
	}
	return w
}

func (w view) has(r role) bool  { return !w.size[r].Is(1) }
func (w view) heads() sym.Expr  { return w.size[head].Mul(w.size[group]) }
func (w view) order() []role    { return slices.Concat(w.axes...) }
func (w view) is(l layout) bool { return slices.EqualFunc(w.axes, w.laidOut(l).axes, slices.Equal) }

// ordered reports whether the elements lie as they do in a layout, so that a Reshape gives it.
func (w view) ordered(l layout) bool { return slices.Equal(w.order(), w.laidOut(l).order()) }

func (w view) dimsOf(axes layout) []sym.Expr {
	dims := sym.Ones(len(axes))
	for i, roles := range axes {
		for _, r := range roles {
			dims[i] = dims[i].Mul(w.size[r])
		}
	}
	return dims
}

// as returns the tensor in another layout, which has all its roles.
func (w view) as(b *lower.Builder, axes layout) lower.Value {
	to := w.laidOut(axes)
	if perm := permutation(w.axes, to.axes); perm != nil && !w.ordered(axes) {
		return b.Declare(b.Transpose(w.Value, perm...), w.Type(), w.dimsOf(axes)...)
	}
	x := w.Value
	if !w.ordered(axes) {
		apart := slices.Collect(slices.Chunk(w.order(), 1))
		x = b.Transpose(b.Reshape(x, w.dimsOf(apart)...), permutation(apart, slices.Collect(slices.Chunk(to.order(), 1)))...)
	}
	return b.Reshape(x, w.dimsOf(axes)...)
}

// permutation returns the perm of a Transpose between two layouts, or nil.
func permutation(from, to layout) (perm []int) {
	for _, roles := range to {
		for i := range from {
			if slices.Equal(from[i], roles) && !slices.Contains(perm, i) {
				perm = append(perm, i)
				break
			}
		}
	}
	if len(perm) != len(from) || len(perm) != len(to) {
		return nil
	}
	return perm
}

// reshaped returns the view of x, which has the same elements in the same order.
func (w view) reshaped(x lower.Value) (view, bool) {
	if !x.Fact().Ranked {
		return w, false
	}
	if whole, ok := w.regrouped(x, w.order()); ok || w.has(group) {
		return whole, ok
	}
	heads, _ := w.size[head].Const()
	for groups := int64(2); groups < heads; groups++ {
		if heads%groups == 0 {
			split := w
			split.size[head], split.size[group] = sym.Int(heads/groups), sym.Int(groups)
			if split, ok := split.regrouped(x, slices.Insert(w.order(), slices.Index(w.order(), head)+1, group)); ok {
				return split, true
			}
		}
	}
	return w, false
}

func (w view) regrouped(x lower.Value, order []role) (view, bool) {
	w.Value, w.axes = x, make(layout, x.Rank())
	for i, d := range x.Dims() {
		for product := sym.Int(1); !product.Equal(d); order = order[1:] {
			if len(order) == 0 {
				return w, false
			}
			w.axes[i], product = append(w.axes[i], order[0]), product.Mul(w.size[order[0]])
		}
	}
	return w, len(order) == 0
}

// broadcast returns the view of x, whose dims broadcast to those of w.
func (w view) broadcast(x lower.Value) (view, bool) {
	if !x.Fact().Ranked {
		return w, false
	}
	return w.broadcastDims(x, x.Dims())
}

func (w view) broadcastDims(x lower.Value, dims []sym.Expr) (view, bool) {
	missing := len(w.axes) - len(dims)
	if missing < 0 {
		return w, false
	}
	own := w.dimsOf(w.axes)
	for i, d := range slices.Concat(sym.Ones(missing), dims) {
		if !d.Is(1) && !d.Equal(own[i]) {
			return w, false
		}
		for _, r := range w.axes[i] {
			if d.Is(1) {
				w.size[r] = d
			}
		}
	}
	w.Value = x
	return w.laidOut(w.axes[missing:]), true
}

// before returns the view of the first input of n, if n computes w from it by moving or repeating elements.
func (w view) before(n *lower.MatchedNode) (view, bool) {
	switch x := n.Input(0); n.Op() {
	case "Reshape", "Flatten", "Squeeze", "Unsqueeze":
		return w.reshaped(x)
	case "Expand", "Tile":
		return w.broadcast(x)
	case "Transpose":
		perm, axes := n.Ints("perm"), make(layout, len(w.axes))
		for i, axis := range perm {
			axes[axis] = w.axes[i]
		}
		w.Value, w.axes = x, axes
		return w, len(perm) == len(axes)
	}
	return w, false
}

// unmoved goes back through the nodes that only move or repeat elements.
func unmoved(m lower.Match, w view) (view, *lower.MatchedNode, string) {
	for {
		n, op := producer(m, w.Value)
		if op == "" {
			return w, n, op
		}
		earlier, ok := w.before(n)
		if !ok {
			return w, n, op
		}
		w = earlier
	}
}
