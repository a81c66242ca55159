package trial

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/job/export"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/pass/unmutate"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// nodeName is the name of the program's one node.
const nodeName = "call_on_trial"

// withoutPlace drops the lines that point to the node, since there is no other.
func withoutPlace(err error) error {
	list := diag.From(err)
	for _, d := range list {
		d.Details = slices.DeleteFunc(d.Details, func(line string) bool { return strings.HasSuffix(line, nodeName) })
	}
	return list
}

func lowerCall(ctx context.Context, s *registry.Session, call *calltext.Call, rules []*registry.Rule, o Options) (*Result, error) {
	op := WithOverload(call.Op)
	if o.Rule != nil {
		rules = append([]*registry.Rule{o.Rule}, rules...)
	}
	signature, err := Signature(op, rules...)
	if err != nil {
		return nil, FaultError{err}
	}
	if overloads := schema.Overloads(registry.WithoutOverload(op)); signature == nil && len(overloads) > 0 {
		return nil, diag.Errorf("PyTorch has no %s", op).Tryf("one of %s", strings.Join(overloads, ", "))
	}
	p, err := programOf(op, call, signature)
	if err != nil {
		return nil, err
	}
	if err := unmutate.Run(ctx, s, p, o.Opset); err != nil {
		return nil, withoutPlace(err)
	}
	audit := &lowering.Audit{Only: o.Rule}
	m, guards, err := export.Lower(ctx, s, p, nil, lowering.Options{Opset: o.Opset, Strict: true, Training: true, Unchecked: true, Audit: audit})
	if audit.Faulted {
		return nil, FaultError{withoutPlace(err)}
	} else if err != nil {
		return nil, withoutPlace(err)
	}
	shortenNames(m.Graph)
	result := &Result{Opset: o.Opset, Results: describeValues(m.Graph.Outputs), Guards: guards}
	if rule := audit.Answered; rule != nil { // a call without results is dropped unasked
		result.Plugin, result.Rule = rule.Plugin, rule.GetOp()
	}
	result.Incomplete = slices.ContainsFunc(m.Graph.Outputs, func(v *graph.Value) bool { return !v.Fact.Ranked || v.Fact.Type == dtype.Unknown })
	result.Nodes, err = describeNodes(m.Graph)
	return result, err
}

// Signature returns the schema that the first of the rules to declare one gives an operator,
// or else PyTorch's. It is nil if there is none.
func Signature(op string, rules ...*registry.Rule) (*schema.Signature, error) {
	for _, rule := range rules {
		if rule.GetSchema() != "" {
			return schema.Declared(registry.WithoutOverload(op), rule.GetSchema())
		}
	}
	return schema.Torch(op), nil
}

// programOf makes a program of one node. Tensors with constant elements are its weights, and the others its inputs.
func programOf(op string, call *calltext.Call, signature *schema.Signature) (*program.Program, error) {
	names, err := argumentNames(call, signature)
	if err != nil {
		return nil, err
	}
	results, err := resultCount(call, signature)
	if err != nil {
		return nil, err
	}
	e := &encoder{node: &program.Node{Call: &wire.Call{Op: op}, Origin: &graph.Origin{Node: nodeName}}, taken: map[string]bool{}}
	for i, arg := range call.Args {
		encoded := e.argument(arg.Value, cmp.Or(names[i], "input"))
		encoded.Name = names[i]
		e.node.Call.Arguments = append(e.node.Call.Arguments, encoded)
	}
	for range results {
		e.node.Outputs = append(e.node.Outputs, &program.Value{})
	}
	p := &program.Program{Graph: &program.Graph{Nodes: []*program.Node{e.node}}}
	for _, in := range e.node.Inputs {
		if in.Data == nil {
			p.Graph.Inputs = append(p.Graph.Inputs, in)
		}
	}
	p.SetOutputs(e.node.Outputs, make([]string, results), program.Naming{})
	return p, e.err
}

