package annotate

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"math"
	"path/filepath"
	"strings"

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

// output is the model being written. Storing one takes about as long as inferring it, so meanwhile the input is
// copied to its place, which leaves only the shapes to write.
type output struct {
	file    *onnxfile.File
	options Options
	// moved lists the tensors that go in a new data file.
	moved    []*onnx.TensorProto
	stopCopy context.CancelFunc

	// The rest is set when begun is closed.
	begun   chan struct{}
	pending *publish.Output
	copied  bool
	err     error
}

// begin starts the output, which the caller must close. The file need not have been read.
func begin(ctx context.Context, file *onnxfile.File, o Options) *output {
	out := &output{file: file, options: o, begun: make(chan struct{})}
	ctx, out.stopCopy = context.WithCancel(ctx)
	go func() {
		defer close(out.begun)
		defer diag.Recover(&out.err)
		if out.pending, out.err = publish.Begin(o.Output); out.err != nil || o.SaveAsExternalData || file.Size() > math.MaxInt32 {
			return
		}
		// A failure that matters comes again when the whole model is written.
		out.copied = out.pending.Draft(func(w io.WriterAt) error { return file.Copy(ctx, w) }) == nil
	}()
	return out
}

// plan follows reading. External data stays where it is if the output finds it there, and is copied if not.
func (out *output) plan() {
	if out.moved = movedTensors(out.file, out.options); len(out.moved) > 0 || !out.file.KeepsLead() {
		out.stopCopy()
	}
}

// close removes whatever was not saved.
func (out *output) close() {
	out.stopCopy()
	if <-out.begun; out.pending != nil {
		out.pending.Close()
	}
}

func (out *output) save(ctx context.Context, result *Result) error {
	progress.Start(ctx, "writing the model", 0)
	location, err := checkTargets(out.file, out.options)
	if <-out.begun; err != nil || out.err != nil {
		return cmp.Or(err, out.err)
	}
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
	if err := out.pending.Commit(ctx, write); err != nil || location == "" || placements == nil {
		return err
	}

	if write, err = out.writer(ctx, placements, location); err == nil {
		err = out.pending.RenameData(ctx, location, write)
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
	if file.StoredIn(o.Output) {
		return "", diag.Errorf("cannot write %s: it holds the input's weights", o.Output).Tryf("name another output")
	}
	// ONNX Runtime's script has the folder "./" as its default.
	if location = o.ExternalDataLocation; !o.SaveAsExternalData || filepath.Clean(location) == "." {
		return "", nil
	}
	folder, name := filepath.Split(o.Output)
	if !filepath.IsLocal(location) || strings.HasSuffix(location, "/") || filepath.Clean(location) == name || publish.SameFile(folder+location, o.Input) {
		return "", diag.Errorf("cannot save the weights as %q", location).
			Tryf("name a file of its own, by a path relative to the output's folder and inside it")
	}
	return filepath.Clean(location), nil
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
	return func(w io.WriterAt) error {
		if encoding.Size() < out.file.Size() {
			if err := out.pending.Cut(encoding.Size()); err != nil {
				return err
			}
		}
		if out.copied {
			return encoding.Complete(ctx, w)
		}
		return encoding.Write(ctx, w)
	}, nil
}
