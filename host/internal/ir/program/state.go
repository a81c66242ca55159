package program

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
)

// StateMode says what becomes of the buffers, parameters and constants that a program writes to. Empty refuses such a program.
type StateMode string

const (
	// StateIO makes each an input and an output.
	StateIO StateMode = "io"
	// StateReset starts each run from the captured values.
	StateReset StateMode = "reset"
)

// Write is a weight that a program changes, and its value when the program ends.
type Write struct {
	Weight, Final *Value
	// Origin is the place of the first write. It may be nil.
	Origin *graph.Origin
}

// State is a weight that the caller keeps from one run to the next.
type State struct {
	Input, Output string
	Initial       *weights.Tensor
}

// KeepState deals with a weight that the program changes.
func (p *Program) KeepState(w Write) error {
	weight, mode := w.Weight, p.StateMode
	refusal := diag.Errorf("the program writes to %s, a buffer, parameter or constant of its module", weight.Name)
	if w.Origin != nil {
		refusal.Detailf("%s", w.Origin)
	}
	if mode == "" {
		return refusal.Detailf("an ONNX model keeps no state from one run to the next").
			Tryf("call eval() on the module before exporting it; or --state io to make it an input and an output, " +
				"or --state reset to start each run from its captured value")
	}
	if weight.Overlapping != nil {
		if other := weight.Overlapping(); other != nil {
			return refusal.Detailf("it shares memory with %s, which would not see the write", other.Name).
				Tryf("register one buffer, and take the views in forward()")
		}
	}
	if slices.ContainsFunc(p.Graph.Nodes, func(n *Node) bool { return n.readsInside(weight) }) {
		return refusal.Detailf("a branch or a loop reads it, and would not see the write").Tryf("pass it to the branch or the loop as an operand")
	}
	if mode == StateReset {
		return nil
	}
	state := State{Input: p.takenNames().Take(identifier(weight.Name)), Initial: weight.Data}
	weight.Name, weight.Data, weight.Recorded = state.Input, nil, weight.Recorded.WithoutElements()
	p.Graph.Inputs = append(p.Graph.Inputs, weight)
	p.addOutput(w.Final, state.Input+"_updated")
	state.Output = p.Graph.OutputNames[len(p.Graph.OutputNames)-1]
	p.State = append(p.State, state)
	return nil
}

// readsInside reports whether one of the node's subgraphs reads a constant.
func (n *Node) readsInside(constant *Value) bool {
	return slices.ContainsFunc(n.Graphs, func(g *Graph) bool {
		return slices.Contains(g.Outputs, constant) ||
			slices.ContainsFunc(g.Nodes, func(inner *Node) bool { return slices.Contains(inner.Inputs, constant) || inner.readsInside(constant) })
	})
}
