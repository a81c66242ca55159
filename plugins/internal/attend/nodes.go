package attend

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// This file has the small questions that all the readers ask of matched nodes.

// readAll marks the attributes of the matched nodes as read. This package looks at those that matter.
func readAll(m lower.Match) {
	for _, n := range m.Nodes() {
		n.Copy()
	}
}

// producer returns the node of the match that computes v, and its operator, which is empty if there is none.
func producer(m lower.Match, v lower.Value) (*lower.MatchedNode, string) {
	if n := m.Producer(v); n != nil && v.Fact().Ranked {
		return n, n.Op()
	}
	return nil, ""
}

// numbers returns a list that is an input of n or, at early opsets, an attribute.
func numbers(n *lower.MatchedNode, input int, attribute string) (list []int64, known bool) {
	if n.Input(input).IsNone() {
		return slices.Clone(n.Attr(attribute).GetInts()), true
	}
	elements, known := n.Input(input).Fact().Elements()
	list, constant := sym.Consts(elements)
	return list, known && constant
}

// scaled splits a product or a quotient into a tensor and a constant factor.
func scaled(n *lower.MatchedNode) (x lower.Value, factor float64, ok bool) {
	for i := range 2 {
		x = n.Input(i)
		if factor, ok = n.Input(1 - i).Const(); !ok || !x.Fact().Ranked || x.Rank() != n.Result().Rank() {
			continue
		}
		if n.Op() == "Mul" {
			return x, factor, true
		} else if n.Op() == "Div" && i == 0 && factor != 0 {
			return x, 1 / factor, true
		}
	}
	return x, 0, false
}

func isLastAxis(axis int, x lower.Value) bool { return axis == -1 || axis == x.Rank()-1 }

func hasDimsOf(x, y lower.Value) bool { return x.Fact().Ranked && sym.EqualAll(x.Dims(), y.Dims()) }
