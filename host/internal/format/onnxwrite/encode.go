package onnxwrite

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// encoder turns graphs into bytes, and notes what they use. It goes straight to the wire format,
// so that the types and attributes which many nodes share are marshalled once.
type encoder struct {
	// constants are in the order of first use. Those of subgraphs are the main graph's initializers too.
	constants []*graph.Value
	domains   map[string]bool
	ir        int64
	nodes     int
	err       error

	seen  map[*graph.Value]bool
	types map[string][]byte
	attrs map[*onnx.AttributeProto][]byte
	key   []byte
}

func newEncoder() *encoder {
	return &encoder{
		domains: map[string]bool{"": true},
		seen:    map[*graph.Value]bool{},
		types:   map[string][]byte{},
		attrs:   map[*onnx.AttributeProto][]byte{},
	}
}

func (e *encoder) marshal(m proto.Message) []byte {
	b, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if e.err == nil {
		e.err = err
	}
	return b
}

// graph returns the fields of g that come before its initializers, and those that come after.
func (e *encoder) graph(g *graph.Graph, name string) (before, after []byte) {
	const usualNode, usualValue = 160, 96
	before, after = make([]byte, 0, usualNode*len(g.Nodes)), make([]byte, 0, usualValue*len(g.Nodes))
	var node []byte
	for _, n := range g.Nodes {
		node = e.appendNode(node[:0], n)
		before = onnxfield.Append(before, onnxfield.GraphNode, node)
	}
	before = onnxfield.Append(before, onnxfield.GraphName, name)

	for _, v := range g.Inputs {
		after = e.appendValue(after, onnxfield.GraphInput, v)
	}
	isOutput := make(map[*graph.Value]bool, len(g.Outputs))
	for _, v := range g.Outputs {
		isOutput[v] = true
		after = e.appendValue(after, onnxfield.GraphOutput, v)
	}
	for _, n := range g.Nodes {
		for _, v := range n.Outputs {
			if v != nil && !isOutput[v] {
				after = e.appendValue(after, onnxfield.GraphValueInfo, v)
			}
		}
	}
	return before, after
}

func (e *encoder) appendNode(b []byte, n *graph.Node) []byte {
	e.nodes++
	e.domains[n.Domain] = true
	for _, v := range n.Inputs {
		b = onnxfield.Append(b, onnxfield.NodeInput, e.name(v))
	}
	for _, v := range n.Outputs {
		b = onnxfield.Append(b, onnxfield.NodeOutput, e.name(v))
	}
	b = onnxfield.Append(onnxfield.Append(b, onnxfield.NodeName, n.Name), onnxfield.NodeOp, n.Op)
	for _, a := range n.Attrs {
		encoded, ok := e.attrs[a]
		if !ok {
			encoded = e.marshal(a)
			e.attrs[a] = encoded
		}
		b = onnxfield.Append(b, onnxfield.NodeAttribute, encoded)
	}
	for _, sub := range n.Subgraphs {
		before, after := e.graph(sub.Graph, n.Name+"/"+sub.Attr)
		a := onnxfield.Append(onnxfield.Append(nil, onnxfield.AttributeName, sub.Attr), onnxfield.AttributeGraph, append(before, after...))
		a = onnxfield.AppendInt(a, onnxfield.AttributeType, int64(onnx.AttributeProto_GRAPH))
		b = onnxfield.Append(b, onnxfield.NodeAttribute, a)
	}
	if n.Domain != "" {
		b = onnxfield.Append(b, onnxfield.NodeDomain, n.Domain)
	}
	for _, entry := range n.Metadata {
		e.ir = max(e.ir, irNodeMetadata)
		b = onnxfield.Append(b, onnxfield.NodeMetadata, e.marshal(entry))
	}
	return b
}

// name returns how a node refers to v, and notes a constant.
func (e *encoder) name(v *graph.Value) string {
	switch {
	case v == nil:
		return ""
	case v.Name == "":
		e.err = fmt.Errorf("a value of type %s has no name; this is a bug in opdock", v.Fact)
	case v.Data != nil && !e.seen[v]:
		e.seen[v] = true
		e.constants = append(e.constants, v)
		e.ir = max(e.ir, irHiddenInitializers, irOfType(v.Data.Type()))
	}
	return v.Name
}

func (e *encoder) appendValue(b []byte, field protowire.Number, v *graph.Value) []byte {
	name, typ := e.name(v), e.typeOf(v.Fact)
	if typ == nil && field == onnxfield.GraphValueInfo {
		return b
	}
	return onnxfield.AppendValue(b, field, name, typ)
}

// typeOf is EncodeType, once for each distinct fact.
func (e *encoder) typeOf(f *fact.Fact) []byte {
	e.key = f.AppendKey(e.key[:0])
	encoded, ok := e.types[string(e.key)]
	if !ok {
		encoded = EncodeType(f)
		e.types[string(e.key)] = encoded
		e.ir = max(e.ir, irOfFact(f))
	}
	return encoded
}
