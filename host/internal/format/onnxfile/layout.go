package onnxfile

import (
	"bytes"
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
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
var fieldKinds = [...][onnxfield.ModelFunctions + 1]kind{
	modelKind:    {onnxfield.ModelGraph: graphKind, onnxfield.ModelTraining: trainingKind, onnxfield.ModelFunctions: functionKind},
	trainingKind: {onnxfield.TrainingInitialization: graphKind, onnxfield.TrainingAlgorithm: graphKind},
	functionKind: {onnxfield.FunctionNode: nodeKind, onnxfield.FunctionAttribute: attributeKind},
	graphKind:    {onnxfield.GraphNode: nodeKind, onnxfield.GraphInitializer: tensorKind, onnxfield.GraphSparseInitializer: sparseKind},
	nodeKind:     {onnxfield.NodeAttribute: attributeKind},
	attributeKind: {
		onnxfield.AttributeTensor: tensorKind, onnxfield.AttributeGraph: graphKind, onnxfield.AttributeSparseTensor: sparseKind,
		onnxfield.AttributeTensors: tensorKind, onnxfield.AttributeGraphs: graphKind, onnxfield.AttributeSparseTensors: sparseKind,
	},
	sparseKind: {onnxfield.SparseValues: tensorKind, onnxfield.SparseIndices: tensorKind},
	tensorKind: {},
}

func (k kind) inside(number protowire.Number, wireType protowire.Type) kind {
	if wireType != protowire.BytesType || int(number) >= len(fieldKinds[k]) {
		return otherKind
	}
	return fieldKinds[k][number]
}

func holdsElements(number protowire.Number) bool {
	switch number {
	case onnxfield.TensorFloatData, onnxfield.TensorInt32Data, onnxfield.TensorStringData, onnxfield.TensorInt64Data, onnxfield.TensorRawData, onnxfield.TensorDoubleData, onnxfield.TensorUint64Data:
		return true
	}
	return false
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
