package onnxio

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/onnx"
)

// The main graph's nodes and value_info are most of a model without its weights, and this file decodes and encodes
// their outer fields by hand. Left to the protobuf library, they make the inference of a 2,000-node model take about
// twice as long, and longer than onnx's own. The library still handles what is inside them, each distinct attribute
// and type once, and any node that holds a subgraph or a weight. FuzzScan compares the two.

// The fields of onnx.proto that this file knows.
const (
	modelGraph                protowire.Number = 7
	graphNode, graphValueInfo protowire.Number = 1, 13
	valueName, valueType      protowire.Number = 1, 2

	nodeInput, nodeOutput, nodeName, nodeOp protowire.Number = 1, 2, 3, 4
	nodeAttribute, nodeDomain, nodeOverload protowire.Number = 5, 7, 8
)

var errNotProtobuf = errors.New("part of it is not protobuf")

// lists decodes the two lists. Equal attributes share one message, and so do equal types.
type lists struct {
	mark  []byte
	nodes []*onnx.NodeProto
	// encoded parallels nodes. It holds the whole field of each that was decoded by hand, and is written back as it is.
	encoded [][]byte
	infos   []*onnx.ValueInfoProto
	attrs   map[string]*onnx.AttributeProto
	types   map[string]*onnx.TypeProto
}

// decodeSkeleton sets Model from what the scanner made, which it then points into.
func (f *File) decodeSkeleton(skeleton []byte) error {
	l := &lists{mark: f.references.mark, attrs: map[string]*onnx.AttributeProto{}, types: map[string]*onnx.TypeProto{}}
	var rest []byte
	for outer := range fieldsOf(skeleton) {
		if !outer.holds(modelGraph) {
			rest = append(rest, skeleton[outer.start:outer.end]...)
			continue
		}
		others, err := l.decode(skeleton[outer.body:outer.end])
		if err != nil {
			return err
		}
		rest = append(appendHead(rest, modelGraph, int64(len(others))), others...)
	}
	if proto.Unmarshal(rest, f.Model) != nil {
		return errNotProtobuf
	}
	if g := f.Model.Graph; g != nil {
		g.Node, g.ValueInfo, f.encodedNodes = l.nodes, l.infos, l.encoded
	}
	return nil
}

// decode takes the lists out of a graph, and returns its other fields.
func (l *lists) decode(graph []byte) (others []byte, err error) {
	for f := range fieldsOf(graph) {
		switch whole, content := graph[f.start:f.end], graph[f.body:f.end]; {
		case f.holds(graphNode):
			n := l.node(content)
			if n == nil {
				n, whole = &onnx.NodeProto{}, nil
				err = proto.Unmarshal(content, n)
			}
			l.nodes, l.encoded = append(l.nodes, n), append(l.encoded, whole)
		case f.holds(graphValueInfo):
			info := l.info(content)
			if info == nil {
				info = &onnx.ValueInfoProto{}
				err = proto.Unmarshal(content, info)
			}
			l.infos = append(l.infos, info)
		default:
			others = append(others, whole...)
		}
		if err != nil {
			return nil, errNotProtobuf
		}
	}
	return others, nil
}

// node returns nil for a node that is malformed, or that has an attribute which cannot be shared.
// Its doc string and metadata, which may hold whole stack traces, are left encoded among its unknown fields.
func (l *lists) node(encoded []byte) *onnx.NodeProto {
	// One allocation holds the message and most of what it points to.
	room := &struct {
		onnx.NodeProto
		name, op string
		values   [4]string
	}{}
	n, end := &room.NodeProto, int64(0)
	n.Input, n.Output = room.values[:0:3], room.values[3:3]
	var unknown []byte
	for f := range fieldsOf(encoded) {
		content := encoded[f.body:f.end]
		switch end = f.end; {
		case f.holds(nodeInput):
			n.Input = append(n.Input, string(content))
		case f.holds(nodeOutput):
			n.Output = append(n.Output, string(content))
		case f.holds(nodeName):
			room.name, n.Name = string(content), &room.name
		case f.holds(nodeOp):
			room.op, n.OpType = string(content), &room.op
		case f.holds(nodeDomain):
			n.Domain = new(string(content))
		case f.holds(nodeOverload):
			n.Overload = new(string(content))
		case f.holds(nodeAttribute):
			a := l.attribute(content)
			if a == nil {
				return nil
			}
			n.Attribute = append(n.Attribute, a)
		case bytes.HasSuffix(encoded[:f.start], unknown): // they are mostly adjacent, and then need no copy
			unknown = encoded[f.start-int64(len(unknown)) : f.end : f.end]
		default:
			unknown = append(unknown, encoded[f.start:f.end]...)
		}
	}
	if end < int64(len(encoded)) {
		return nil
	}
	if unknown != nil {
		n.ProtoReflect().SetUnknown(unknown)
	}
	return n
}

