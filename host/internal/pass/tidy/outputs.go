package tidy

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
)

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
