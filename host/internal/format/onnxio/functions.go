package onnxio

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/onnx"
)

// expansion counts the nodes that a graph would have with its functions inlined. A few lines can ask for billions.
type expansion struct {
	functions map[string]*onnx.FunctionProto
	// sizes is negative for a function that is being counted.
	sizes map[*onnx.FunctionProto]int
}

func (m *Model) checkExpansion() error {
	if len(m.functions) == 0 {
		return nil
	}
	x := expansion{functions: m.functions, sizes: map[*onnx.FunctionProto]int{}}
	_, err := x.count(m.file.Model.Graph.Node, nil)
	return err
}

// count takes the defaults of the function that the nodes are in, since a graph among those is copied for each reference.
func (x expansion) count(nodes []*onnx.NodeProto, defaults []*onnx.AttributeProto) (int, error) {
	total := 0
	for _, n := range nodes {
		size, err := x.call(qualified(n.GetDomain(), n.GetOpType(), n.GetOverload()))
		if err != nil {
			return 0, err
		}
		for _, a := range n.Attribute {
			inScope := defaults
			if name := a.GetRefAttrName(); name != "" && defaults != nil {
				a, inScope = (&onnx.NodeProto{Attribute: defaults}).Attr(name), nil
			}
			for _, g := range graphsOf(a) {
				inner, err := x.count(g.Node, inScope)
				if err != nil {
					return 0, err
				}
				size += inner
			}
		}
		if total += 1 + size; total > maxNodes {
			return 0, diag.Errorf("with its functions inlined, the model is past the limit of %d nodes", maxNodes)
		}
	}
	return total, nil
}

func (x expansion) call(op string) (size int, err error) {
	fn := x.functions[op]
	size, counted := x.sizes[fn]
	if size < 0 {
		return 0, diag.Errorf("the function %s calls itself, directly or through others", op)
	}
	if fn != nil && !counted {
		x.sizes[fn] = -1
		size, err = x.count(fn.Node, fn.AttributeProto)
		x.sizes[fn] = size
	}
	return size, err
}

func qualified(domain, op, overload string) string {
	return graph.JoinOp(onnx.CanonicalDomain(domain), overloaded(op, overload))
}

// graphsOf lists the graphs in an attribute, which may be nil.
func graphsOf(a *onnx.AttributeProto) []*onnx.GraphProto {
	if a.GetG() == nil {
		return a.GetGraphs()
	}
	return slices.Concat([]*onnx.GraphProto{a.G}, a.Graphs)
}

func functionsOf(p *onnx.ModelProto) map[string]*onnx.FunctionProto {
	functions := make(map[string]*onnx.FunctionProto, len(p.Functions))
	for _, fn := range p.Functions {
		functions[qualified(fn.GetDomain(), fn.GetName(), fn.GetOverload())] = fn
	}
	return functions
}

// overloaded keeps the overloads of a function apart, since a graph.Node has only an operator.
func overloaded(op, overload string) string {
	if overload == "" {
		return op
	}
	return op + ":" + overload
}

// calledFunctions finds the functions that are reached from a model's graphs, or from the roots.
func calledFunctions(p *onnx.ModelProto, roots []*onnx.FunctionProto) map[*onnx.FunctionProto]bool {
	if len(p.Functions) == 0 {
		return nil
	}
	functions, called := functionsOf(p), map[*onnx.FunctionProto]bool{}
	var visit func(nodes []*onnx.NodeProto)
	call := func(fn *onnx.FunctionProto) {
		if fn != nil && !called[fn] {
			called[fn] = true
			visit(fn.Node)
			visit([]*onnx.NodeProto{{Attribute: fn.AttributeProto}})
		}
	}
	visit = func(nodes []*onnx.NodeProto) {
		for _, n := range nodes {
			call(functions[qualified(n.GetDomain(), n.GetOpType(), n.GetOverload())])
			for _, a := range n.Attribute {
				for _, g := range graphsOf(a) {
					visit(g.GetNode())
				}
			}
		}
	}
	for _, fn := range roots {
		call(fn)
	}
	visit(p.Graph.GetNode())
	for _, training := range p.TrainingInfo {
		visit(slices.Concat(training.Initialization.GetNode(), training.Algorithm.GetNode()))
	}
	return called
}
