package trial

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/unique"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// Model builds the ONNX graph that calls spell, and infers it. Its outputs are the results of the calls that have
// no label, and of the last one.
func Model(ctx context.Context, s *registry.Session, calls []*calltext.Call, opset int) (*graph.Model, error) {
	m, err := buildModel(s, calls, opset)
	if err != nil {
		return nil, err
	}
	return m, inferModel(ctx, s, m)
}

type builder struct {
	session *registry.Session
	model   *graph.Model
	// single is set for a lone node, whose inputs may share a label since nothing can refer to one.
	single bool
	named  map[string][]*graph.Value
	taken  unique.Names
}

func buildModel(s *registry.Session, calls []*calltext.Call, opset int) (*graph.Model, error) {
	g := &graph.Graph{}
	b := &builder{
		session: s, model: &graph.Model{Graph: g, Opsets: map[string]int{"": opset}}, single: !calltext.IsGraph(calls),
		named: map[string][]*graph.Value{}, taken: unique.Names{},
	}
	for i, call := range calls {
		results, err := b.node(g, call)
		if err != nil {
			return nil, err
		}
		if call.Label == "" || i == len(calls)-1 {
			g.Outputs = append(g.Outputs, results...)
		}
	}
	for i, v := range g.Outputs {
		if v.Name = "output"; len(g.Outputs) > 1 {
			v.Name += "_" + strconv.Itoa(i)
		}
	}
	return b.model, nil
}

// node adds a call to g, after those nested in it, and returns its outputs.
func (b *builder) node(g *graph.Graph, call *calltext.Call) ([]*graph.Value, error) {
	domain, name := graph.SplitOp(call.Op)
	n := &graph.Node{Domain: onnx.CanonicalDomain(domain), Op: name}
	if rule, err := b.session.Shape(n.QualifiedOp()); err != nil {
		return nil, err
	} else if rule == nil {
		return nil, diag.Errorf("no plugin has a shape rule for %s", call.Op).
			Tryf("--plugin-dir for a plugin of your own; a PyTorch operator is written with its namespace, as aten::flip")
	}
	version := cmp.Or(call.Version, b.model.Opsets[n.Domain], newestVersion(n))
	if other, imported := b.model.Opsets[n.Domain]; imported && other != version && !b.single {
		return nil, diag.Errorf("%s is at version %d of its domain, and the graph at %d", call.Op, version, other)
	}
	b.model.Opsets[n.Domain] = version
	op := schema.ONNX(n.Domain, n.Op, version)
	for i, arg := range call.Args {
		if err := b.addArgument(g, n, op, arg); err != nil {
			return nil, err
		} else if arg.Name == "" && arg.Value != nil && n.Inputs[len(n.Inputs)-1] == nil {
			return nil, diag.Errorf("argument %d of the call is neither an input nor an attribute", i+1).
				Tryf("a tensor such as i64[2]=[0,-1], a name given earlier, None for an absent input, or name=value")
		}
	}
	results := call.Results
	if results < 0 && op != nil {
		results = op.MinOutputs
	}
	for range max(results, 1) {
		n.Outputs = append(n.Outputs, &graph.Value{})
	}
	g.Nodes = append(g.Nodes, n)
	return n.Outputs, b.define(call.Label, n.Outputs...)
}

// newestVersion is the newest version of its domain at which the operator is known to have changed.
func newestVersion(n *graph.Node) int {
	if newest := schema.ONNX(n.Domain, n.Op, math.MaxInt32); newest != nil {
		return newest.Since
	}
	return 1
}

func (b *builder) define(label string, values ...*graph.Value) error {
	if label != "" && b.named[label] != nil && !b.single {
		return diag.Errorf("the name %s is given twice", label).Tryf("write the name alone to use that value again")
	}
	b.named[label] = values
	return nil
}

// addArgument makes an argument without a name the next input. One with a name is an attribute, unless the
// operator has an input of that name instead. op may be nil.
func (b *builder) addArgument(g *graph.Graph, n *graph.Node, op *schema.Op, arg calltext.Arg) error {
	if arg.Name == "" {
		v, err := b.value(g, arg.Value)
		n.Inputs = append(n.Inputs, v)
		return err
	}
	var want onnx.AttributeProto_AttributeType
	if op != nil && op.Attr(arg.Name) != nil {
		want = op.Attr(arg.Name).Type
	} else if op != nil {
		if at := slices.IndexFunc(op.Inputs, func(p schema.Param) bool { return strings.EqualFold(p.Name, arg.Name) }); at >= 0 {
			return b.addNamedInput(g, n, op, at, arg)
		}
	}
	if call, ok := arg.Value.(*calltext.Call); ok {
		return b.addSubgraph(n, arg.Name, call)
	}
	value := attributeValue(arg.Value, want)
	if value == nil {
		return diag.Errorf("the value of %s cannot be an attribute", arg.Name).
			Detailf("an attribute is a number, a string, a list of those, an element type, a tensor with constant elements, or a call").
			Tryf("for an input, a colon in place of the equals sign, as in %s: f32[3]", arg.Name)
	}
	n.Attrs = append(n.Attrs, onnx.Attr(arg.Name, value))
	return nil
}

