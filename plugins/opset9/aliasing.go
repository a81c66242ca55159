package main

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// These tell whether one call of an operator that may copy gives a view. See viewRules.

func dropsNothing(_ *lower.Builder, c lower.Call) bool { return !c.Bool("train") || c.Float("p") == 0 }

func isRealTensor(_ *lower.Builder, c lower.Call) bool { return !c.Tensor("self").Type().IsComplex() }

// resolvesNothing declines a complex tensor, which is copied only if PyTorch has yet to conjugate it.
func resolvesNothing(b *lower.Builder, c lower.Call) bool {
	if !isRealTensor(b, c) {
		b.Decline("whether it copies a complex tensor was not recorded")
	}
	return true
}

// convertsNothing leaves devices out of account: the reader of a program turns a move to another one into a copy.
func convertsNothing(b *lower.Builder, c lower.Call) bool {
	from := c.Tensor("self").Type()
	to := c.Type("dtype", from)
	if c.Has("other") {
		to = c.Tensor("other").Type()
	}
	if from == dtype.Unknown || to == dtype.Unknown {
		b.Decline("whether it copies depends on types, which were not recorded")
	}
	if to != from || c.Has("copy") && c.Bool("copy") {
		return false
	}
	return !c.Has("memory_format") || c.String("memory_format") == "preserve_format" || keepsLayout(b, c)
}

// strides is the sizes and strides of a tensor, at the example or at any size.
type strides struct{ sizes, steps []sym.Expr }

// byStrides answers from a condition on the strides of a tensor and of the result. Where that depends on dynamic sizes,
// it answers as PyTorch did at the example, and adds the guard under which PyTorch does the same.
func byStrides(b *lower.Builder, c lower.Call, x lower.Value, isView func(in, out strides) lower.Condition) bool {
	in, out := c.Layout(x), c.ResultLayout(0)
	atExample := func(l lower.Layout) strides { return strides{sym.Ints(l.Sizes...), sym.Ints(l.Strides...)} }
	view := isView(atExample(in), atExample(out)).Truth() == sym.Yes
	if in.DynamicStrides == nil || out.DynamicStrides == nil {
		// An axis of size 1 is what makes a copy needless.
		for axis, dim := range x.Dims() {
			if single := lower.Equal(dim, sym.Int(1)); !dim.IsUnknown() && view == (in.Sizes[axis] == 1) {
				b.Guard(holdsIf(view, single))
			}
		}
		return view
	}
	condition := isView(strides{in.DynamicSizes, in.DynamicStrides}, strides{out.DynamicSizes, out.DynamicStrides})
	if condition.Truth() != sym.Maybe {
		return condition.Truth() == sym.Yes
	}
	b.Guard(holdsIf(view, condition))
	return view
}

// holdsIf returns a condition if it is to hold, and otherwise its opposite.
func holdsIf(holds bool, condition lower.Condition) lower.Condition {
	if holds {
		return condition
	}
	return condition.Not()
}

func isSingle(size sym.Expr) lower.Condition { return lower.AtMost(size, sym.Int(1)) }

// sameSteps holds if two tensors with the same sizes lie in memory alike.
func sameSteps(in, out strides) lower.Condition {
	var axes []lower.Condition
	for i, size := range in.sizes[:min(len(in.sizes), len(out.steps))] {
		axes = append(axes, lower.Any(isSingle(size), equalUnlessEmpty(in.steps[i], out.steps[i])))
	}
	return lower.All(axes...)
}

// equalUnlessEmpty compares strides, which PyTorch records with max(1, size) for each size. No write to an empty
// tensor can be seen, so those do not count.
func equalUnlessEmpty(a, b sym.Expr) lower.Condition {
	return lower.Equal(a.AssumingPositive(), b.AssumingPositive())
}

// keepsLayout serves the operators that copy only to change the strides.
func keepsLayout(b *lower.Builder, c lower.Call) bool {
	return byStrides(b, c, c.Tensor("self"), sameSteps)
}

func keepsSizes(b *lower.Builder, c lower.Call) bool {
	return byStrides(b, c, c.Tensor("self"), func(in, out strides) lower.Condition {
		same := []lower.Condition{lower.Equal(sym.Int(int64(len(in.sizes))), sym.Int(int64(len(out.sizes))))}
		for i := range min(len(in.sizes), len(out.sizes)) {
			same = append(same, lower.Equal(in.sizes[i], out.sizes[i]))
		}
		return lower.All(same...)
	})
}

