package attend

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// This file puts the outputs of a fused operator in the place of the nodes that were read.

// Outputs returns how many a fused operator needs: the result, and the cache if there is one.
func (a *Attention) Outputs() int {
	if a.Cached() {
		return 3
	}
	return 1
}

// Finish returns what replaces the root, given the outputs of a fused operator. The first is in heads, or has them joined.
// zeroes says that it has zeros for a query without keys.
func (a *Attention) Finish(b *lower.Builder, outputs []lower.Value, zeroes bool) lower.Value {
	for i, o := range []Operand{a.Key, a.Value}[:len(outputs)-1] {
		for _, v := range append(o.passed, o.Present) {
			if a.match.Wanted(v) {
				a.match.Replace(v, a.rebuilt(b, v, o.Present, outputs[1+i]))
			}
		}
	}
	y, open, root := outputs[0], a.openRows(b, zeroes), a.match.Root().Result()
	if y.Rank() == 3 {
		if !open.IsNone() && open.heads().Is(1) {
			y, open = a.keeping(b, y, open.as(b, joined)), view{}
		}
		y = b.Transpose(b.Reshape(y, a.Batch, a.Queries, a.Heads, a.Value.Width()), 0, 2, 1, 3)
	}
	if !open.IsNone() {
		y = a.keeping(b, y, open.as(b, inHeads))
	}
	if root.Rank() != 4 || !root.Dim(1).Equal(a.Heads) {
		y = b.Reshape(y, root.Dims()...)
	}
	return b.Cast(y, root.Type())
}

func (a *Attention) keeping(b *lower.Builder, y, rows lower.Value) lower.Value {
	if a.finite {
		return b.Mul(y, b.Cast(rows, a.Type))
	}
	return b.Where(rows, y, 0)
}

// PaddingFill returns the bias that a fused operator is to give a key which is not Kept. Where rows without keys are
// zeroed afterwards it is finite, so that a product can do that, which is several times faster than a Where.
func (a *Attention) PaddingFill() float64 {
	if a.finite = a.zeroes && a.Type == dtype.Float32; a.finite {
		return max(a.Mask.Fill, -math.MaxFloat32)
	}
	return a.Mask.Fill
}

// rebuilt returns v as the match's nodes compute it from another value in place of old.
func (a *Attention) rebuilt(b *lower.Builder, v, old, other lower.Value) lower.Value {
	built := map[lower.Value]lower.Value{old: other}
	var build func(v lower.Value) lower.Value
	build = func(v lower.Value) lower.Value {
		if again, ok := built[v]; ok {
			return again
		} else if !a.reaches(v, old) {
			return v
		}
		node := a.match.Producer(v).Copy()
		for i, x := range node.Inputs {
			node.Inputs[i] = build(x)
		}
		built[v] = b.Declare(b.Emit(node)[0], v.Type(), v.Dims()...)
		return built[v]
	}
	return build(v)
}

// openRows returns which rows of a fused operator's result are kept. It is None for all.
func (a *Attention) openRows(b *lower.Builder, zeroed bool) view {
	given := a.open
	if a.openIsImplied {
		given = view{}
	}
	alwaysFinite := a.Mask.Exact && a.Mask.gates == 1 && !math.IsInf(a.Mask.Fill, -1)
	if zeroed || !a.zeroes || a.Mask.Unpadded() || alwaysFinite || b.Plain() {
		return given
	}
	var open lower.Value
	if a.Mask.OnlyPadded() {
		open = b.Unsqueeze(b.Greater(b.Reduce("ReduceSum", b.Cast(a.Kept(b), dtype.Float32), []int{1}, true), 0), 2, 3)
	} else {
		open = b.Greater(b.Reduce("ReduceMax", a.Bias(b), []int{3}, true), math.Inf(-1))
	}
	if !given.IsNone() {
		open = b.And(open, given.as(b, inHeads))
	}
	return viewInHeads(open, open.Dims()...)
}
