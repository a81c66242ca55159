package lowering

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
)

// CheckNode holds a node whose values have facts to its ONNX schema at a version of its domain.
// A node of a domain without schemas passes.
func CheckNode(n *graph.Node, version int) error {
	return cmp.Or(checkForm(n, version), checkTypes(n, version))
}

// checkForm checks that the operator exists, and the node's arity and attributes.
func checkForm(n *graph.Node, version int) error {
	op := schema.ONNX(n.Domain, n.Op, version)
	switch {
	case op == nil && n.Domain != "":
		return nil
	case op == nil:
		return fmt.Errorf("opset %d has no operator %s, or has deprecated it", version, n.Op)
	case len(n.Inputs) < op.MinInputs || len(n.Inputs) > op.MaxInputs:
		return fmt.Errorf("%s does not take %d inputs at version %d", n.QualifiedOp(), len(n.Inputs), version)
	case len(n.Outputs) < op.MinOutputs || len(n.Outputs) > op.MaxOutputs:
		return fmt.Errorf("%s does not give %d outputs at version %d", n.QualifiedOp(), len(n.Outputs), version)
	}
	for i, in := range n.Inputs {
		if in == nil && !op.Input(i).Optional {
			return fmt.Errorf("%s lacks its input %s", n.QualifiedOp(), op.Input(i).Name)
		}
	}

	given := map[string]onnx.AttributeProto_AttributeType{}
	for _, attr := range n.Attrs {
		given[attr.GetName()] = attr.GetType()
	}
	for _, sub := range n.Subgraphs {
		given[sub.Attr] = onnx.AttributeProto_GRAPH
	}
	for _, attr := range op.Attrs {
		if typ, ok := given[attr.Name]; ok && typ != attr.Type || !ok && attr.Required {
			return fmt.Errorf("%s needs its attribute %s as %s", n.QualifiedOp(), attr.Name, attr.Type)
		}
		delete(given, attr.Name)
	}
	if len(given) > 0 {
		return fmt.Errorf("%s has no attribute %s at version %d", n.QualifiedOp(), slices.Min(slices.Collect(maps.Keys(given))), version)
	}
	return nil
}

// checkTypes checks the element types of those of the node's values that have facts.
func checkTypes(n *graph.Node, version int) error {
	op := schema.ONNX(n.Domain, n.Op, version)
	if op == nil {
		return nil
	}
	bound := map[string]dtype.Type{}
	check := func(values []*graph.Value, param func(int) *schema.Param) error {
		for i, v := range values {
			f, p := factOf(v), param(i)
			switch {
			case f == nil || p == nil:
				continue
			case !p.Takes(f) && f.Kind == fact.KindTensor:
				return fmt.Errorf("%s does not take %s for %s at version %d", n.QualifiedOp(), f.Type, p.Name, version)
			case !p.Takes(f):
				return fmt.Errorf("%s does not take %s for %s at version %d", n.QualifiedOp(), f, p.Name, version)
			case f.Kind != fact.KindTensor || f.Type == dtype.Unknown:
				continue
			}
			if other, ok := bound[p.TypeVar]; ok && other != f.Type && !p.Heterogeneous {
				return fmt.Errorf("%s gets both %s and %s where it needs one type", n.QualifiedOp(), other, f.Type)
			}
			bound[p.TypeVar] = f.Type
		}
		return nil
	}
	return cmp.Or(check(n.Inputs, op.Input), check(n.Outputs, op.Output))
}
