package onnxfile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/onnx"
)

// The keys of TensorProto.external_data.
const (
	locationKey = "location"
	offsetKey   = "offset"
	lengthKey   = "length"
)

// maxHeld is how many data files stay open. A model may have one for each of thousands of tensors.
const maxHeld = 32

// dataFile is a file that holds weights.
type dataFile struct {
	path string
	info os.FileInfo
	// held is nil if the file is opened for each use.
	held *os.File
}

func (d *dataFile) use(do func(*os.File) error) error {
	if d.held != nil {
		return do(d.held)
	}
	file, info, err := openRegular(d.path)
	if err != nil {
		return d.unreadable(err)
	}
	if !os.SameFile(info, d.info) {
		return errors.Join(d.unreadable(errors.New("it was replaced while it was being read")), file.Close())
	}
	return errors.Join(do(file), file.Close())
}

// unchanged fails if a held file has been written to since it was opened. Its parts were read at different times.
func (d *dataFile) unchanged() error {
	if now, err := d.held.Stat(); err == nil && (now.Size() != d.info.Size() || !now.ModTime().Equal(d.info.ModTime())) {
		return d.unreadable(errors.New("it was changed while it was being read"))
	}
	return nil
}

func (d *dataFile) close() {
	if d.held != nil {
		_ = d.held.Close() // it was only read
	}
}

// Files implements publish.Source.
func (f *File) Files() []string {
	paths := []string{f.path}
	for _, d := range f.data {
		paths = append(paths, d.path)
	}
	return paths
}

// Verify implements publish.Source.
func (f *File) Verify(context.Context) error { return f.source.unchanged() }

// FoundFrom reports whether a model at this path would find the external data where f does.
func (f *File) FoundFrom(model string) bool {
	for location, d := range f.data {
		if _, info, err := find(model, location); err != nil || !os.SameFile(info, d.info) {
			return false
		}
	}
	return true
}

func (f *File) findExternal() error {
	f.external = make(map[*onnx.TensorProto]Span, len(f.Model.Graph.Initializer))
	for t := range f.Tensors() {
		if t.GetDataLocation() != onnx.TensorProto_EXTERNAL {
			continue
		}
		span, err := f.locate(t)
		if err != nil {
			return err
		}
		f.external[t] = span
	}
	return nil
}

func (f *File) locate(t *onnx.TensorProto) (Span, error) {
	needed, sized := RawSize(t)
	var location string
	var span Span
	for _, entry := range t.ExternalData {
		var err error
		switch entry.GetKey() {
		case locationKey:
			location = entry.GetValue()
		case offsetKey:
			span.Offset, err = strconv.ParseInt(entry.GetValue(), 10, 64)
		case lengthKey:
			span.Length, err = strconv.ParseInt(entry.GetValue(), 10, 64)
		}
		if err != nil || span.Offset < 0 || span.Length < 0 {
			return Span{}, diag.Errorf("the external data of tensor %q has the %s %q", t.GetName(), entry.GetKey(), entry.GetValue())
		}
	}
	d, refusal := f.dataFile(location)
	if refusal != nil {
		return Span{}, refusal.Detailf("tensor %q is stored there", t.GetName())
	}
	switch span.file = d; {
	case !sized:
		return span, diag.Errorf("tensor %q is external, but its type and dims %v give it no size", t.GetName(), t.Dims)
	case span.Length != 0 && span.Length < needed:
		return span, diag.Errorf("the external data of tensor %q is too short", t.GetName()).
			Detailf("its length is %d bytes, and its type and dims need %d", span.Length, needed)
	case max(span.Length, needed) > d.info.Size()-span.Offset:
		return span, diag.Errorf("the external data file %s is cut short", location).
			Detailf("it has %d bytes, and tensor %q needs %d from byte %d on", d.info.Size(), t.GetName(), max(span.Length, needed), span.Offset).
			Tryf("download or export it again")
	}
	span.Length = needed
	return span, nil
}

func (f *File) dataFile(location string) (*dataFile, *diag.Diagnostic) {
	if d := f.data[location]; d != nil {
		return d, nil
	}
	path, _, err := find(f.path, location)
	if errors.Is(err, errOutside) {
		outside := diag.Errorf("the external data location %q is outside the model's folder", location).
			Tryf("put the data file beside the model, and name it by a relative path")
		if path != "" {
			outside.Detailf("it is a link to %s", path)
		}
		return nil, outside
	}
	missing := func(err error) *diag.Diagnostic {
		folder, _ := filepath.Split(f.path)
		return diag.Errorf("cannot read the external data file %s: %v", folder+location, cause(err)).
			Tryf("keep the model and its data files in one folder")
	}
	if err != nil {
		return nil, missing(err)
	}
	d := &dataFile{path: path}
	if d.held, d.info, err = openRegular(path); len(f.data) >= maxHeld {
		d.close()
		d.held = nil
	}
	if err != nil {
		return nil, missing(err)
	}
	f.data[location] = d
	return d, nil
}
