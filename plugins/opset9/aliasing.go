package main

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// These tell whether one call of an operator that may copy gives a view. See viewRules.

func dropsNothing(_ *lower.Builder, c lower.Call) bool { return !c.Bool("train") || c.Float("p") == 0 }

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

// keepsLayout serves the operators that copy only to change the strides.
func keepsLayout(_ *lower.Builder, c lower.Call) bool {
	in, out := c.Layout(c.Tensor("self")), c.ResultLayout(0)
	for i, size := range in.Sizes {
		if size > 1 && i < len(out.Strides) && in.Strides[i] != out.Strides[i] {
			return false
		}
	}
	return true
}

func keepsSizes(_ *lower.Builder, c lower.Call) bool {
	return slices.Equal(c.Layout(c.Tensor("self")).Sizes, c.ResultLayout(0).Sizes)
}

// gaps lists where the even spacing of a tensor's elements breaks: after how many of them, from the innermost axis out.
func gaps(l lower.Layout) []int64 {
	var after []int64
	count, next := int64(1), int64(0)
	for i, size := range slices.Backward(l.Sizes) {
		if size == 1 {
			continue
		}
		if count > 1 && l.Strides[i] != next {
			after = append(after, count)
		}
		count, next = count*size, size*l.Strides[i]
	}
	return after
}

// reshapesInPlace holds if no new axis has to step over a gap.
func reshapesInPlace(_ *lower.Builder, c lower.Call) bool {
	open, count := gaps(c.Layout(c.Tensor("self"))), int64(1)
	for _, size := range slices.Backward(c.ResultLayout(0).Sizes) {
		if count *= size; len(open) > 0 && open[0] == count {
			open = open[1:]
		}
	}
	return len(open) == 0
}

func isDense(l lower.Layout) bool {
	count := int64(1)
	for i, size := range slices.Backward(l.Sizes) {
		if size != 1 && l.Strides[i] != count {
			return false
		}
		count *= size
	}
	return true
}

func takesOne(_ *lower.Builder, c lower.Call) bool { return len(c.Tensors(c.Arg(0))) == 1 }

func takesOneDense(b *lower.Builder, c lower.Call) bool {
	return takesOne(b, c) && isDense(c.Layout(viewedTensor(c)))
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
	if !isDense(in) || in.Offset != 0 || last >= count && !slices.Contains(out.Sizes, 0) {
		b.Decline("it reads the memory under a view, which is not laid out as the view is")
	}
	return true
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
