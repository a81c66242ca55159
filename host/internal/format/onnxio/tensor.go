package onnxio

import (
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

// rawSize is the number of bytes in a tensor's raw_data. It is false for strings and for impossible dims.
func rawSize(t *onnx.TensorProto) (int64, bool) {
	count, ok := t.Count()
	bits := int64(t.Type().Bits())
	return (count*bits + 7) / 8, ok && bits > 0 && count < math.MaxInt64/256
}

func isExternal(t *onnx.TensorProto) bool { return t.GetDataLocation() == onnx.TensorProto_EXTERNAL }

// Weight returns the elements of any tensor of the file, such as an attribute's. They are not read, unless they
// are stored as varints. It is nil for strings, and for a tensor that has more or fewer elements than its dims say.
func (f *File) Weight(t *onnx.TensorProto) (*weights.Tensor, error) {
	size, sized := rawSize(t)
	if !sized {
		return nil, nil
	}
	if isExternal(t) {
		file, offset, err := f.locate(t)
		if err != nil {
			return nil, err
		}
		return weights.FromFile(file, offset, t.Type(), t.Dims, nil), nil
	}
	if held, ok := f.references.of(t); ok {
		if held.number == rawData || held.number == floatData && t.Type() == dtype.Float32 || held.number == doubleData && t.Type() == dtype.Float64 {
			switch {
			case held.content.Size() != size:
				return nil, nil
			case held.file == nil: // it was added by the writer, and has its type
				return held.content, nil
			}
			return weights.FromFile(held.file, held.offset, t.Type(), t.Dims, nil), nil
		}
		encoded, err := held.content.Bytes()
		if err != nil {
			return nil, err
		}
		t = &onnx.TensorProto{Name: t.Name, DataType: t.DataType, Dims: t.Dims}
		if (proto.UnmarshalOptions{Merge: true}).Unmarshal(append(appendHead(nil, held.number, int64(len(encoded))), encoded...), t) != nil {
			return nil, diag.Errorf("the elements of tensor %q in %s are damaged", t.GetName(), f.path)
		}
	}
	if data, ok := t.Raw(); ok {
		return weights.FromBytes(t.Type(), t.Dims, data), nil
	}
	return nil, nil
}

// onDisk reports whether a tensor's message lacks its elements.
func (f *File) onDisk(t *onnx.TensorProto) bool {
	_, referred := f.references.of(t)
	return referred || isExternal(t)
}

// load returns a tensor with its elements in memory: t itself if they are, and otherwise a copy.
func (f *File) load(t *onnx.TensorProto) (*onnx.TensorProto, error) {
	if !f.onDisk(t) {
		return t, nil
	}
	weight, err := f.Weight(t)
	if weight == nil {
		return t, err
	}
	loaded := f.withoutElements(t)
	loaded.RawData, err = weight.Bytes()
	return loaded, err
}

// withoutElements returns a copy of a tensor that says nothing of its elements or of where they are. t may be nil.
func (f *File) withoutElements(t *onnx.TensorProto) *onnx.TensorProto {
	if t == nil {
		return &onnx.TensorProto{}
	}
	bare := &onnx.TensorProto{
		Name: t.Name, DataType: t.DataType, Dims: t.Dims, Segment: t.Segment, DocString: t.DocString, MetadataProps: t.MetadataProps,
	}
	unknown, _, _ := f.references.cut(t.ProtoReflect().GetUnknown())
	bare.ProtoReflect().SetUnknown(slices.Clip(unknown))
	return bare
}

// relocate makes t refer to external data, in place of the elements or the reference that it had.
func (f *File) relocate(t *onnx.TensorProto, location string, offset, length int64) {
	unknown, _, _ := f.references.cut(t.ProtoReflect().GetUnknown())
	t.ProtoReflect().SetUnknown(unknown)
	t.RawData, t.FloatData, t.DoubleData, t.Int32Data, t.Int64Data, t.Uint64Data = nil, nil, nil, nil, nil, nil
	t.DataLocation = onnx.TensorProto_EXTERNAL.Enum()
	entries := []*onnx.StringStringEntryProto{
		entry(locationKey, location), entry(offsetKey, strconv.FormatInt(offset, 10)), entry(lengthKey, strconv.FormatInt(length, 10)),
	}
	for _, old := range t.ExternalData {
		switch old.GetKey() {
		case locationKey, offsetKey, lengthKey, "checksum": // the checksum is of the old file
		default:
			entries = append(entries, old)
		}
	}
	t.ExternalData = entries
}

func entry(key, value string) *onnx.StringStringEntryProto {
	return &onnx.StringStringEntryProto{Key: &key, Value: &value}
}
