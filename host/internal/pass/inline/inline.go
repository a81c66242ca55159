// Package inline replaces the calls of a model's own functions by their bodies.
package inline

import (
	"maps"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// Body returns a new copy of the function that a node calls, or nil if it calls none.
type Body = func(*graph.Node) (*graph.Model, error)

type inliner struct {
	session *registry.Session
	opsets  map[string]int
	body    Body
	calls   int
}

// Run inlines the calls in m, which is not linked, and counts them. A call stays if a rule knows its operator, since a
// runtime may have a kernel for it; if its function needs another version of a domain; or if it is passed a graph.
func Run(s *registry.Session, m *graph.Model, body Body) (calls int, err error) {
	in := &inliner{session: s, opsets: m.Opsets, body: body}
	err = in.graph(m.Graph)
	return in.calls, err
}

func (in *inliner) graph(g *graph.Graph) (err error) {
	g.Nodes, err = in.appendNodes(make([]*graph.Node, 0, len(g.Nodes)), g.Nodes)
	return err
}

func (in *inliner) appendNodes(list, nodes []*graph.Node) ([]*graph.Node, error) {
	for _, n := range nodes {
		function, err := in.function(n)
		if err == nil && function != nil {
			in.calls++
			maps.Copy(in.opsets, function.Opsets)
			if list, err = in.appendNodes(list, bind(n, function.Graph)); err == nil {
				continue
			}
		}
		for i := 0; err == nil && i < len(n.Subgraphs); i++ {
			err = in.graph(n.Subgraphs[i].Graph)
		}
		if err != nil {
			return nil, err
		}
		list = append(list, n)
	}
	return list, nil
}

// function returns the body to put in n's place, or nil.
func (in *inliner) function(n *graph.Node) (*graph.Model, error) {
	function, err := in.body(n)
	if function == nil || len(n.Subgraphs) > 0 {
		return nil, err
	}
	for domain, version := range function.Opsets {
		if own, imported := in.opsets[domain]; imported && own != version {
			return nil, nil
		}
	}
	if traits, err := in.session.Traits(n.QualifiedOp()); traits.Known || err != nil {
		return nil, err
	}
	for i, out := range n.Outputs {
		if out != nil && function.Graph.Outputs[i] == nil {
			return nil, nil
		}
	}
	return function, nil
}

// bind returns the nodes of a body, which then read the call's inputs and give its outputs. Their names start with the call's.
func bind(call *graph.Node, body *graph.Graph) []*graph.Node {
	prefix := call.Name
	for _, out := range call.Outputs {
		if prefix == "" && out != nil {
			prefix = out.Name
		}
	}
	body.Link()
	for i, in := range body.Inputs {
		if in != nil {
			in.ReplaceWith(call.Inputs[i])
		}
	}
	for n := range body.All() {
		if n.Name != "" {
			n.Name = prefix + "/" + n.Name
		}
		for _, v := range n.Outputs {
			if v != nil {
				// A function's declarations have dim names of their own.
				v.Name, v.Source = prefix+"/"+v.Name, nil
			}
		}
	}
	for i, out := range call.Outputs {
		if out != nil {
			body.Nodes = append(body.Nodes, &graph.Node{Op: "Identity", Inputs: []*graph.Value{body.Outputs[i]}, Outputs: []*graph.Value{out}})
		}
	}
	return body.Nodes
}
