package trial

import (
	"context"
	"errors"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

func inferNode(ctx context.Context, s *registry.Session, call *calltext.Call, opset int) (*Result, error) {
	m, err := Model(ctx, s, []*calltext.Call{call}, opset)
	if err != nil {
		return nil, err
	}
	rule, err := s.Shape(m.Graph.Nodes[0].QualifiedOp())
	if err != nil {
		return nil, err
	}
	return &Result{Opset: opset, Plugin: rule.Plugin, Rule: rule.GetOp(), Nodes: []Node{}, Results: describeValues(m.Graph.Outputs)}, nil
}

// inferModel gives each value its fact, and holds each node to its schema.
func inferModel(ctx context.Context, s *registry.Session, m *graph.Model) error {
	engine, version := infer.New(s, infer.Options{}), func(domain string) int { return m.Opsets[domain] }
	for place, n := range innerFirst(nil, m.Graph) {
		if err := lowering.CheckNode(n, version(n.Domain)); err != nil {
			return err
		}
		err := engine.Lowered(ctx, []*graph.Node{n}, version, sym.FreshMark, place)
		if _, fault := errors.AsType[*infer.RuleError](err); fault {
			return FaultError{err}
		} else if err != nil {
			return err
		}
		if err := lowering.CheckNode(n, version(n.Domain)); err != nil { // now with the outputs' types
			rule, _ := s.Shape(n.QualifiedOp()) // it has just answered
			return FaultError{&infer.RuleError{Node: n, Rule: rule, Err: err}}
		}
	}
	return nil
}

// innerFirst appends the nodes of g, each after those of its subgraphs.
func innerFirst(nodes []*graph.Node, g *graph.Graph) []*graph.Node {
	for _, n := range g.Nodes {
		for _, sub := range n.Subgraphs {
			nodes = innerFirst(nodes, sub.Graph)
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// attributeValue returns what onnx.Attr takes, or nil. The schema's type decides where the text leaves it open.
func attributeValue(value any, want onnx.AttributeProto_AttributeType) any {
	switch x := value.(type) {
	case int64:
		if want == onnx.AttributeProto_FLOAT {
			return float64(x)
		}
		return x
	case float64, bool, string, dtype.Type:
		return x
	case *calltext.Tensor:
		if x.Constant != nil {
			return x.Constant
		}
	case []any:
		if ints, ok := listOf[int64](x); ok && want != onnx.AttributeProto_FLOATS && want != onnx.AttributeProto_STRINGS {
			return ints
		} else if reals, ok := calltext.Floats(x); ok && want != onnx.AttributeProto_STRINGS {
			return reals
		} else if texts, ok := listOf[string](x); ok {
			return texts
		}
	}
	return nil
}

func listOf[T any](items []any) ([]T, bool) {
	list := make([]T, len(items))
	for i, item := range items {
		var ok bool
		if list[i], ok = item.(T); !ok {
			return nil, false
		}
	}
	return list, true
}
