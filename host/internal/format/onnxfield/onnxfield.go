// Package onnxfield gives the numbers of those fields of onnx.proto that the host reads or writes itself,
// where going through the generated messages would take longer than the job.
package onnxfield

import "google.golang.org/protobuf/encoding/protowire"

// Each is named after its message and then itself.
const (
	ModelGraph     protowire.Number = 7
	ModelTraining  protowire.Number = 20
	ModelFunctions protowire.Number = 25

	TrainingInitialization protowire.Number = 1
	TrainingAlgorithm      protowire.Number = 2

	FunctionNode      protowire.Number = 7
	FunctionAttribute protowire.Number = 11

	GraphNode              protowire.Number = 1
	GraphName              protowire.Number = 2
	GraphInitializer       protowire.Number = 5
	GraphInput             protowire.Number = 11
	GraphOutput            protowire.Number = 12
	GraphValueInfo         protowire.Number = 13
	GraphSparseInitializer protowire.Number = 15

	NodeInput     protowire.Number = 1
	NodeOutput    protowire.Number = 2
	NodeName      protowire.Number = 3
	NodeOp        protowire.Number = 4
	NodeAttribute protowire.Number = 5
	NodeDomain    protowire.Number = 7
	NodeOverload  protowire.Number = 8
	NodeMetadata  protowire.Number = 9

	AttributeName          protowire.Number = 1
	AttributeTensor        protowire.Number = 5
	AttributeGraph         protowire.Number = 6
	AttributeTensors       protowire.Number = 10
	AttributeGraphs        protowire.Number = 11
	AttributeType          protowire.Number = 20
	AttributeSparseTensor  protowire.Number = 22
	AttributeSparseTensors protowire.Number = 23

	ValueName protowire.Number = 1
	ValueType protowire.Number = 2

	TypeTensor   protowire.Number = 1
	TypeSequence protowire.Number = 4
	TypeMap      protowire.Number = 5
	TypeOptional protowire.Number = 9

	TensorTypeElem  protowire.Number = 1
	TensorTypeShape protowire.Number = 2
	// ContainerElem is of a sequence or an optional.
	ContainerElem protowire.Number = 1
	MapKey        protowire.Number = 1
	MapValue      protowire.Number = 2

	ShapeDim protowire.Number = 1
	DimValue protowire.Number = 1
	DimParam protowire.Number = 2

	SparseValues  protowire.Number = 1
	SparseIndices protowire.Number = 2

	TensorDims         protowire.Number = 1
	TensorType         protowire.Number = 2
	TensorFloatData    protowire.Number = 4
	TensorInt32Data    protowire.Number = 5
	TensorStringData   protowire.Number = 6
	TensorInt64Data    protowire.Number = 7
	TensorName         protowire.Number = 8
	TensorRawData      protowire.Number = 9
	TensorDoubleData   protowire.Number = 10
	TensorUint64Data   protowire.Number = 11
	TensorExternalData protowire.Number = 13
	TensorLocation     protowire.Number = 14

	EntryKey   protowire.Number = 1
	EntryValue protowire.Number = 2
)

// AppendHead appends the tag and the length of a field whose content has this size.
func AppendHead(b []byte, number protowire.Number, size int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
}

// Append appends a field that holds text, bytes or a message.
func Append[T string | []byte](b []byte, number protowire.Number, content T) []byte {
	return append(AppendHead(b, number, int64(len(content))), content...)
}

// AppendInt appends a field that holds a number.
func AppendInt(b []byte, number protowire.Number, n int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), uint64(n))
}

// AppendValue appends a ValueInfoProto as a field of a graph. Its type is an encoded TypeProto, or nil for none.
func AppendValue(b []byte, number protowire.Number, name string, typ []byte) []byte {
	size := protowire.SizeTag(ValueName) + protowire.SizeBytes(len(name))
	if typ == nil {
		return Append(AppendHead(b, number, int64(size)), ValueName, name)
	}
	size += protowire.SizeTag(ValueType) + protowire.SizeBytes(len(typ))
	return Append(Append(AppendHead(b, number, int64(size)), ValueName, name), ValueType, typ)
}
