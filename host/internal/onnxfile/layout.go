package onnxfile

import (
	"bytes"
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/opdock/opdock/sdk/onnx"
)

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
	modelKind:     {modelGraph: graphKind, 20: trainingKind, 25: functionKind},
	trainingKind:  {1: graphKind, 2: graphKind},
	functionKind:  {7: nodeKind, 11: attributeKind},
	graphKind:     {1: nodeKind, 5: tensorKind, 15: sparseKind},
	nodeKind:      {5: attributeKind},
	attributeKind: {5: tensorKind, 6: graphKind, 10: tensorKind, 11: graphKind, 22: sparseKind, 23: sparseKind},
	sparseKind:    {1: tensorKind, 2: tensorKind},
	tensorKind:    {},
}

func (k kind) inside(number protowire.Number, wireType protowire.Type) kind {
	if wireType != protowire.BytesType || int(number) >= len(fieldKinds[k]) {
		return otherKind
	}
	return fieldKinds[k][number]
}

const modelGraph protowire.Number = 7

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
	}
	return false
}

// field is the place of a protobuf field: its tag at start, and its content from body to end.
type field struct {
	number           protowire.Number
	wireType         protowire.Type
	start, body, end int64
}

// fieldList holds fields that are decoded apart from their message.
type fieldList struct {
	// encoded never changes once it is read, and decoded strings point into it.
	encoded []byte
	// ends gives the end of each field in encoded.
	ends []int
}

func (l fieldList) body(i int) []byte {
	start := 0
	if i > 0 {
		start = l.ends[i-1]
	}
	f, _ := parseField(l.encoded[start:], int64(start), int64(l.ends[i])) // the scanner has checked it
	return l.encoded[f.body:f.end]
}

// skipped lists the fields that were left in the file. In place of one, its tensor has an unknown field that
// holds mark and an index. The mark is random, so no field of the file's own is taken for a reference.
type skipped struct {
	mark   []byte
	fields []field
}

const indexSize = 4

// appendReference notes f as skipped, and appends what stands for it.
func (s *skipped) appendReference(out []byte, f field) []byte {
	s.fields = append(s.fields, f)
	return binary.LittleEndian.AppendUint32(append(out, s.mark...), uint32(len(s.fields)-1))
}

// cut splits the reference off the end of a tensor's encoding, or of its unknown fields.
func (s *skipped) cut(encoded []byte) (rest []byte, f field, ok bool) {
	at := len(encoded) - indexSize
	if at < 0 || !bytes.HasSuffix(encoded[:at], s.mark) {
		return encoded, field{}, false
	}
	return encoded[:at-len(s.mark)], s.fields[binary.LittleEndian.Uint32(encoded[at:])], true
}

func (s *skipped) of(t *onnx.TensorProto) (field, bool) {
	_, f, ok := s.cut(t.ProtoReflect().GetUnknown())
	return f, ok
}