// argumentNames names each argument, as a .pt2 file does. A tensor's label counts as its name
// if the schema has that name, or there is no schema.
func argumentNames(call *calltext.Call, signature *schema.Signature) ([]string, error) {
	names := make([]string, len(call.Args))
	inOrder := true
	for i, arg := range call.Args {
		name := arg.Name
		if t, ok := arg.Value.(*calltext.Tensor); ok && name == "" && (signature == nil || signature.Arg(t.Label) != nil) {
			name = t.Label
		}
		if signature != nil {
			known := func() string { return "its arguments are " + strings.Join(parameters(signature), ", ") }
			switch {
			case name != "" && signature.Arg(name) == nil:
				return nil, diag.Errorf("%s has no argument %s", call.Op, name).Detailf("%s", known())
			case name == "" && (!inOrder || i >= len(signature.Args)):
				return nil, diag.Errorf("argument %d of the call has no place in %s", i+1, call.Op).Detailf("%s", known()).
					Tryf("write it as name=value")
			case name == "":
				name = signature.Args[i].Name
			}
			inOrder = inOrder && i < len(signature.Args) && name == signature.Args[i].Name
		}
		if name != "" && slices.Contains(names[:i], name) {
			return nil, diag.Errorf("the call gives the argument %s twice", name)
		}
		names[i] = name
	}
	return names, nil
}

func parameters(signature *schema.Signature) []string {
	names := make([]string, len(signature.Args))
	for i, arg := range signature.Args {
		names[i] = arg.Name
	}
	return names
}

func resultCount(call *calltext.Call, signature *schema.Signature) (int, error) {
	switch {
	case call.Results >= 0:
		return call.Results, nil
	case signature == nil:
		return 1, nil
	case slices.ContainsFunc(signature.Returns, func(r schema.Arg) bool { return r.List }):
		return 0, diag.Errorf("%s returns a list, and the call does not say how long", call.Op).Tryf("end the call with -> N")
	}
	return len(signature.Returns), nil
}

// encoder turns arguments into their wire form, and collects the node's inputs.
type encoder struct {
	node  *program.Node
	taken map[string]bool
	err   error
}

func (e *encoder) argument(value any, name string) *wire.Argument {
	switch x := value.(type) {
	case int64:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_INT, Int: x}
	case float64:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_FLOAT, Float: x}
	case bool:
		arg := &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_BOOL}
		if x {
			arg.Int = 1
		}
		return arg
	case string:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_STRING, Text: x}
	case dtype.Type:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_TYPE, Int: int64(x)}
	case sym.Expr:
		return e.input(wire.ArgumentKind_ARGUMENT_KIND_NUMBER, &program.Value{Name: name, Recorded: fact.Scalar(x), Number: true})
	case *calltext.Tensor:
		return e.input(wire.ArgumentKind_ARGUMENT_KIND_TENSOR, e.tensor(x, name))
	case *calltext.Call, calltext.Output:
		e.err = cmp.Or(e.err, fmt.Errorf("%s is the result of a call, and only ONNX nodes can be nested", name))
	case []any:
		list := &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_LIST}
		for _, item := range x {
			list.Items = append(list.Items, e.argument(item, name))
		}
		return list
	}
	return &wire.Argument{}
}

func (e *encoder) tensor(t *calltext.Tensor, name string) *program.Value {
	v := &program.Value{Name: cmp.Or(t.Label, name), Recorded: t.Fact, Layout: func() *wire.Layout { return contiguous(t.Fact) }}
	var err error
	if !t.Fact.Ranked || t.Fact.Type == dtype.Unknown {
		err = fmt.Errorf("%s is %s, but PyTorch's operators take only tensors of a known element type and rank", v.Name, t.Fact)
	} else if t.Constant != nil {
		v.Data, err = weights.FromProto(t.Constant)
	}
	e.err = cmp.Or(e.err, err)
	return v
}

func (e *encoder) input(kind wire.ArgumentKind, v *program.Value) *wire.Argument {
	index := len(e.node.Inputs)
	for e.taken[v.Name] {
		v.Name += "_" + strconv.Itoa(index)
	}
	e.taken[v.Name], e.node.Inputs = true, append(e.node.Inputs, v)
	return &wire.Argument{Kind: kind, Int: int64(index)}
}

// contiguous is the layout of a tensor whose dims are numbers. Any other has none recorded.
func contiguous(f *fact.Fact) *wire.Layout {
	sizes, ok := sym.Consts(f.Dims)
	if !ok {
		return nil
	}
	layout, stride := &wire.Layout{Recorded: true, Sizes: sizes, Strides: make([]int64, len(sizes))}, int64(1)
	for i, size := range slices.Backward(sizes) {
		layout.Strides[i], stride = stride, stride*max(size, 1)
	}
	return layout
}
