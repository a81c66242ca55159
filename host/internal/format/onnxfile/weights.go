package onnxfile

import (
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/onnx"
)

// Weight returns a tensor as a reference to its place on disk, if it has one. The File must stay open until it is written.
func (f *File) Weight(t *onnx.TensorProto) (*weights.Tensor, error) {
	size, sized := RawSize(t)
	if span, stored := f.Stored(t); stored && sized && span.Length == size && span.file.held != nil {
		return weights.FromFile(span.file.held, span.Offset, t.Type(), t.Dims, nil), nil
	}
	loaded, err := f.Load(t)
	if err != nil {
		return nil, err
	}
	weight, err := weights.FromProto(loaded)
	if err != nil {
		return nil, diag.Errorf("cannot read tensor %q in %s: %v", t.GetName(), f.path, err)
	}
	return weight, nil
}
