package onnxio

import "google.golang.org/protobuf/encoding/protowire"

// The scanner and the encoder walk the encoding of a model to find its tensors, so they need these parts of onnx.proto.

// kind is a message on the way from a model to a tensor.
type kind uint8

const (
	otherKind kind = iota
	modelKind
	trainingKind
	functionKind
	graphKind
	nodeKind
	attributeKind
	sparseKind
	tensorKind
)

// fieldKinds gives, by field number, the messages inside each kind that can lead to a tensor.
var fieldKinds = [...][26]kind{
	modelKind:     {7: graphKind, 20: trainingKind, 25: functionKind},
	trainingKind:  {1: graphKind, 2: graphKind},
	functionKind:  {7: nodeKind, 11: attributeKind},
	graphKind:     {1: nodeKind, 5: tensorKind, 15: sparseKind},
	nodeKind:      {5: attributeKind},
	attributeKind: {5: tensorKind, 6: graphKind, 10: tensorKind, 11: graphKind, 22: sparseKind, 23: sparseKind},
	sparseKind:    {1: tensorKind, 2: tensorKind},
	tensorKind:    {},
}

func (k kind) inside(f field) kind {
	if f.wireType != protowire.BytesType || int(f.number) >= len(fieldKinds[k]) {
		return otherKind
	}
	return fieldKinds[k][f.number]
}

// The fields of TensorProto that hold elements.
const (
	floatData  protowire.Number = 4
	int32Data  protowire.Number = 5
	stringData protowire.Number = 6
	int64Data  protowire.Number = 7
	rawData    protowire.Number = 9
	doubleData protowire.Number = 10
	uint64Data protowire.Number = 11
)

func holdsElements(number protowire.Number) bool {
	switch number {
	case floatData, int32Data, stringData, int64Data, rawData, doubleData, uint64Data:
		return true
	default:
		return false
	}
}

// field is the place of a protobuf field: its tag at start, and its content from body to end.
type field struct {
	number           protowire.Number
	wireType         protowire.Type
	start, body, end int64
}

// holds reports whether f has this number, and holds text, bytes or a message.
func (f field) holds(number protowire.Number) bool {
	return f.number == number && f.wireType == protowire.BytesType
}

// parseField reads the field at start from its first bytes. It must end by end.
func parseField(head []byte, start, end int64) (field, bool) {
	// Nearly all fields have a tag of one byte and a length of one byte.
	if len(head) > 1 && head[0] > 7 && head[0]&0x87 == byte(protowire.BytesType) && head[1] < 0x80 {
		f := field{protowire.Number(head[0] >> 3), protowire.BytesType, start, start + 2, start + 2 + int64(head[1])}
		return f, f.end <= end
	}
	number, wireType, tagSize := protowire.ConsumeTag(head)
	if tagSize < 0 {
		return field{}, false
	}
	f := field{number: number, wireType: wireType, start: start, body: start + int64(tagSize)}
	if wireType != protowire.BytesType {
		size := protowire.ConsumeFieldValue(number, wireType, head[tagSize:])
		f.end = f.body + int64(size)
		return f, size >= 0
	}
	length, size := protowire.ConsumeVarint(head[tagSize:])
	f.body += int64(size)
	f.end = f.body + int64(length)
	return f, size >= 0 && length <= uint64(end-f.body)
}

// fieldsOf yields the fields of a message, up to the first that is malformed.
func fieldsOf(message []byte) func(func(field) bool) {
	return func(yield func(field) bool) {
		for at, end := int64(0), int64(len(message)); at < end; {
			f, ok := parseField(message[at:], at, end)
			if !ok || !yield(f) {
				return
			}
			at = f.end
		}
	}
}

// appendHead appends the tag and the length of a field whose content has this size.
func appendHead(b []byte, number protowire.Number, size int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
}
