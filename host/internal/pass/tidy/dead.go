package tidy

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
)

// countUses finds what the outputs depend on. A value is live if it has a use.
func countUses(t *tidier) {
	for _, s := range t.states {
		s.uses = 0
	}
	t.countUsesIn(t.main)
}

func (t *tidier) countUsesIn(g *graph.Graph) {
	t.addUses(g.Outputs)
	for _, n := range slices.Backward(g.Nodes) {
		if !t.live(n) {
			continue
		}
		t.addUses(n.Inputs)
		for _, sub := range n.Subgraphs {
			t.countUsesIn(sub.Graph)
		}
	}
}

func (t *tidier) addUses(values []*graph.Value) {
	for _, v := range values {
		if v != nil {
			t.state(v).uses++
		}
	}
}

func (t *tidier) used(v *graph.Value) bool { return v != nil && t.state(v).uses > 0 }

func (t *tidier) live(n *graph.Node) bool { return n.Pinned || slices.ContainsFunc(n.Outputs, t.used) }

// removeDead removes the nodes that no output depends on, and the results that a node can be spared.
func removeDead(t *tidier) { t.removeDeadIn(t.main) }

func (t *tidier) removeDeadIn(g *graph.Graph) {
	g.Nodes = slices.DeleteFunc(g.Nodes, func(n *graph.Node) bool { return !t.live(n) })
	for _, n := range g.Nodes {
		switch {
		case isSizes(n):
			t.fail(errNoSource(n))
		case n.Domain == "" && slices.Contains([]string{"MaxPool", "LayerNormalization", "Dropout", "Unique"}, n.Op):
			for !t.used(n.Outputs[len(n.Outputs)-1]) {
				n.Outputs = n.Outputs[:len(n.Outputs)-1]
			}
		}
		for _, sub := range n.Subgraphs {
			t.removeDeadIn(sub.Graph)
		}
	}
}

func errNoSource(n *graph.Node) error {
	d := diag.Errorf("cannot compute the sizes %s when the model runs", fact.FormatDims(n.Outputs[0].Fact.Ints))
	if n.Origin != nil {
		d.Detailf("%s", n.Origin)
	}
	return d.Detailf("they are not dims of an input or of an earlier tensor, and cannot be solved from those").
		Tryf("give each dynamic dim a Dim of its own when capturing the program, or fix it with --dim")
}
