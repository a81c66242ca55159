package simplify

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
)

// ONNX wants each output of a graph to be a distinct result of one of the graph's own nodes.
// Where it is anything else, an Identity stands between.

const identity = "Identity"

// definesOutput reports whether n is such an Identity.
func definesOutput(n *graph.Node) bool {
	if n.Op != identity || n.Domain != "" || n.Input(0) == nil || len(n.Outputs) != 1 || n.Outputs[0] == nil {
		return false
	}
	g, from := n.Graph(), n.Inputs[0].Producer()
	return n.Outputs[0].IsOutputOf(g) && (from == nil || from.Graph() != g || n.Inputs[0].IsOutputOf(g))
}

// The first opsets in which Identity takes a sequence and an optional. It never takes a map.
const sequenceIdentityOpset, optionalIdentityOpset = 14, 16

// outputNeedsItsNode reports whether n gives an output of its graph that an Identity could not pass on.
func (p *simplifier) outputNeedsItsNode(n *graph.Node) bool {
	opset := p.model.Opsets[""]
	return n.Op != identity && slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool {
		if v == nil || v.Fact.Kind == fact.KindTensor || !v.IsOutputOf(n.Graph()) {
			return false
		}
		f := v.Fact
		return f.Kind == fact.KindMap || f.Elem != nil && f.Elem.Kind == fact.KindMap ||
			f.Kind == fact.KindSequence && opset < sequenceIdentityOpset || f.Kind == fact.KindOptional && opset < optionalIdentityOpset
	})
}

// connectOutputs gives the outputs of the main graph the names of those that it had, and adds the Identity nodes
// that any graph needs.
func connectOutputs(main *graph.Graph, original []*graph.Value) {
	named := map[*graph.Value]*graph.Value{} // an output may be listed twice
	claimed := map[*graph.Value]bool{}
	for i, v := range main.Outputs {
		claimed[v] = claimed[v] || v == original[i]
	}
	for i, want := range original {
		v := main.Outputs[i]
		switch {
		case named[want] != nil:
			v = named[want]
		case v == want:
		case v.Producer() == nil || claimed[v]:
			v = passedOn(main, v, nil)
			fallthrough
		default:
			if v.Name, v.Source = want.Name, infoOnly(want.Source); want.Fact.Ranked {
				v.Fact = want.Fact
			}
		}
		main.Outputs[i], named[want], claimed[v] = v, v, true
	}
	for owner := range main.All() {
		for _, sub := range owner.Subgraphs {
			g, given := sub.Graph, map[*graph.Value]bool{}
			for i, v := range g.Outputs {
				if from := v.Producer(); from == nil || from.Graph() != g || given[v] {
					g.Outputs[i] = passedOn(g, v, owner.Origin)
				}
				given[v] = true
			}
		}
	}
}

func infoOnly(s *graph.Source) *graph.Source {
	if s == nil {
		return nil
	}
	return &graph.Source{Info: s.Info}
}

func passedOn(g *graph.Graph, v *graph.Value, origin *graph.Origin) *graph.Value {
	n := &graph.Node{Op: identity, Inputs: []*graph.Value{v}, Outputs: []*graph.Value{{Fact: v.Fact}}, Origin: origin}
	g.Nodes = append(g.Nodes, n)
	return n.Outputs[0]
}
