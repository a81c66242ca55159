package onnxwrite

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// The numbers of the fields that are encoded by hand, as onnx.proto has them.
const (
	modelGraph = 7

	graphNode        = 1
	graphName        = 2
	graphInitializer = 5
	graphInput       = 11
	graphOutput      = 12
	graphValueInfo   = 13

	nodeInput     = 1
	nodeOutput    = 2
	nodeName      = 3
	nodeOp        = 4
	nodeAttribute = 5
	nodeDomain    = 7
	nodeMetadata  = 9

	attributeName  = 1
	attributeGraph = 6
	attributeType  = 20

	valueName = 1
	valueType = 2

	tensorRawData = 9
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

func appendHeader(b []byte, field protowire.Number, size int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(size))
}

func appendField[T string | []byte](b []byte, field protowire.Number, content T) []byte {
	return append(appendHeader(b, field, int64(len(content))), content...)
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
	var node []byte
	for _, n := range g.Nodes {
		node = e.appendNode(node[:0], n)
		before = appendField(before, graphNode, node)
	}
	before = appendField(before, graphName, name)

	for _, v := range g.Inputs {
		after = e.appendValue(after, graphInput, v)
	}
	isOutput := make(map[*graph.Value]bool, len(g.Outputs))
	for _, v := range g.Outputs {
		isOutput[v] = true
		after = e.appendValue(after, graphOutput, v)
	}
	for _, n := range g.Nodes {
		for _, v := range n.Outputs {
			if v != nil && !isOutput[v] {
				after = e.appendValue(after, graphValueInfo, v)
			}
		}
	}
	return before, after
}

func (e *encoder) appendNode(b []byte, n *graph.Node) []byte {
	e.nodes++
	e.domains[n.Domain] = true
	for _, v := range n.Inputs {
		b = appendField(b, nodeInput, e.name(v))
	}
	for _, v := range n.Outputs {
		b = appendField(b, nodeOutput, e.name(v))
	}
	b = appendField(appendField(b, nodeName, n.Name), nodeOp, n.Op)
	for _, a := range n.Attrs {
		encoded, ok := e.attrs[a]
		if !ok {
			encoded = e.marshal(a)
			e.attrs[a] = encoded
		}
		b = appendField(b, nodeAttribute, encoded)
	}
	for _, sub := range n.Subgraphs {
		before, after := e.graph(sub.Graph, n.Name+"/"+sub.Attr)
		a := appendField(appendField(nil, attributeName, sub.Attr), attributeGraph, append(before, after...))
		a = protowire.AppendVarint(protowire.AppendTag(a, attributeType, protowire.VarintType), uint64(onnx.AttributeProto_GRAPH))
		b = appendField(b, nodeAttribute, a)
	}
	if n.Domain != "" {
		b = appendField(b, nodeDomain, n.Domain)
	}
	for _, entry := range n.Metadata {
		e.ir = max(e.ir, irNodeMetadata)
		b = appendField(b, nodeMetadata, e.marshal(entry))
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
	name, typ := e.name(v), e.typeField(v.Fact)
	if typ == nil && field == graphValueInfo {
		return b
	}
	size := protowire.SizeTag(valueName) + protowire.SizeBytes(len(name)) + len(typ)
	return append(appendField(appendHeader(b, field, int64(size)), valueName, name), typ...)
}

// typeField returns the type field of a value's description, or nil if the type is not known.
func (e *encoder) typeField(f *fact.Fact) []byte {
	e.key = f.AppendKey(e.key[:0])
	encoded, ok := e.types[string(e.key)]
	if !ok {
		if p := TypeProto(f); p != nil {
			encoded = appendField(nil, valueType, e.marshal(p))
		}
		e.types[string(e.key)] = encoded
		e.ir = max(e.ir, irOfFact(f))
	}
	return encoded
}
