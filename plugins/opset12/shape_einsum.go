package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk"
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
	n.Out(0).Set(dims...)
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
