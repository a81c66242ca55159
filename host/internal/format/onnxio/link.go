package onnxio

import (
	"cmp"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Scope pairs a graph with the message that it was read from.
type Scope struct {
	Proto *onnx.GraphProto
	Graph *graph.Graph

	outer *Scope
	names map[string]binding
	order ordering
}

// binding is a named value, and the index in the file of the node that computes it.
type binding struct {
	value    *graph.Value
	producer int
}

const noProducer = -1

// Lookup returns the value that a name stands for in this graph, or nil.
func (s *Scope) Lookup(name string) *graph.Value {
	for ; s != nil; s = s.outer {
		if b, ok := s.names[name]; ok {
			return b.value
		}
	}
	return nil
}

// use is Lookup for a name that is being read. It also notes, in the graph that defines the name,
// that the node being linked there must come after the name's producer.
func (s *Scope) use(name string) (*graph.Value, bool) {
	for ; s != nil; s = s.outer {
		if b, ok := s.names[name]; ok {
			s.order.need(b.producer)
			return b.value, true
		}
	}
	return nil, false
}

// linker reads the main graph or one call of a function.
type linker struct {
	file *File
	// editing is set by Edit.
	editing bool
	dim     func(string) sym.Expr
	opsets  map[string]int
	scopes  []*Scope
	// declared holds the fact of each type, since values share them.
	declared map[*onnx.TypeProto]*fact.Fact
	// caller and defaults give the attributes that a function's nodes refer to.
	caller   *graph.Node
	defaults []*onnx.AttributeProto
}

func (l *linker) open(p *onnx.GraphProto, outer *Scope) *Scope {
	s := &Scope{
		Proto: p, Graph: &graph.Graph{Proto: p}, outer: outer,
		names: make(map[string]binding, len(p.Input)+len(p.Initializer)+len(p.Node)),
	}
	l.scopes = append(l.scopes, s)
	return s
}

func (l *linker) graph(p *onnx.GraphProto, outer *Scope) (*graph.Graph, error) {
	s := l.open(p, outer)
	if err := l.constants(s); err != nil {
		return nil, err
	}
	overridable := l.file.Model.GetIrVersion() >= int64(onnx.Version_IR_VERSION_2019_1_22)
	for _, info := range p.Input {
		in := &graph.Value{Name: info.GetName()}
		if err := l.declare(in, info); err != nil {
			return nil, err
		}
		switch earlier := s.names[in.Name].value; {
		case earlier == nil:
		case earlier.Fact == nil:
			return nil, diag.Errorf("the graph has two inputs named %q", in.Name)
		case !overridable:
			earlier.Source.Info = info
			continue
		default:
			in.Declared = cmp.Or(in.Declared, fact.Unranked(earlier.Fact.Type))
			in.Source = &graph.Source{Info: info, Tensor: earlier.Source.Tensor, Sparse: earlier.Source.Sparse, Graph: p}
		}
		s.names[in.Name] = binding{in, noProducer}
		s.Graph.Inputs = append(s.Graph.Inputs, in)
	}
	outputs := make([]string, len(p.Output))
	for i, info := range p.Output {
		outputs[i] = info.GetName()
	}
	return s.Graph, l.body(s, outputs)
}

// body links the nodes and outputs of a scope whose inputs and constants are bound.
func (l *linker) body(s *Scope, outputs []string) error {
	nodes := make([]*graph.Node, 0, len(s.Proto.Node))
	for _, p := range s.Proto.Node {
		n, err := l.define(s, p, len(nodes))
		if err != nil {
			return err
		}
		if n != nil {
			nodes = append(nodes, n)
		}
	}
	for _, n := range nodes {
		if err := l.node(s, n); err != nil {
			return err
		}
		s.order.next()
	}
	for _, name := range outputs {
		out, ok := s.use(name)
		if !ok {
			return diag.Errorf("nothing in the graph defines its output %q", name)
		}
		s.Graph.Outputs = append(s.Graph.Outputs, out)
	}
	for _, infos := range [][]*onnx.ValueInfoProto{s.Proto.Output, s.Proto.ValueInfo} {
		for _, info := range infos {
			switch b := s.names[info.GetName()]; {
			case b.value == nil:
			case b.producer != noProducer:
				if err := l.declare(b.value, info); err != nil {
					return err
				}
			case b.value.Source != nil:
				b.value.Source.Info = cmp.Or(b.value.Source.Info, info)
			}
		}
	}
	var err error
	s.Graph.Nodes, err = s.order.sorted(nodes)
	return err
}

// define binds the outputs of the node with this index. It returns nil if that has become a constant.
func (l *linker) define(s *Scope, p *onnx.NodeProto, index int) (*graph.Node, error) {
	n := &graph.Node{
		Name: p.GetName(), Domain: onnx.CanonicalDomain(p.GetDomain()), Op: overloaded(p.GetOpType(), p.GetOverload()),
		Inputs: make([]*graph.Value, len(p.Input)), Outputs: make([]*graph.Value, len(p.Output)), Metadata: p.MetadataProps, Proto: p,
	}
	var constant *graph.Value
	if l.editing {
		var err error
		if constant, err = l.lift(s, p); err != nil {
			return nil, err
		}
	}
	for k, name := range p.Output {
		if name == "" {
			continue
		}
		b := binding{constant, noProducer}
		if constant == nil {
			b = binding{&graph.Value{Name: name}, index}
		}
		before := len(s.names)
		if s.names[name], n.Outputs[k] = b, b.value; len(s.names) == before {
			return nil, diag.Errorf("the value %q is defined twice, the second time by %s", name, n)
		}
	}
	if _, ok := l.opsets[n.Domain]; !ok {
		if n.Domain == "" {
			return nil, diag.Errorf("the model imports no ONNX opset, which %s needs", n)
		}
		l.opsets[n.Domain] = 1 // ONNX Runtime runs its own operators without an import
	}
	if constant != nil {
		return nil, nil
	}
	return n, nil
}

// node links the inputs and attributes of a node.
func (l *linker) node(s *Scope, n *graph.Node) error {
	for k, name := range n.Proto.Input {
		if name == "" {
			continue
		}
		var ok bool
		if n.Inputs[k], ok = s.use(name); !ok {
			return diag.Errorf("%s reads %q, which nothing in the graph defines", n, name)
		}
	}
	for _, a := range n.Proto.Attribute {
		if err := l.attribute(s, n, a.GetName(), a); err != nil {
			return err
		}
	}
	return nil
}

// attribute gives n the value of a, under a name.
func (l *linker) attribute(s *Scope, n *graph.Node, name string, a *onnx.AttributeProto) error {
	switch {
	case a.GetRefAttrName() != "" && l.caller != nil:
		return l.reference(s, n, name, a.GetRefAttrName())
	case a.G != nil:
		return l.subgraph(s, n, name, a, a.G)
	case len(a.Graphs) > 0:
		for i, g := range a.Graphs {
			if err := l.subgraph(s, n, name+"["+strconv.Itoa(i)+"]", a, g); err != nil {
				return err
			}
		}
		return nil
	}
	t := a.T
	if t != nil {
		var err error
		if t, err = l.small(t); err != nil {
			return err
		}
	}
	if name != a.GetName() || t != a.T {
		a = proto.CloneOf(a)
		a.Name, a.T = &name, t
	}
	n.Attrs = append(n.Attrs, a)
	return nil
}

// reference gives n the caller's attribute, or else the function's default, or else none.
func (l *linker) reference(s *Scope, n *graph.Node, name, target string) error {
	for _, sub := range l.caller.Subgraphs {
		if sub.Attr == target {
			n.Subgraphs = append(n.Subgraphs, graph.Subgraph{Attr: name, Graph: sub.Graph})
			return nil
		}
	}
	a := l.caller.Attr(target)
	if a == nil {
		a = (&onnx.NodeProto{Attribute: l.defaults}).Attr(target)
	}
	if a == nil {
		return nil
	}
	// The caller's attribute is a value, so do not treat it as another reference.
	plain := *l
	plain.caller = nil
	return plain.attribute(s, n, name, a)
}

func (l *linker) subgraph(s *Scope, n *graph.Node, name string, a *onnx.AttributeProto, p *onnx.GraphProto) error {
	g, err := l.graph(p, s)
	n.Subgraphs = append(n.Subgraphs, graph.Subgraph{Attr: name, Graph: g, Proto: a})
	return err
}
