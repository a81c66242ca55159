package traced

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/wire"
)

// control fills in a prim::If or a prim::Loop, whose inputs and outputs are read. Their subgraphs may use any earlier
// value in the file, but in a program only their own inputs, so those values become further operands:
//
//	prim::If(condition, then, else, captured)
//	prim::Loop(trips, condition, carried, body, captured)
func (r *reader) control(n *graph.Node, node *program.Node) error {
	own, captured := len(node.Inputs), r.capturedBy(n)
	for _, v := range captured {
		node.Inputs = append(node.Inputs, r.values[v])
	}
	operands := make([]*wire.Argument, len(node.Inputs))
	for i := range operands {
		operands[i] = &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_TENSOR, Int: int64(i)}
	}
	var graphs []*wire.Argument
	read := func(inputs, outputs int, attributes ...string) error {
		for _, attribute := range attributes {
			at := slices.IndexFunc(n.Subgraphs, func(sub graph.Subgraph) bool { return sub.Attr == attribute })
			if at < 0 || len(n.Subgraphs[at].Graph.Inputs) != inputs || len(n.Subgraphs[at].Graph.Outputs) != outputs {
				return r.damaged("%s has no %s with %d inputs and %d outputs", n, attribute, inputs, outputs)
			}
			g, err := r.subgraph(n.Subgraphs[at].Graph, captured)
			if err != nil {
				return err
			}
			argument := &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_GRAPH, Int: int64(len(graphs)), Items: g.ResultTypes()}
			node.Graphs, graphs = append(node.Graphs, g), append(graphs, argument)
		}
		return nil
	}
	switch op, results := node.Call.GetOp(), len(node.Outputs); {
	case op == "prim::If.default" && own == 1:
		err := read(0, results, "then_branch", "else_branch")
		node.Call.Arguments = slices.Concat(operands[:1], graphs, asList(operands[own:]))
		return err
	case op == "prim::Loop.default" && own == 2+results:
		err := read(1+results, 1+results, "body")
		node.Call.Arguments = slices.Concat(operands[:2], asList(operands[2:own]), graphs, asList(operands[own:]))
		return err
	default:
		return r.damaged("%s has subgraphs, and is not a valid prim::If or prim::Loop", n)
	}
}

func asList(items []*wire.Argument) []*wire.Argument {
	return []*wire.Argument{{Kind: wire.ArgumentKind_ARGUMENT_KIND_LIST, Items: items}}
}

// capturedBy lists the earlier values, other than weights, that the subgraphs of n use.
func (r *reader) capturedBy(n *graph.Node) (captured []*graph.Value) {
	seen := map[*graph.Value]bool{}
	note := func(values []*graph.Value) {
		for _, v := range values {
			if r.values[v] != nil && v.Data == nil && !seen[v] {
				captured, seen[v] = append(captured, v), true
			}
		}
	}
	var visit func(n *graph.Node)
	visit = func(n *graph.Node) {
		for _, sub := range n.Subgraphs {
			for _, inner := range sub.Graph.Nodes {
				note(inner.Inputs)
				visit(inner)
			}
			note(sub.Graph.Outputs)
		}
	}
	visit(n)
	return captured
}

// subgraph reads a graph whose inputs are its own, and then one for each captured value.
func (r *reader) subgraph(g *graph.Graph, captured []*graph.Value) (*program.Graph, error) {
	sub := &program.Graph{}
	for _, in := range g.Inputs {
		f := in.Declared
		if f == nil || f.Kind != fact.KindTensor || !f.Ranked || f.Type == dtype.Unknown {
			return nil, r.damaged("the input %q is not a tensor with a type and a rank", in.Name)
		}
		sub.Inputs = append(sub.Inputs, r.define(in, f.Map(fixedOnly)))
	}
	outer := make([]*program.Value, len(captured))
	for i, v := range captured {
		outer[i] = r.values[v]
		sub.Inputs = append(sub.Inputs, r.define(v, outer[i].Recorded))
	}
	outputs, err := r.body(g, sub)
	for i, v := range captured {
		outer[i].Number = outer[i].Number || r.values[v].Number
		r.values[v] = outer[i]
	}
	sub.Outputs = outputs
	return sub, err
}
