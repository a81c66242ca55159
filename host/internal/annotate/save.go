package annotate

import (
	"bufio"
	"context"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/diag"
	"github.com/opdock/opdock/host/internal/onnxfile"
	"github.com/opdock/opdock/host/internal/progress"
	"github.com/opdock/opdock/host/internal/publish"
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

// save writes the model. External data stays where it is if the output finds it there, and is copied if not.
func save(ctx context.Context, file *onnxfile.File, o Options, result *Result) error {
	location, err := checkTargets(file, o)
	if err != nil {
		return err
	}
	out, err := publish.Begin(o.Output)
	if err != nil {
		return err
	}
	defer out.Close()

	var placements []placement
	if moved := movedTensors(file, o); len(moved) > 0 {
		progress.Start(ctx, "writing weights", 0)
		result.DataFile, err = out.WriteData(buffered(bufferSize, func(w io.Writer) (err error) {
			placements, err = writeTensors(ctx, w, file, moved)
			return err
		}))
		if err != nil {
			return err
		}
	}
	progress.Start(ctx, "writing the model", 0)
	write, err := modelWriter(ctx, file, placements, result.DataFile)
	if err != nil {
		return err
	}
	if err := out.Commit(ctx, write); err != nil || location == "" || placements == nil {
		return err
	}

	if write, err = modelWriter(ctx, file, placements, location); err == nil {
		err = out.RenameData(ctx, location, write)
	}
	if err != nil {
		result.Diagnostics = append(result.Diagnostics,
			diag.Warningf("the weights are in %s, not in %s", result.DataFile, location).Detailf("%v", err))
	} else {
		result.DataFile = location
	}
	return nil
}

// checkTargets refuses to write over what the input consists of, unless the model itself is replaced.
// It returns the name that was asked for the data file, if any.
func checkTargets(file *onnxfile.File, o Options) (location string, err error) {
	isData := func(path string) bool {
		return slices.ContainsFunc(file.DataFiles(), func(data string) bool { return sameFile(data, path) })
	}
	if isData(o.Output) {
		return "", diag.Errorf("cannot write %s: it holds the input's weights", o.Output).Tryf("name another output")
	}
	// ONNX Runtime's script has the folder "./" as its default.
	if location = o.ExternalDataLocation; !o.SaveAsExternalData || filepath.Clean(location) == "." {
		return "", nil
	}
	folder, name := filepath.Split(o.Output)
	if !filepath.IsLocal(location) || strings.HasSuffix(location, "/") || filepath.Clean(location) == name || sameFile(folder+location, o.Input) {
		return "", diag.Errorf("cannot save the weights as %q", location).
			Tryf("name a file of its own, by a path relative to the output's folder and inside it")
	}
	return filepath.Clean(location), nil
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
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

// modelWriter encodes the model with the placed tensors in the data file of this name.
func modelWriter(ctx context.Context, file *onnxfile.File, placements []placement, name string) (func(io.WriterAt) error, error) {
	for _, p := range placements {
		file.Relocate(p.tensor, name, p.offset, p.length)
	}
	encoding, err := file.Encode()
	if err != nil {
		return nil, err
	}
	if encoding.Size() > math.MaxInt32 {
		return nil, diag.Errorf("the output would take %d bytes, and ONNX readers stop at 2 GiB", encoding.Size()).
			Tryf("--save_as_external_data")
	}
	return buffered(int(min(encoding.Size(), bufferSize)), func(w io.Writer) error { return encoding.Write(ctx, w) }), nil
}

func buffered(size int, write func(io.Writer) error) func(io.WriterAt) error {
	return func(at io.WriterAt) error {
		w := bufio.NewWriterSize(io.NewOffsetWriter(at, 0), size)
		if err := write(w); err != nil {
			return err
		}
		return w.Flush()
	}
}
