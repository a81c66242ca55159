package annotate

import (
	"bufio"
	"context"
	"io"
	"math"
	"path/filepath"

	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/format/onnxfile"
	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/onnx"
)

const (
	// DefaultThreshold is the size in bytes from which an initializer is saved as external data.
	DefaultThreshold = 1024
	bufferSize       = 1 << 20
	// A tensor of at least a page starts on one, so that a runtime can map it. Others start on a cache line.
	pageSize, lineSize = 4096, 64
)

// placement is where a tensor goes in the data file.
type placement struct {
	tensor         *onnx.TensorProto
	offset, length int64
}

// output is the model being written.
type output struct {
	file    *onnxfile.File
	pending *publish.Output
	// moved lists the tensors that go in a new data file, and location is the name asked for it.
	moved    []*onnx.TensorProto
	location string
}

// begin checks that the output may be written.
func begin(file *onnxfile.File, o Options) (out *output, err error) {
	out = &output{file: file, moved: movedTensors(file, o)}
	// ONNX Runtime's script has the folder "./" as its default.
	if o.SaveAsExternalData && filepath.Clean(o.ExternalDataLocation) != "." {
		out.location = o.ExternalDataLocation
	}
	out.pending, err = publish.Begin(publish.Target{Path: o.Output, Source: file, InPlace: true, HasData: len(out.moved) > 0, DataName: out.location})
	return out, err
}

func (out *output) save(ctx context.Context, result *Result) (err error) {
	progress.Start(ctx, "writing the model", 0)
	location := filepath.Clean(out.location)
	var placements []placement
	if len(out.moved) > 0 {
		progress.Start(ctx, "writing weights", 0)
		result.DataFile, err = out.pending.WriteData(func(at io.WriterAt) (err error) {
			w := bufio.NewWriterSize(io.NewOffsetWriter(at, 0), bufferSize)
			if placements, err = writeTensors(ctx, w, out.file, out.moved); err != nil {
				return err
			}
			return w.Flush()
		})
		if err != nil {
			return err
		}
	}
	write, err := out.writer(ctx, placements, result.DataFile)
	if err != nil {
		return err
	}
	if err := out.pending.Commit(ctx, write); err != nil || out.location == "" || placements == nil {
		return err
	}

	if write, err = out.writer(ctx, placements, location); err == nil {
		err = out.pending.RenameData(ctx, write)
	}
	if err != nil {
		result.Diagnostics = append(result.Diagnostics,
			diag.Warningf("the weights are in %s, not in %s", result.DataFile, location).Detailf("%v", err))
	} else {
		result.DataFile = location
	}
	return nil
}

// movedTensors returns the tensors that go in a new data file.
func movedTensors(file *onnxfile.File, o Options) []*onnx.TensorProto {
	if !o.SaveAsExternalData && file.FoundFrom(o.Output) {
		return nil
	}
	threshold := int64(DefaultThreshold)
	if o.ExternalDataSizeThreshold != nil {
		threshold = *o.ExternalDataSizeThreshold
	}
	var moved []*onnx.TensorProto
	for t, initializer := range file.Tensors() {
		size, sized := onnxfile.RawSize(t)
		if t.GetDataLocation() == onnx.TensorProto_EXTERNAL || o.SaveAsExternalData && initializer && sized && size >= max(threshold, 1) {
			moved = append(moved, t)
		}
	}
	return moved
}

func writeTensors(ctx context.Context, w io.Writer, file *onnxfile.File, tensors []*onnx.TensorProto) ([]placement, error) {
	var placements []placement
	offsets := map[onnxfile.Span]int64{} // tied weights are written once
	padding, end := make([]byte, pageSize), int64(0)
	for _, t := range tensors {
		length, _ := onnxfile.RawSize(t)
		span, stored := file.Stored(t)
		offset, written := offsets[span]
		if !stored || !written {
			align := int64(lineSize)
			if length >= pageSize {
				align = pageSize
			}
			offset = (end + align - 1) / align * align
			if _, err := w.Write(padding[:offset-end]); err != nil {
				return nil, err
			}
			if err := file.WriteRaw(ctx, w, t); err != nil {
				return nil, err
			}
			offsets[span], end = offset, offset+length
		}
		placements = append(placements, placement{t, offset, length})
	}
	return placements, nil
}

// writer encodes the model with the placed tensors in the data file of this name.
func (out *output) writer(ctx context.Context, placements []placement, name string) (func(io.WriterAt) error, error) {
	for _, p := range placements {
		out.file.Relocate(p.tensor, name, p.offset, p.length)
	}
	encoding, err := out.file.Encode()
	if err != nil {
		return nil, err
	}
	if encoding.Size() > math.MaxInt32 {
		return nil, diag.Errorf("the output would take %d bytes, and ONNX readers stop at 2 GiB", encoding.Size()).
			Tryf("--save_as_external_data")
	}
	return func(w io.WriterAt) error { return encoding.Write(ctx, w) }, nil
}
