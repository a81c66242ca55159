package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var einsumShapes = []sdk.Rule{sdk.Shape("Einsum", einsumShape)}

// ellipsisLabel stands for "...", and sorts before the letters.
const ellipsisLabel = '.'

func einsumShape(n *shape.Node) {
	equation := strings.NewReplacer(" ", "", "...", string(ellipsisLabel)).Replace(n.Text("equation"))
	left, result, explicit := strings.Cut(equation, "->")
	terms := strings.Split(left, ",")
	if len(terms) != n.NumInputs() {
		n.Invalid("the equation has %d operands, but the node has %d inputs", len(terms), n.NumInputs())
	}
	labels := map[rune][]sym.Expr{}
	for i, term := range terms {
		bindLabels(n, labels, term, n.In(i))
	}
	if !explicit {
		for _, label := range slices.Sorted(maps.Keys(labels)) {
			if label == ellipsisLabel || strings.Count(left, string(label)) == 1 {
				result += string(label)
			}
		}
	}
	var dims []sym.Expr
	for _, label := range result {
		if labels[label] == nil && label != ellipsisLabel {
			n.Invalid("the equation's result has the label %q, which no operand has", label)
		}
		dims = append(dims, labels[label]...)
	}
	n.Out(0).Set(dims...).SetValue(func() *shape.Value { return einsumValue(n, terms, result, labels) })
}

// einsumValue gives all the operands the axes of the result followed by those that are summed, and multiplies them.
func einsumValue(n *shape.Node, terms []string, result string, labels map[rune][]sym.Expr) *shape.Value {
	ends, rank, kept := map[rune]int{}, 0, 0
	for i, label := range result + string(slices.Sorted(maps.Keys(labels))) {
		if _, placed := ends[label]; !placed {
			rank += len(labels[label])
			ends[label] = rank
		}
		if i < len(result) {
			kept = rank
		}
	}
	factors := make([]*shape.Value, len(terms))
	for i, term := range terms {
		var axes []int
		for _, label := range term {
			count := 1
			if label == ellipsisLabel {
				count = n.In(i).Rank() - len(term) + 1
			}
			for axis := ends[label] - count; axis < ends[label]; axis++ {
				axes = append(axes, axis)
			}
		}
		factors[i] = placeAxes(n, n.In(i).Value(), axes, rank)
	}
	return fold.Contract(n, factors, lower.Axes(kept, rank)...).Cast(n.Out(0).Type())
}

// placeAxes makes x's axis i the axis axes[i] of a tensor of this rank. Where two share one, it takes their diagonal.
func placeAxes(n *shape.Node, x *shape.Value, axes []int, rank int) *shape.Value {
	dims := slices.Repeat([]int64{1}, rank)
	for i, size := range x.Dims() {
		dims[axes[i]] = size
	}
	var perm []int
	for axis := range rank {
		if i := slices.Index(axes, axis); i >= 0 {
			perm = append(perm, i)
		}
	}
	if len(perm) == len(axes) {
		return x.Transpose(perm...).Reshape(dims...)
	}
	return fold.Take(n, x, dims, func(at []int64) (from []int64) {
		for _, axis := range axes {
			from = append(from, at[axis])
		}
		return from
	})
}

// bindLabels broadcasts an operand's dims into those that its labels stand for.
func bindLabels(n *shape.Node, labels map[rune][]sym.Expr, term string, in shape.Input) {
	letters := strings.Replace(term, string(ellipsisLabel), "", 1)
	if strings.ContainsFunc(letters, func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }) {
		n.Invalid("the equation %q may hold only letters, and one ellipsis an operand", n.Text("equation"))
	}
	var dims []sym.Expr
	if letters == term {
		dims = in.OfRank(len(letters))
	} else {
		dims = in.AtLeast(len(letters))
	}
	spare := len(dims) - len(letters)
	for _, label := range term {
		count := 1
		if label == ellipsisLabel {
			count = spare
		}
		labels[label], dims = n.Broadcast(labels[label], dims[:count]), dims[count:]
	}
}
