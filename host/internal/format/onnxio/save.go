package onnxio

import (
	"context"
	"io"
	"math"
	"path/filepath"

	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/onnx"
)

// In a data file, a tensor of at least a page starts on one, so that a runtime can map it into memory.
// The others start on a cache line.
const pageSize, lineSize = 4096, 64

// Storage says where Save puts the weights. By default each stays inside or outside the model, as it was. External
// data is shared with the input if the output finds it under the same name, and is copied to a new file if not.
type Storage struct {
	// External moves the initializers of at least Threshold bytes, and all external data, to a new data file.
	External  bool
	Threshold int64
}

// Written describes the files that were written.
type Written struct {
	// Nodes includes those of subgraphs. Only Write counts them.
	Nodes int
	// Bytes is the size of all the files together.
	Bytes int64
	// DataFile is the name of the new data file in the model's folder, if there is one. DataFiles holds its path.
	DataFile  string
	DataFiles []string
	Warnings  diag.List
}

// NeedsDataFile reports whether Save would write a data file for a model at this path.
func (f *File) NeedsDataFile(path string, s Storage) bool { return len(f.moved(path, s)) > 0 }

// Save writes Model as it now is. If it fails, an earlier file is untouched.
func (f *File) Save(ctx context.Context, out *publish.Output, s Storage) (*Written, error) {
	return f.save(ctx, out, f.moved(out.Path(), s))
}

func (f *File) moved(path string, s Storage) []*onnx.TensorProto {
	if !s.External && f.foundFrom(path) {
		return nil
	}
	return f.selectTensors(func(_ *onnx.TensorProto, size int64) bool { return s.External && size >= max(s.Threshold, 1) })
}

// selectTensors returns the external tensors, and the initializers that are chosen by their size in bytes.
func (f *File) selectTensors(chosen func(t *onnx.TensorProto, size int64) bool) (selected []*onnx.TensorProto) {
	seen := map[*onnx.TensorProto]bool{} // nodes may share an attribute
	for t, initializer := range f.tensors() {
		if size, sized := rawSize(t); (isExternal(t) || initializer && sized && chosen(t, size)) && !seen[t] {
			selected, seen[t] = append(selected, t), true
		}
	}
	return selected
}

// save writes the model, with the moved tensors in a new data file.
func (f *File) save(ctx context.Context, out *publish.Output, moved []*onnx.TensorProto) (*Written, error) {
	data, err := f.layOut(moved)
	if err != nil {
		return nil, err
	}
	written := &Written{}
	// refer encodes the model with its data under a name, and returns the way to write it.
	refer := func(name string) (func(io.WriterAt) error, error) {
		for i, t := range moved {
			size, _ := rawSize(t)
			f.relocate(t, name, data.offsets[i], size)
		}
		e, err := f.encode()
		if err != nil {
			return nil, err
		}
		if e.size > math.MaxInt32 {
			return nil, diag.Errorf("cannot write %s: it would take %d bytes, and ONNX readers stop at 2 GiB", out.Path(), e.size).
				Tryf("store the weights as external data or, if they are already, split the model")
		}
		written.Bytes = e.size + data.size
		return func(w io.WriterAt) error { return e.write(ctx, w) }, nil
	}
	if len(moved) > 0 {
		written.DataFile, err = out.WriteData(func(w io.WriterAt) error { return weights.Write(ctx, w, data.placements) })
		if err != nil {
			return nil, err
		}
	}
	write, err := refer(written.DataFile)
	if err == nil {
		err = out.Commit(ctx, write)
	}
	if err != nil || len(moved) == 0 {
		return written, err
	}
	if name := out.DataName(); name != "" {
		if write, err = refer(name); err == nil {
			err = out.RenameData(ctx, write)
		}
		if err == nil {
			written.DataFile = name
		} else {
			written.Warnings = diag.List{diag.Warningf("the weights are in %s, not in %s", written.DataFile, name).Detailf("%v", err)}
		}
	}
	written.DataFiles = []string{filepath.Join(out.Dir(), written.DataFile)}
	return written, nil
}

// dataLayout is the content of a data file.
type dataLayout struct {
	placements []weights.Placement
	// offsets parallels the tensors that were laid out. Tied weights have the same.
	offsets []int64
	size    int64
}

func (f *File) layOut(tensors []*onnx.TensorProto) (dataLayout, error) {
	var l dataLayout
	placed := map[weights.Key]int64{}
	for _, t := range tensors {
		weight, err := f.Weight(t)
		if err != nil {
			return l, err
		}
		if weight == nil {
			return l, diag.Errorf("tensor %q in %s does not have the elements that its dims %v call for", t.GetName(), f.path, t.Dims)
		}
		var key weights.Key
		if f.onDisk(t) {
			key = weight.Key()
			if offset, tied := placed[key]; tied {
				l.offsets = append(l.offsets, offset)
				continue
			}
		}
		align := int64(lineSize)
		if weight.Size() >= pageSize {
			align = pageSize
		} else if weight.Size() == 0 {
			align = 1 // or it could lie past the end of the file
		}
		offset := (l.size + align - 1) / align * align
		l.placements = append(l.placements, weights.Placement{Tensor: weight, Offset: offset})
		l.offsets, placed[key], l.size = append(l.offsets, offset), offset, offset+weight.Size()
	}
	return l, nil
}
