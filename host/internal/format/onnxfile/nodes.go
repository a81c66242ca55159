package onnxfile

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/host/internal/ir/slab"
	"github.com/opdock/opdock/sdk/onnx"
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
	lists           slab.Of[*onnx.AttributeProto]
	inputs, outputs []string
	listed          []*onnx.AttributeProto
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
	d.inputs, d.outputs, d.listed = d.inputs[:0], d.outputs[:0], d.listed[:0]
	for len(encoded) > 0 {
		number, body, rest := cutBytes(encoded)
		text := view(body)
		switch encoded = rest; number {
		case 0:
			return false
		case onnxfield.NodeInput:
			d.inputs = append(d.inputs, text)
		case onnxfield.NodeOutput:
			d.outputs = append(d.outputs, text)
		case onnxfield.NodeName:
			n.Name = &d.texts.Copy(text)[0]
		case onnxfield.NodeOp:
			n.OpType = &d.texts.Copy(text)[0]
		case onnxfield.NodeDomain:
			n.Domain = &d.texts.Copy(text)[0]
		case onnxfield.NodeOverload:
			n.Overload = &d.texts.Copy(text)[0]
		case onnxfield.NodeAttribute:
			a := d.attrs[text]
			if a == nil {
				if a = d.plainAttribute(body); a == nil {
					return false
				}
				d.attrs[text] = a
			}
			d.listed = append(d.listed, a)
		}
	}
	n.Attribute = d.lists.Copy(d.listed...)
	n.Input, n.Output = d.texts.Copy(d.inputs...), d.texts.Copy(d.outputs...)
	return true
}

func (d *nodeDecoder) plainAttribute(encoded []byte) *onnx.AttributeProto {
	a := &onnx.AttributeProto{}
	if bytes.Contains(encoded, d.mark) || proto.Unmarshal(encoded, a) != nil ||
		holdsGraph(a) || a.SparseTensor != nil || len(a.Tensors)+len(a.SparseTensors) > 0 ||
		a.T.GetDataLocation() == onnx.TensorProto_EXTERNAL {
		return nil
	}
	return a
}

func holdsGraph(a *onnx.AttributeProto) bool { return a.G != nil || len(a.Graphs) > 0 }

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