// skipsNoGap holds if the even spacing of a tensor's elements breaks only where an axis of the result ends.
func skipsNoGap(in, out strides) lower.Condition {
	var pairs []lower.Condition
	for outer := range in.sizes {
		count := sym.Product(in.sizes[outer+1:]...)
		harmless := []lower.Condition{isSingle(in.sizes[outer])}
		for axis := range out.sizes {
			harmless = append(harmless, lower.Equal(count, sym.Product(out.sizes[axis+1:]...)))
		}
		// The gap is to the next axis inward that is longer than 1.
		for inner := outer + 1; inner < len(in.sizes); inner++ {
			even := equalUnlessEmpty(in.steps[outer], in.steps[inner].Mul(in.sizes[inner]))
			pairs = append(pairs, lower.Any(lower.Any(harmless...), isSingle(in.sizes[inner]), even))
			harmless = append(harmless, isSingle(in.sizes[inner]).Not())
		}
	}
	return lower.All(pairs...)
}

func reshapesInPlace(b *lower.Builder, c lower.Call) bool {
	return byStrides(b, c, c.Tensor("self"), skipsNoGap)
}

// isRowMajor holds if the first tensor has no gaps, and its last axis is innermost.
func isRowMajor(in, _ strides) lower.Condition {
	dense := strides{in.sizes, make([]sym.Expr, len(in.sizes))}
	for axis := range in.sizes {
		dense.steps[axis] = sym.Product(in.sizes[axis+1:]...)
	}
	return sameSteps(in, dense)
}

func takesOne(_ *lower.Builder, c lower.Call) bool { return len(c.Tensors(c.Arg(0))) == 1 }

func takesOneDense(b *lower.Builder, c lower.Call) bool {
	return takesOne(b, c) && byStrides(b, c, viewedTensor(c), isRowMajor)
}

// staysInside declines an as_strided that can see memory that its argument does not cover.
func staysInside(b *lower.Builder, c lower.Call) bool {
	in, out := c.Layout(c.Tensor("self")), c.ResultLayout(0)
	count, last := int64(1), out.Offset
	for _, size := range in.Sizes {
		count *= size
	}
	for i, size := range out.Sizes {
		last += (size - 1) * out.Strides[i]
	}
	if !byStrides(b, c, c.Tensor("self"), isRowMajor) || in.Offset != 0 || last >= count && !slices.Contains(out.Sizes, 0) {
		b.Decline("it reads the memory under a view, which is not laid out as the view is")
	}
	for axis, size := range c.Sizes("size") {
		declineIfSingle(b, size, out.Sizes[axis])
	}
	return true
}

// hidesNoOverlap serves unfold, whose windows overlap if they are longer than the step.
func hidesNoOverlap(b *lower.Builder, c lower.Call) bool {
	if x := c.Tensor("self"); x.Rank() > 0 && c.Size("size").LessEq(c.Size("step")) != sym.Yes {
		axis := c.Axis("dimension", x.Rank())
		declineIfSingle(b, x.Dim(axis), c.ResultLayout(0).Sizes[axis])
	}
	return true
}

// declineIfSingle declines a view with one element on an axis that can grow. Overlap is judged at the example's sizes.
func declineIfSingle(b *lower.Builder, size sym.Expr, atExample int64) {
	if _, fixed := size.Const(); !fixed && atExample == 1 {
		b.Decline("its elements may be one place in memory at other sizes; clone() it first")
	}
}

// sumsNothing holds for an einsum that only rearranges one tensor, or takes its diagonals.
func sumsNothing(_ *lower.Builder, c lower.Call) bool {
	tensors := c.Tensors("tensors")
	if len(tensors) != 1 {
		return false
	}
	from, to, explicit := strings.Cut(strings.ReplaceAll(c.String("equation"), " ", ""), "->")
	labels := strings.ReplaceAll(from, ".", "")
	for _, label := range labels {
		if explicit && !strings.ContainsRune(to, label) || !explicit && strings.Count(labels, string(label)) > 1 {
			return false
		}
	}
	return !explicit || strings.Contains(to, "...") || tensors[0].Rank() == len(labels)
}
