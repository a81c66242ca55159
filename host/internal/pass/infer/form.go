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
	questionIndex
}

// An operator is shared by its forms.
type operator struct {
	// rule is nil if there is none.
	rule *registry.Rule
	// passesInput reports that the rule's last answer had the type and dims of the first input.
	passesInput bool
}

// formOf returns the form of a node, which it finds by a key of all that the form holds.
func (s scope) formOf(n *graph.Node) (*form, error) {
	key := protowire.AppendString(protowire.AppendString(s.key[:0], n.Domain), n.Op)
	for _, count := range [...]int{s.version(n.Domain), len(n.Inputs), len(n.Outputs), len(n.Attrs)} {
		key = binary.AppendVarint(key, int64(count))
	}
	for _, out := range n.Outputs {
		key = append(key, byte(protowire.EncodeBool(out != nil)))
	}
	for _, a := range n.Attrs {
		key = protowire.AppendBytes(key, s.encodeAttribute(a))
	}
	for _, sub := range n.Subgraphs {
		key = protowire.AppendString(key, sub.Attr)
	}
	if s.key = key; s.forms[string(key)] != nil {
		return s.forms[string(key)], nil
	}
	f, err := s.newForm(n)
	if err == nil {
		s.forms[string(key)] = f
	}
	return f, err
}

func (s scope) newForm(n *graph.Node) (*form, error) {
	name := n.QualifiedOp()
	if s.operators[name] == nil {
		rule, err := s.session.Shape(name)
		if err != nil {
			return nil, err
		}
		s.operators[name] = &operator{rule: rule, passesInput: rule != nil && rule.GetPasses()}
	}
	f := &form{operator: s.operators[name], id: len(s.forms)}
	if f.rule == nil {
		return f, nil
	}
	var err error
	f.encoded, err = proto.Marshal(Form(n, f.rule, s.version(n.Domain)))
	return f, err
}

// Form is what a shape rule is told of a node, whose domain has this version.
func Form(n *graph.Node, rule *registry.Rule, version int) *wire.Form {
	told := &wire.Form{
		Rule: rule.Index, Opset: int32(version), Inputs: int32(len(n.Inputs)), Outputs: int32(len(n.Outputs)),
		Node: &onnx.NodeProto{OpType: &n.Op, Domain: &n.Domain},
	}
	for k, out := range n.Outputs {
		if out == nil {
			told.Omitted = append(told.Omitted, int32(k))
		}
	}
	for _, a := range n.Attrs {
		told.Node.Attribute = append(told.Node.Attribute, lightAttribute(a))
	}
	for _, sub := range n.Subgraphs {
		told.Node.Attribute = append(told.Node.Attribute, &onnx.AttributeProto{Name: &sub.Attr, Type: onnx.AttributeProto_GRAPH.Enum()})
	}
	return told
}

func (p *pass) encodeAttribute(a *onnx.AttributeProto) []byte {
	if !p.lowered && p.job.attrs[a] != nil {
		return p.job.attrs[a]
	}
	encoded, _ := proto.Marshal(lightAttribute(a)) // no field is required, so this cannot fail
	if !p.lowered {
		p.job.attrs[a] = encoded
	}
	return encoded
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
