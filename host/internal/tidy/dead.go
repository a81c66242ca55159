package tidy

import (
	"slices"

	"github.com/opdock/opdock/host/internal/diag"
	"github.com/opdock/opdock/host/internal/graph"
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

func (t *tidier) live(n *graph.Node) bool { return slices.ContainsFunc(n.Outputs, t.used) }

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

// connectOutputs lets a value take the name of the output that it is, and gives a subgraph's outputs
// the form that ONNX demands: each a distinct result of one of the subgraph's own nodes.
func connectOutputs(t *tidier) {
	g := t.main
	free := results(g)
	for _, out := range g.Outputs {
		delete(free, out)
	}
	spared := map[*graph.Node]bool{}
	for i, out := range g.Outputs {
		n := t.state(out).producer
		if n == nil || n.QualifiedOp() != "Identity" || t.state(out).uses > 1 || !free[n.Inputs[0]] {
			continue
		}
		v := n.Inputs[0]
		delete(free, v)
		v.Name, g.Outputs[i], spared[n] = out.Name, v, true
		if out.Fact.Ranked {
			v.Fact = out.Fact
		}
	}
	g.Nodes = slices.DeleteFunc(g.Nodes, func(n *graph.Node) bool { return spared[n] })

	for owner := range g.All() {
		for _, sub := range owner.Subgraphs {
			free := results(sub.Graph)
			for i, v := range sub.Graph.Outputs {
				if !free[v] {
					n := t.newNode("Identity", owner.Origin, v.Fact, []*graph.Value{v})
					sub.Graph.Nodes, sub.Graph.Outputs[i] = append(sub.Graph.Nodes, n), n.Outputs[0]
				}
				delete(free, v)
			}
		}
	}
}

// results returns the outputs of g that g's own nodes produce, and the inputs of its Identity nodes that they do.
func results(g *graph.Graph) map[*graph.Value]bool {
	own := make(map[*graph.Value]bool, len(g.Outputs))
	for _, v := range g.Outputs {
		own[v] = false
	}
	for _, n := range slices.Backward(g.Nodes) {
		if n.Op == "Identity" && n.Domain == "" {
			own[n.Inputs[0]] = false
		}
		for _, v := range n.Outputs {
			if _, wanted := own[v]; wanted {
				own[v] = true
			}
		}
	}
	return own
}
