package graph

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/onnx"
)

// AppendAttrs appends bytes that are equal for two nodes only if their attributes are.
func (n *Node) AppendAttrs(key []byte) []byte {
	for _, a := range n.Attrs {
		key = AppendAttr(key, a)
	}
	return key
}

// AppendAttr appends bytes that are equal for two attributes only if their names and values are.
func AppendAttr(key []byte, a *onnx.AttributeProto) []byte {
	key = append(append(key, a.GetName()...), 0, byte(a.GetType()))
	switch a.GetType() {
	case onnx.AttributeProto_INT:
		return binary.AppendVarint(key, a.GetI())
	case onnx.AttributeProto_FLOAT:
		return binary.LittleEndian.AppendUint32(key, math.Float32bits(a.GetF()))
	case onnx.AttributeProto_INTS:
		key = binary.AppendVarint(key, int64(len(a.GetInts())))
		for _, i := range a.GetInts() {
			key = binary.AppendVarint(key, i)
		}
		return key
	default:
		encoded, _ := proto.Marshal(a) // it was decoded or built, so it can be encoded
		return append(binary.AppendVarint(key, int64(len(encoded))), encoded...)
	}
}
