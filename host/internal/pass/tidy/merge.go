package tidy

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/wire"
)

// merge replaces n with an earlier node that computes the same.
func (s *simplifier) merge(n *graph.Node) outcome {
	key := s.nodeKey(n)
	first := s.earlier.entries[string(key)]
	if first == nil {
		s.earlier.put(string(key), n)
	}
	if first == nil || first == n {
		return unchanged
	}
	return s.replace(n, first.Outputs...)
}

// nodeKey returns bytes, valid until the next call, that are equal for nodes that compute the same.
func (t *tidier) nodeKey(n *graph.Node) []byte {
	key := append(append(t.key[:0], n.Op...), 0)
	if isSizes(n) {
		key = wire.AppendKey(key, n.Outputs[0].Fact)
	}
	key = t.appendIDs(key, n.Inputs)
	for _, v := range n.Outputs {
		if key = append(key, 'o'); v == nil {
			key = append(key, '-')
		}
	}
	for _, a := range n.Attrs {
		key = append(append(append(key, 0), a.GetName()...), 0)
		switch a.GetType() {
		case onnx.AttributeProto_INT:
			key = binary.AppendVarint(key, a.GetI())
		case onnx.AttributeProto_FLOAT:
			key = binary.LittleEndian.AppendUint32(key, math.Float32bits(a.GetF()))
		case onnx.AttributeProto_INTS:
			key = binary.AppendVarint(key, int64(len(a.GetInts())))
			for _, i := range a.GetInts() {
				key = binary.AppendVarint(key, i)
			}
		default:
			encoded, err := proto.Marshal(a)
			if err != nil {
				t.fail(err)
			}
			key = append(binary.AppendVarint(key, int64(len(encoded))), encoded...)
		}
	}
	t.key = key
	return key
}

func (t *tidier) appendIDs(key []byte, values []*graph.Value) []byte {
	key = binary.AppendUvarint(key, uint64(len(values)))
	for _, v := range values {
		id := 0
		if v != nil {
			id = t.state(v).value.Mark + 1
		}
		key = binary.AppendUvarint(key, uint64(id))
	}
	return key
}
