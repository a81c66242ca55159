package onnxfile

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/slab"
	"github.com/opdock/opdock/sdk/onnx"
)

// The fields of NodeProto that are decoded.
const (
	nodeInput     protowire.Number = 1
	nodeOutput    protowire.Number = 2
	nodeName      protowire.Number = 3
	nodeOp        protowire.Number = 4
	nodeAttribute protowire.Number = 5
	nodeDomain    protowire.Number = 7
	nodeOverload  protowire.Number = 8
)

var errNotProtobuf = errors.New("part of it is not protobuf")

// nodeList holds the encoding of the main graph's nodes, which is most of a file without its weights.
// Sending them through the protobuf library and back takes longer than inferring them. So a plain node,
// one with no subgraph and no stored tensor, is decoded only in part, and written as it was read.
type nodeList struct {
	fieldList
	plain []bool
}

// nodeDecoder decodes nodes with few allocations.
type nodeDecoder struct {
	mark []byte
	// attrs holds the plain attributes by encoding. Layers repeat them.
	attrs           map[string]*onnx.AttributeProto
	texts           slab.Of[string]
	inputs, outputs []string
}

func (l *nodeList) decode(mark []byte) ([]*onnx.NodeProto, error) {
	d := nodeDecoder{mark: mark, attrs: map[string]*onnx.AttributeProto{}}
	messages, nodes := make([]onnx.NodeProto, len(l.ends)), make([]*onnx.NodeProto, len(l.ends))
	l.plain = make([]bool, len(l.ends))
	for i := range nodes {
		nodes[i] = &messages[i]
		if l.plain[i] = d.plain(nodes[i], l.body(i)); !l.plain[i] && proto.Unmarshal(l.body(i), nodes[i]) != nil {
			return nil, errNotProtobuf
		}
	}
	return nodes, nil
}

// plain decodes a node into n, unless it is not plain or not well formed.
func (d *nodeDecoder) plain(n *onnx.NodeProto, encoded []byte) bool {
	d.inputs, d.outputs = d.inputs[:0], d.outputs[:0]
	for len(encoded) > 0 {
		f, ok := parseField(encoded, 0, int64(len(encoded)))
		if !ok || f.wireType != protowire.BytesType {
			return false
		}
		body := encoded[f.body:f.end]
		text := view(body)
		encoded = encoded[f.end:]
		switch f.number {
		case nodeInput:
			d.inputs = append(d.inputs, text)
		case nodeOutput:
			d.outputs = append(d.outputs, text)
		case nodeName:
			n.Name = &d.keep(text)[0]
		case nodeOp:
			n.OpType = &d.keep(text)[0]
		case nodeDomain:
			n.Domain = &d.keep(text)[0]
		case nodeOverload:
			n.Overload = &d.keep(text)[0]
		case nodeAttribute:
			a := d.attrs[text]
			if a == nil {
				if a = d.plainAttribute(body); a == nil {
					return false
				}
				d.attrs[text] = a
			}
			n.Attribute = append(n.Attribute, a)
		}
	}
	n.Input, n.Output = d.keep(d.inputs...), d.keep(d.outputs...)
	return true
}

func (d *nodeDecoder) plainAttribute(encoded []byte) *onnx.AttributeProto {
	a := &onnx.AttributeProto{}
	if bytes.Contains(encoded, d.mark) || proto.Unmarshal(encoded, a) != nil ||
		a.G != nil || a.SparseTensor != nil || len(a.Graphs)+len(a.Tensors)+len(a.SparseTensors) > 0 ||
		a.T.GetDataLocation() == onnx.TensorProto_EXTERNAL {
		return nil
	}
	return a
}

func (d *nodeDecoder) keep(texts ...string) []string {
	kept := d.texts.Take(len(texts))
	copy(kept, texts)
	return kept
}

// encodeNodes adds the main graph's nodes.
func (f *File) encodeNodes(e *Encoding) error {
	added, start := 0, 0
	for i, end := range f.nodes.ends {
		if !f.nodes.plain[i] {
			encoded, err := proto.Marshal(&onnx.GraphProto{Node: f.Model.Graph.Node[i : i+1]})
			if err != nil {
				return err
			}
			e.add(piece{data: f.nodes.encoded[added:start]})
			f.expand(e, graphKind, encoded)
			added = end
		}
		start = end
	}
	e.add(piece{data: f.nodes.encoded[added:]})
	return nil
}
