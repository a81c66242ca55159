package trial

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

func inferNode(ctx context.Context, s *registry.Session, call *calltext.Call, opset int) (*Result, error) {
	n := &graph.Node{Op: call.Op}
	if domain, op, ok := strings.Cut(call.Op, "::"); ok {
		n.Domain, n.Op = onnx.CanonicalDomain(domain), op
	}
	rule, err := s.Shape(n.QualifiedOp())
	if err != nil {
		return nil, err
	} else if rule == nil {
		return nil, diag.Errorf("no plugin has a shape rule for %s", call.Op).
			Tryf("--plugin-dir for a plugin of your own; a PyTorch operator is written with its namespace, as aten::flip")
	}
	version := cmp.Or(call.Version, defaultVersion(n, opset))
	if err := fillNode(n, call, schema.ONNX(n.Domain, n.Op, version)); err != nil {
		return nil, err
	}
	if err := lowering.CheckNode(n, version); err != nil {
		return nil, err
	}
	err = infer.New(s, infer.Options{}).Lowered(ctx, []*graph.Node{n}, func(string) int { return version }, sym.FreshMark, 0)
	if _, fault := errors.AsType[*infer.RuleError](err); fault {
		return nil, FaultError{err}
	} else if err != nil {
		return nil, err
	}
	if err := lowering.CheckNode(n, version); err != nil { // now with the outputs' types
		return nil, FaultError{&infer.RuleError{Node: n, Rule: rule, Err: err}}
	}
	return &Result{Opset: opset, Plugin: rule.Plugin, Rule: rule.GetOp(), Nodes: []Node{}, Results: describeValues(n.Outputs)}, nil
}

// defaultVersion is the target for the default domain, and for another the operator's newest known version.
func defaultVersion(n *graph.Node, opset int) int {
	if n.Domain == "" {
		return opset
	}
	if newest := schema.ONNX(n.Domain, n.Op, math.MaxInt32); newest != nil {
		return newest.Since
	}
	return 1
}

// fillNode makes the named arguments attributes, and the others inputs. op may be nil.
func fillNode(n *graph.Node, call *calltext.Call, op *schema.Op) error {
	for i, arg := range call.Args {
		t, isTensor := arg.Value.(*calltext.Tensor)
		switch {
		case arg.Name != "":
			var want onnx.AttributeProto_AttributeType
			if op != nil && op.Attr(arg.Name) != nil {
				want = op.Attr(arg.Name).Type
			}
			value := attributeValue(arg.Value, want)
			if value == nil {
				return diag.Errorf("the value of %s cannot be an attribute", arg.Name).
					Detailf("an attribute is a number, a string, a list of those, an element type, or a tensor with constant elements").
					Tryf("for an input, a colon in place of the equals sign, as in %s: f32[3]", arg.Name)
			}
			n.Attrs = append(n.Attrs, onnx.Attr(arg.Name, value))
		case isTensor:
			n.Inputs = append(n.Inputs, &graph.Value{Name: t.Label, Fact: t.Fact})
		case arg.Value == nil:
			n.Inputs = append(n.Inputs, nil)
		default:
			return diag.Errorf("argument %d of the call is neither an input nor an attribute", i+1).
				Tryf("a tensor such as i64[2]=[0,-1], None for an absent input, or name=value")
		}
	}
	results := call.Results
	if results < 0 && op != nil {
		results = op.MinOutputs
	}
	for i := range max(results, 1) {
		name := "output"
		if results > 1 {
			name += "_" + strconv.Itoa(i)
		}
		n.Outputs = append(n.Outputs, &graph.Value{Name: name})
	}
	return nil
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
