package pt2

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/wire"
)

// torch.vmap leaves its function's nodes in the graph, between calls that add a batch axis to tensors and remove it.
// They become the body of a map over that axis.
const (
	vmapSetUp  = "torch::_functorch.predispatch.lazy_load_decompositions"
	vmapStart  = "torch::_functorch.predispatch._vmap_increment_nesting"
	vmapInput  = "torch::_functorch.predispatch._add_batch_dim"
	vmapResult = "torch::_functorch.predispatch._remove_batch_dim"
	vmapEnd    = "torch::_functorch.predispatch._vmap_decrement_nesting"
)

// mapping is a map that is being put together.
type mapping struct {
	*scope
	body *program.Graph
	// inside gives what the body reads for a value: itself if the body has it, or the input that captures it.
	inside                          map[*program.Value]*program.Value
	sequences, captured, parameters []*program.Value
}

// closeVmap replaces the nodes since the last vmapStart.
func (s *scope) closeVmap(origin *graph.Origin) error {
	start := len(s.graph.Nodes) - 1
	for start >= 0 && s.graph.Nodes[start].Call.GetOp() != vmapStart {
		start--
	}
	if start < 0 {
		return s.archive.damaged("a vmap ends that has not begun")
	}
	if args := s.graph.Nodes[start].Call.GetArguments(); len(args) > 1 && args[1].GetText() == "same" {
		return diag.Errorf(`cannot export a vmap with randomness="same"`).Detailf("%s", origin).Tryf("save the program after run_decompositions()")
	}
	nodes := slices.Clone(s.graph.Nodes[start+1:])
	s.graph.Nodes = s.graph.Nodes[:start]
	m := &mapping{scope: s, body: &program.Graph{}, inside: map[*program.Value]*program.Value{}}
	var ends []*program.Node
	for _, n := range nodes {
		op, args := n.Call.GetOp(), n.Call.GetArguments()
		if (op == vmapInput || op == vmapResult) && (len(args) < 3 || len(n.Inputs) == 0 || len(n.Outputs) != 1 || n.Outputs[0] == nil) {
			return s.archive.damaged("%s lacks an argument", op)
		}
		switch op {
		case vmapInput:
			m.sequences = append(m.sequences, m.moved(n, n.Inputs[0], args[1].GetInt(), 0))
			m.body.Inputs, m.inside[n.Outputs[0]] = append(m.body.Inputs, n.Outputs[0]), n.Outputs[0]
		case vmapResult:
			m.body.Outputs, ends = append(m.body.Outputs, m.read(n.Inputs[0])), append(ends, n)
		default:
			m.add(n)
		}
	}
	call := m.call(origin)
	for _, n := range ends {
		args, stacked := n.Call.GetArguments(), &program.Value{Name: n.Outputs[0].Name}
		call.Outputs = append(call.Outputs, stacked)
		m.moved(n, stacked, 0, args[len(args)-1].GetInt())
		s.graph.Nodes[len(s.graph.Nodes)-1].Outputs = n.Outputs
	}
	return nil
}

// moved adds a node that moves an axis of v, where node n stood.
func (m *mapping) moved(n *program.Node, v *program.Value, from, to int64) *program.Value {
	return m.emit("aten::movedim.int", n.Origin, v, nil,
		&wire.Argument{Name: "source", Kind: kindInt, Int: from}, &wire.Argument{Name: "destination", Kind: kindInt, Int: to})
}

// add puts a node in the body. One that only computes sizes from outside stays there, since later nodes may read it too.
func (m *mapping) add(n *program.Node) {
	if len(n.Outputs) > 0 && !slices.ContainsFunc(n.Outputs, func(v *program.Value) bool { return v == nil || !v.Number }) &&
		!slices.ContainsFunc(n.Inputs, func(v *program.Value) bool { return m.inside[v] == v }) {
		m.graph.Nodes = append(m.graph.Nodes, n)
		return
	}
	for i, in := range n.Inputs {
		n.Inputs[i] = m.read(in)
	}
	for _, out := range n.Outputs {
		m.inside[out] = out
	}
	m.body.Nodes = append(m.body.Nodes, n)
}

func (m *mapping) read(v *program.Value) *program.Value {
	if m.inside[v] == nil {
		parameter := &program.Value{Name: v.Name, Recorded: v.Recorded, Layout: v.Layout, Number: v.Number}
		m.inside[v], m.captured, m.parameters = parameter, append(m.captured, v), append(m.parameters, parameter)
	}
	return m.inside[v]
}

// call adds the node of the map, still without its results.
func (m *mapping) call(origin *graph.Origin) *program.Node {
	m.body.Inputs = append(m.body.Inputs, m.parameters...)
	body := &wire.Argument{Kind: kindGraph, Items: m.body.ResultTypes()}
	n := &program.Node{Call: &wire.Call{Op: "higher_order::map_impl", Arguments: []*wire.Argument{body}}, Graphs: []*program.Graph{m.body}, Origin: origin}
	for _, values := range [][]*program.Value{m.sequences, m.captured} {
		list := &wire.Argument{Kind: kindList}
		for _, v := range values {
			list.Items = append(list.Items, &wire.Argument{Kind: kindTensor, Int: int64(len(n.Inputs))})
			n.Inputs = append(n.Inputs, v)
		}
		n.Call.Arguments = append(n.Call.Arguments, list)
	}
	m.graph.Nodes = append(m.graph.Nodes, n)
	return n
}