// attribute returns nil for one that a job may change: one with a graph, or with a tensor that could be moved.
func (l *lists) attribute(encoded []byte) *onnx.AttributeProto {
	if a := l.attrs[string(encoded)]; a != nil {
		return a
	}
	for f := range fieldsOf(encoded) {
		if attributeKind.inside(f) == graphKind {
			return nil
		}
	}
	a := &onnx.AttributeProto{}
	if bytes.Contains(encoded, l.mark) || proto.Unmarshal(encoded, a) != nil ||
		a.SparseTensor != nil || len(a.Tensors)+len(a.SparseTensors) > 0 || isExternal(a.T) {
		return nil
	}
	l.attrs[string(encoded)] = a
	return a
}

// info returns nil for a declaration that is more than a name and a type.
func (l *lists) info(encoded []byte) *onnx.ValueInfoProto {
	end := int64(len(encoded))
	name, ok := parseField(encoded, 0, end)
	if !ok || !name.holds(valueName) {
		return nil
	}
	typ, ok := parseField(encoded[name.end:], name.end, end)
	if !ok || !typ.holds(valueType) || typ.end < end {
		return nil
	}
	t := l.types[string(encoded[typ.body:])]
	if t == nil {
		if t = (&onnx.TypeProto{}); proto.Unmarshal(encoded[typ.body:], t) != nil {
			return nil
		}
		l.types[string(encoded[typ.body:])] = t
	}
	return &onnx.ValueInfoProto{Name: new(string(encoded[name.body:name.end])), Type: t}
}

// addMainGraph adds the fields of the main graph, in the order in which the library would write them.
func (e *encoding) addMainGraph(g *onnx.GraphProto, encodedNodes [][]byte) {
	nodes, infos := g.Node, g.ValueInfo
	g.Node, g.ValueInfo = nil, nil
	others := e.marshal(g)
	g.Node, g.ValueInfo = nodes, infos

	if encodedNodes == nil {
		e.addMessage(graphKind, e.marshal(&onnx.GraphProto{Node: nodes}))
	}
	for i, encoded := range encodedNodes {
		if encoded != nil {
			e.add(encoded)
		} else {
			e.addMessage(graphKind, e.marshal(&onnx.GraphProto{Node: nodes[i : i+1]}))
		}
	}
	before, after := splitAt(others, graphValueInfo)
	e.addMessage(graphKind, before)
	e.add(e.encodeInfos(infos))
	e.addMessage(graphKind, after)
}

// encodeInfos returns declarations as fields of a graph.
func (e *encoding) encodeInfos(infos []*onnx.ValueInfoProto) []byte {
	const usualSize = 96
	out, types := make([]byte, 0, usualSize*len(infos)), map[*onnx.TypeProto][]byte{}
	for i, info := range infos {
		if info.Name == nil || info.Type == nil || info.DocString != nil || len(info.MetadataProps)+len(info.ProtoReflect().GetUnknown()) > 0 {
			out = append(out, e.marshal(&onnx.GraphProto{ValueInfo: infos[i : i+1]})...)
			continue
		}
		typ, ok := types[info.Type]
		if !ok {
			typ = e.marshal(&onnx.ValueInfoProto{Type: info.Type})
			types[info.Type] = typ
		}
		out = appendHead(out, graphValueInfo, int64(protowire.SizeTag(valueName)+protowire.SizeBytes(len(*info.Name))+len(typ)))
		out = append(append(appendHead(out, valueName, int64(len(*info.Name))), *info.Name...), typ...)
	}
	return out
}
