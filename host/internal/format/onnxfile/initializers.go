package onnxfile

import (
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/host/internal/ir/slab"
	"github.com/opdock/opdock/sdk/onnx"
)

// The main graph's initializers are written as they were read, unless one has moved.

// tensorDecoder decodes the usual tensors with few allocations.
type tensorDecoder struct {
	skipped *skipped
	entries slab.Of[entry]
	lists   slab.Of[*onnx.StringStringEntryProto]
	numbers slab.Of[int64]
	dims    []int64
}

// tensor and entry are messages with room for what they point to.
type (
	tensor struct {
		onnx.TensorProto
		name     string
		dataType int32
		location onnx.TensorProto_DataLocation
	}
	entry struct {
		onnx.StringStringEntryProto
		key, value string
	}
)

func decodeInitializers(l fieldList, skipped *skipped) ([]*onnx.TensorProto, error) {
	d := tensorDecoder{skipped: skipped}
	room, tensors := make([]tensor, len(l.ends)), make([]*onnx.TensorProto, len(l.ends))
	for i := range tensors {
		tensors[i] = &room[i].TensorProto
		if !d.usual(&room[i], l.body(i)) && proto.Unmarshal(l.body(i), tensors[i]) != nil {
			return nil, errNotProtobuf
		}
	}
	return tensors, nil
}

// usual decodes a tensor into t, unless it has a field that few have.
func (d *tensorDecoder) usual(t *tensor, whole []byte) bool {
	const usualEntries = 3
	encoded, _, referred := d.skipped.cut(whole)
	if referred {
		t.ProtoReflect().SetUnknown(whole[len(encoded):len(whole):len(whole)])
	}
	for d.dims = d.dims[:0]; len(encoded) > 0; {
		number, body, rest := cutBytes(encoded)
		switch number {
		case onnxfield.TensorName:
			t.name, t.Name = view(body), &t.name
		case onnxfield.TensorRawData:
			t.RawData = body
		case onnxfield.TensorExternalData:
			e := d.entries.One()
			if t.ExternalData == nil {
				t.ExternalData = d.lists.Take(usualEntries)[:0]
			}
			if t.ExternalData = append(t.ExternalData, &e.StringStringEntryProto); !e.usual(body) {
				return false
			}
		default:
			var value uint64
			switch number, value, rest = cutVarint(encoded); number {
			case onnxfield.TensorDims:
				d.dims = append(d.dims, int64(value))
			case onnxfield.TensorType:
				t.dataType, t.DataType = int32(value), &t.dataType
			case onnxfield.TensorLocation:
				t.location, t.DataLocation = onnx.TensorProto_DataLocation(value), &t.location
			default:
				return false
			}
		}
		encoded = rest
	}
	t.Dims = d.numbers.Copy(d.dims...)
	return true
}

func (e *entry) usual(encoded []byte) bool {
	first, key, rest := cutBytes(encoded)
	second, value, rest := cutBytes(rest)
	e.key, e.value, e.Key, e.Value = view(key), view(value), &e.key, &e.value
	return first == onnxfield.EntryKey && second == onnxfield.EntryValue && len(rest) == 0
}
