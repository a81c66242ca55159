// Package einsum reads the equation of aten::einsum into a form without ellipses or an implied output.
package einsum

import (
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Term is a tensor with a label for each axis.
type Term struct {
	lower.Value
	Labels []int
}

// Read returns the call's operands, in the type of its result, and the labels of its result.
// A letter's label is its code. The axes under an ellipsis get negative labels, -1 for the last.
func Read(b *lower.Builder, c lower.Call) (terms []Term, output []int) {
	c.Ignore("path") // the order of contraction
	tensors := c.Tensors("tensors")
	left, right, explicit := strings.Cut(strings.ReplaceAll(c.String("equation"), " ", ""), "->")
	subscripts := strings.Split(left, ",")
	if len(subscripts) != len(tensors) {
		b.Fail("the equation has %d operands and the call %d", len(subscripts), len(tensors))
	}
	uses, covered := map[int]int{}, 0
	for i, x := range tensors {
		extra := max(x.Rank()-len(strings.Replace(subscripts[i], "...", "", 1)), 0)
		term := Term{x, labels(subscripts[i], extra)}
		if len(term.Labels) != x.Rank() {
			b.Fail("the subscripts %q do not fit rank %d", subscripts[i], x.Rank())
		}
		for _, label := range term.Labels {
			uses[label]++
		}
		terms, covered = append(terms, term), max(covered, extra)
	}
	output = labels(right, covered)
	if !explicit {
		output = slices.DeleteFunc(slices.Sorted(maps.Keys(uses)), func(label int) bool { return label > 0 && uses[label] > 1 })
	}
	t := lower.ResultType(tensors...)
	if len(terms) == 1 && len(output) < len(uses) && (t.IsInt() || t == dtype.Bool) {
		t = dtype.Int64 // PyTorch calls sum, which widens them
	}
	for i, term := range terms {
		terms[i].Value = b.Cast(term.Value, t)
	}
	return terms, output
}

func labels(subscripts string, covered int) []int {
	var found []int
	for i, letters := range strings.SplitN(subscripts, "...", 2) {
		if i == 1 {
			found = append(found, lower.Axes(-covered, 0)...)
		}
		for _, letter := range letters {
			found = append(found, int(letter))
		}
	}
	return found
}
