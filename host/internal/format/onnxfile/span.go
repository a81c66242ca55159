package onnxfile

import (
	"context"
	"io"
	"math"
	"os"
	"strconv"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

// copyStep is how much is copied at a time: little enough to stay in the cache, and enough for the disk to start on.
const copyStep = 256 << 10

// copyBuffers spares a model's thousands of weights a buffer each.
var copyBuffers = sync.Pool{New: func() any { return new([copyStep]byte) }}

// Span is a run of bytes in the model file or in one of its data files.
type Span struct {
	Offset, Length int64
	file           *dataFile
}

func (f *File) inline(start, end int64) Span {
	return Span{Offset: start, Length: end - start, file: &f.source}
}

func (s Span) write(ctx context.Context, w io.Writer) error {
	if s.Length == 0 {
		return nil
	}
	return s.file.use(func(file *os.File) error {
		buffer := copyBuffers.Get().(*[copyStep]byte)
		defer copyBuffers.Put(buffer)
		for done := int64(0); done < s.Length; done += copyStep {
			if err := ctx.Err(); err != nil {
				return err
			}
			part := buffer[:min(s.Length-done, copyStep)]
			if err := readFull(file, part, s.Offset+done); err != nil {
				return s.file.unreadable(err)
			}
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s Span) read() ([]byte, error) {
	data := make([]byte, s.Length)
	return data, s.file.use(func(source *os.File) error {
		if err := readFull(source, data, s.Offset); err != nil {
			return s.file.unreadable(err)
		}
		return nil
	})
}

func (d *dataFile) unreadable(err error) error {
	return diag.Errorf("cannot read %s: %v", d.path, cause(err))
}

// Stored returns where a tensor's elements lie on disk, spelled as raw_data spells them.
// It is false for a tensor that was decoded whole, and for one that is stored as varints.
func (f *File) Stored(t *onnx.TensorProto) (Span, bool) {
	if span, ok := f.external[t]; ok {
		return span, true
	}
	data, ok := f.skipped.of(t)
	raw := data.number == onnxfield.TensorRawData || data.number == onnxfield.TensorFloatData && t.Type() == dtype.Float32 ||
		data.number == onnxfield.TensorDoubleData && t.Type() == dtype.Float64
	return f.inline(data.body, data.end), ok && raw
}

// Load returns a tensor with its elements in memory: t itself if they are, and otherwise a copy.
func (f *File) Load(t *onnx.TensorProto) (*onnx.TensorProto, error) {
	span, stored := f.Stored(t)
	data, skipped := f.skipped.of(t)
	if !stored && !skipped {
		return t, nil
	}
	loaded := &onnx.TensorProto{Name: t.Name, DataType: t.DataType, Dims: t.Dims}
	var err error
	if stored {
		loaded.RawData, err = span.read()
		return loaded, err
	}
	encoded, err := f.inline(data.start, data.end).read()
	if err != nil {
		return nil, err
	}
	if (proto.UnmarshalOptions{Merge: true}).Unmarshal(encoded, loaded) != nil {
		return nil, diag.Errorf("the elements of tensor %q in %s are damaged", t.GetName(), f.path)
	}
	return loaded, nil
}

// RawSize is the number of bytes in a tensor's raw_data. It is false for strings and for impossible dims.
func RawSize(t *onnx.TensorProto) (int64, bool) {
	count, ok := t.Count()
	bits := int64(t.Type().Bits())
	return (count*bits + 7) / 8, ok && bits > 0 && count < math.MaxInt64/256
}

// WriteRaw writes a tensor's elements as raw_data spells them.
func (f *File) WriteRaw(ctx context.Context, w io.Writer, t *onnx.TensorProto) error {
	size, _ := RawSize(t)
	span, stored := f.Stored(t)
	if stored && span.Length == size {
		return span.write(ctx, w)
	}
	loaded, err := f.Load(t)
	if err != nil {
		return err
	}
	data, ok := loaded.Raw()
	if !ok {
		return diag.Errorf("tensor %q in %s does not have the elements that its dims %v call for", t.GetName(), f.path, t.Dims)
	}
	_, err = w.Write(data)
	return err
}

// Relocate makes t refer to external data, in place of the elements or the reference that it had.
// After it, Stored and Load no longer find the elements of t.
func (f *File) Relocate(t *onnx.TensorProto, location string, offset, length int64) {
	f.relocated = true
	delete(f.external, t)
	unknown, _, _ := f.skipped.cut(t.ProtoReflect().GetUnknown())
	t.ProtoReflect().SetUnknown(unknown)
	t.RawData, t.FloatData, t.DoubleData, t.Int32Data, t.Int64Data, t.Uint64Data = nil, nil, nil, nil, nil, nil
	t.DataLocation = onnx.TensorProto_EXTERNAL.Enum()
	entries := []*onnx.StringStringEntryProto{
		{Key: new(locationKey), Value: &location},
		{Key: new(offsetKey), Value: new(strconv.FormatInt(offset, 10))},
		{Key: new(lengthKey), Value: new(strconv.FormatInt(length, 10))},
	}
	for _, entry := range t.ExternalData {
		switch entry.GetKey() {
		case locationKey, offsetKey, lengthKey, "checksum": // the checksum is of the old file
		default:
			entries = append(entries, entry)
		}
	}
	t.ExternalData = entries
}
