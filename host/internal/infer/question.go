package infer

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/graph"
	"github.com/opdock/opdock/host/internal/registry"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/wire"
)

// keyOf returns all that the answer for node i depends on. The bytes last until the next call.
func (w *walker) keyOf(i int) []byte {
	s := &w.steps[i]
	key := appendText(appendText(w.key[:0], s.Domain), s.Op)
	key = binary.AppendVarint(key, int64(w.version(s.Domain)))
	for _, a := range s.attrs {
		encoded, ok := w.attrKeys[a]
		if !ok {
			encoded, _ = proto.Marshal(a) // no field is required, so this cannot fail
			if w.attrKeys != nil {
				w.attrKeys[a] = encoded
			}
		}
		key = appendText(append(key, 'a'), encoded)
	}
	for _, out := range s.Outputs {
		if out == nil {
			key = append(key, 'x')
		} else {
			key = append(key, 'o')
		}
	}
	for _, in := range s.Inputs {
		if in == nil {
			key = append(key, '_')
		} else {
			key = in.Fact.AppendKey(append(key, 'i'))
		}
	}
	w.key = key
	return key
}

func appendText[T string | []byte](key []byte, text T) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

// lightAttrs returns a node's attributes without subgraphs, weights and the names of tensors.
func lightAttrs(n *graph.Node) []*onnx.AttributeProto {
	if len(n.Subgraphs) == 0 && !slices.ContainsFunc(n.Attrs, isHeavy) {
		return n.Attrs
	}
	attrs := slices.Clone(n.Attrs)
	for i, a := range attrs {
		if !isHeavy(a) {
			continue
		}
		light := &onnx.AttributeProto{Name: a.Name, Type: a.Type, T: lightTensor(a.T)}
		for _, t := range a.Tensors {
			light.Tensors = append(light.Tensors, lightTensor(t))
		}
		if s := a.SparseTensor; s != nil {
			light.SparseTensor = &onnx.SparseTensorProto{Dims: s.Dims, Values: lightTensor(s.Values), Indices: lightTensor(s.Indices)}
		}
		attrs[i] = light
	}
	for _, sub := range n.Subgraphs {
		attrs = append(attrs, &onnx.AttributeProto{Name: &sub.Attr, Type: onnx.AttributeProto_GRAPH.Enum()})
	}
	return attrs
}

func isHeavy(a *onnx.AttributeProto) bool {
	return a.T != nil && (a.T.Name != nil || !isSmall(a.T)) || len(a.Tensors) > 0 || a.SparseTensor != nil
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

// question describes the nodes at these indices. Each input is known, or is an output of an earlier one of them,
// or is taken to equal the one that standsFor gives.
func (w *walker) question(indices []int, standsFor map[*graph.Value]*graph.Value) *wire.InferQuestion {
	q := &wire.InferQuestion{MergeDims: w.options.MergeDims}
	// Values with one fact share a number: a rule cannot tell them apart.
	given := map[*fact.Fact]int32{}
	made := map[*graph.Value]int32{}
	outputs := int32(0)
	for _, i := range indices {
		for _, in := range w.steps[i].Inputs {
			in = cmp.Or(standsFor[in], in)
			if _, ok := made[in]; ok || in == nil {
				continue
			}
			if _, ok := given[in.Fact]; !ok {
				given[in.Fact] = int32(len(q.Facts))
				q.Facts = append(q.Facts, wire.EncodeFact(in.Fact))
			}
		}
		for _, out := range w.steps[i].Outputs {
			if out != nil {
				made[out] = outputs
			}
			outputs++
		}
	}
	for _, i := range indices {
		s := &w.steps[i]
		node := &wire.InferNode{
			Rule: s.rule.Index, Opset: int32(w.version(s.Domain)), Fresh: w.prefix(i),
			Node:   &onnx.NodeProto{OpType: &s.Op, Attribute: s.attrs},
			Inputs: make([]int32, len(s.Inputs)), Outputs: int32(len(s.Outputs)),
		}
		if s.Domain != "" {
			node.Node.Domain = &s.Domain
		}
		for k, in := range s.Inputs {
			in = cmp.Or(standsFor[in], in)
			switch number, ok := made[in]; {
			case in == nil:
				node.Inputs[k] = -1
			case ok:
				node.Inputs[k] = int32(len(q.Facts)) + number
			default:
				node.Inputs[k] = given[in.Fact]
			}
		}
		for k, out := range s.Outputs {
			if out == nil {
				node.Omitted = append(node.Omitted, int32(k))
			}
		}
		q.Nodes = append(q.Nodes, node)
	}
	return q
}

// ask sends a question that starts at s, and checks that the reply answers for each node or says why not.
func (w *walker) ask(ctx context.Context, s *step, q *wire.InferQuestion) (*wire.InferAnswer, error) {
	reply, err := w.session.Ask(ctx, s.rule, &wire.Question{Kind: &wire.Question_Infer{Infer: q}})
	if _, ok := errors.AsType[*registry.FaultError](err); ok {
		return nil, s.faultf("%w", err)
	}
	if err != nil {
		return nil, err
	}
	if failure := reply.GetFailure(); failure != nil {
		return nil, s.faultf("%s", failure.GetMessage())
	}
	a := reply.GetInfer()
	stopped := a.GetFailure() != nil || a.GetAsks() != nil
	if got := len(a.GetNodes()); got > len(q.Nodes) || stopped == (got == len(q.Nodes)) {
		return nil, s.faultf("it answered for %d nodes when asked about %d", got, len(q.Nodes))
	}
	return a, nil
}

// decode reads the facts that a rule gave for the outputs of s.
func (w *walker) decode(s *step, encoded *wire.Facts) (answer, error) {
	if got := len(encoded.GetFacts()); got != len(s.Outputs) {
		return answer{}, s.faultf("it gave %d facts for %d outputs", got, len(s.Outputs))
	}
	facts, err := w.session.Decoder().Facts(encoded.GetFacts())
	if err != nil {
		return answer{}, s.faultf("%w", err)
	}
	return answer{facts: facts}, nil
}