// addSubgraph gives n a subgraph without inputs. The results of its nodes cannot be named outside it.
func (b *builder) addSubgraph(n *graph.Node, attr string, call *calltext.Call) (err error) {
	sub := &graph.Graph{}
	sub.Outputs, err = b.node(sub, call)
	n.Subgraphs = append(n.Subgraphs, graph.Subgraph{Attr: attr, Graph: sub})
	for label, values := range b.named {
		if slices.ContainsFunc(sub.Nodes, func(inner *graph.Node) bool { return inner.Outputs[0] == values[0] }) {
			delete(b.named, label)
		}
	}
	return err
}

func (b *builder) addNamedInput(g *graph.Graph, n *graph.Node, op *schema.Op, at int, arg calltext.Arg) error {
	v, err := b.value(g, arg.Value)
	if v == nil && err == nil && arg.Value != nil {
		v, err = b.numbers(arg, b.typeOfInput(n, op, at, arg.Value))
	}
	if err == nil && n.Input(at) != nil {
		err = diag.Errorf("the call gives the input %s of %s twice", arg.Name, n.Op)
	}
	n.Inputs = append(n.Inputs, make([]*graph.Value, max(at+1-len(n.Inputs), 0))...)
	n.Inputs[at] = v
	return err
}

// typeOfInput chooses the element type for numbers that are given to input at. Where the schema ties it to that of
// the first input, which is not inferred yet, it takes that of the tensor from which the first input starts.
func (b *builder) typeOfInput(n *graph.Node, op *schema.Op, at int, value any) dtype.Type {
	if first := n.Input(0); first != nil && op.Inputs[at].TypeVar == op.Inputs[0].TypeVar {
		for _, earlier := range slices.Backward(b.model.Graph.Nodes) {
			if slices.Contains(earlier.Outputs, first) && earlier.Input(0) != nil {
				first = earlier.Inputs[0]
			}
		}
		if first.Fact != nil {
			return first.Fact.Type
		}
	}
	if _, isBool := value.(bool); isBool {
		return dtype.Bool
	} else if op.Inputs[at].Tensors.Has(dtype.Int64) {
		return dtype.Int64
	}
	return dtype.Float32
}

// numbers makes a scalar of a number, and a vector of a list.
func (b *builder) numbers(arg calltext.Arg, typ dtype.Type) (*graph.Value, error) {
	t := &calltext.Tensor{Fact: fact.Tensor(typ)}
	list, isList := arg.Value.([]any)
	if isList {
		t.Fact = fact.Tensor(typ, sym.Int(int64(len(list))))
	} else {
		list = []any{arg.Value}
	}
	if problem := t.Fill(list); problem != "" {
		return nil, diag.Errorf("the input %s, which is %s, %s", arg.Name, t.Fact, problem)
	}
	return b.tensor(t)
}

// value returns the value that an argument stands for, or nil if it stands for none.
func (b *builder) value(g *graph.Graph, arg any) (*graph.Value, error) {
	switch x := arg.(type) {
	case *calltext.Tensor:
		return b.tensor(x)
	case *calltext.Call:
		results, err := b.node(g, x)
		if err != nil {
			return nil, err
		}
		return results[0], nil
	case calltext.Output:
		if x.Index >= len(b.named[x.Of]) {
			return nil, diag.Errorf("%s has no output %d", x.Of, x.Index).Tryf("give its call a label first, and end it with -> N")
		}
		return b.named[x.Of][x.Index], nil
	case sym.Expr:
		if name, ok := x.Symbol(); ok && b.named[name.Name] != nil {
			return b.named[name.Name][0], nil
		}
	}
	return nil, nil
}

// tensor makes a constant of a tensor whose elements are numbers, and an input of the graph of any other.
func (b *builder) tensor(t *calltext.Tensor) (v *graph.Value, err error) {
	v = &graph.Value{Name: t.Label, Fact: t.Fact}
	if t.Constant == nil {
		v.Name = b.taken.Take(cmp.Or(t.Label, "input"))
		b.model.Graph.Inputs = append(b.model.Graph.Inputs, v)
	} else if v.Data, err = weights.FromProto(t.Constant); err != nil {
		return nil, err
	}
	return v, b.define(t.Label, v)
}
