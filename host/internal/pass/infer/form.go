package infer

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/wire"
)

// A form is all that a rule is told of a node, apart from its inputs. Equal nodes share one.
type form struct {
	*operator
	id int
	// encoded is a wire.Form, if there is a rule.
	encoded []byte
	listing
}

// An operator is shared by its forms.
type operator struct {
	// rule is nil if there is none.
	rule *registry.Rule
	// passing reports that the rule's last answer had the type and dims of the first input.
	passing bool
}

// The tags of NodeProto's op_type, attribute and domain. A form's key starts with the node's encoding.
const opTag, attributeTag, domainTag = 4<<3 | 2, 5<<3 | 2, 7<<3 | 2

func (s scope) formOf(n *graph.Node) (*form, error) {
	key := protowire.AppendString(append(s.key[:0], opTag), n.Op)
	if n.Domain != "" {
		key = protowire.AppendString(append(key, domainTag), n.Domain)
	}
	named := len(key)
	for _, a := range n.Attrs {
		key = s.appendAttribute(key, a)
	}
	for _, sub := range n.Subgraphs {
		key = s.appendAttribute(key, &onnx.AttributeProto{Name: &sub.Attr, Type: onnx.AttributeProto_GRAPH.Enum()})
	}
	size, opset := len(key), s.version(n.Domain)
	key = binary.AppendVarint(binary.AppendVarint(append(key, 0), int64(opset)), int64(len(n.Inputs))) // no field starts with 0
	for _, out := range n.Outputs {
		key = append(key, byte(protowire.EncodeBool(out != nil)))
	}
	s.key = key
	if f := s.forms[string(key)]; f != nil {
		return f, nil
	}

	op := s.operators[string(key[:named])]
	if op == nil {
		rule, err := s.session.Shape(n.QualifiedOp())
		if err != nil {
			return nil, err
		}
		op = &operator{rule: rule, passing: rule != nil && rule.GetPasses()}
		s.operators[string(key[:named])] = op
	}
	f := &form{operator: op, id: len(s.forms)}
	if op.rule != nil {
		told := &wire.Form{Rule: op.rule.Index, Opset: int32(opset), Inputs: int32(len(n.Inputs)), Outputs: int32(len(n.Outputs))}
		for k, out := range n.Outputs {
			if out == nil {
				told.Omitted = append(told.Omitted, int32(k))
			}
		}
		f.encoded = wire.EncodeForm(told, key[:size])
	}
	s.forms[string(key)] = f
	return f, nil
}

func (p *pass) appendAttribute(node []byte, a *onnx.AttributeProto) []byte {
	var encoded []byte
	if !p.lowered {
		encoded = p.job.attrs[a]
	}
	if encoded == nil {
		encoded, _ = proto.Marshal(lightAttribute(a)) // no field is required, so this cannot fail
		if !p.lowered {
			p.job.attrs[a] = encoded
		}
	}
	return protowire.AppendBytes(append(node, attributeTag), encoded)
}

// lightAttribute returns a without weights and the names of tensors.
func lightAttribute(a *onnx.AttributeProto) *onnx.AttributeProto {
	if (a.T == nil || a.T.Name == nil && isSmall(a.T)) && len(a.Tensors) == 0 && a.SparseTensor == nil {
		return a
	}
	light := &onnx.AttributeProto{Name: a.Name, Type: a.Type, T: lightTensor(a.T)}
	for _, t := range a.Tensors {
		light.Tensors = append(light.Tensors, lightTensor(t))
	}
	if s := a.SparseTensor; s != nil {
		light.SparseTensor = &onnx.SparseTensorProto{Dims: s.Dims, Values: lightTensor(s.Values), Indices: lightTensor(s.Indices)}
	}
	return light
}

func isSmall(t *onnx.TensorProto) bool {
	count, ok := t.Count()
	return ok && count <= fact.MaxInts
}

func lightTensor(t *onnx.TensorProto) *onnx.TensorProto {
	if t == nil {
		return nil
	}
	light := &onnx.TensorProto{DataType: t.DataType, Dims: t.Dims}
	if isSmall(t) {
		light.RawData, _ = t.Raw()
		light.StringData = t.StringData
	}
	return light
}
