package onnxfile

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/opdock/opdock/host/internal/diag"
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
	// path has its links resolved.
	path string
	info os.FileInfo
	// held is nil if the file is opened for each use.
	held *os.File
}

func (d *dataFile) use(do func(*os.File) error) error {
	if d.held != nil {
		return do(d.held)
	}
	file, _, err := openRegular(d.path)
	if err != nil {
		return d.unreadable(err)
	}
	if info, err := file.Stat(); err != nil || !os.SameFile(info, d.info) {
		return errors.Join(d.unreadable(errors.New("it was replaced while it was being read")), file.Close())
	}
	return errors.Join(do(file), file.Close())
}

func (d *dataFile) close() {
	if d.held != nil {
		_ = d.held.Close() // it was only read
	}
}

// DataFiles returns the paths of the external data files, with links resolved.
func (f *File) DataFiles() []string {
	var paths []string
	for _, d := range f.data {
		paths = append(paths, d.path)
	}
	return paths
}

// FoundFrom reports whether a model at this path would find the external data where f does.
func (f *File) FoundFrom(model string) bool {
	folder, _ := filepath.Split(model)
	for location, d := range f.data {
		if path, err := resolve(folder + location); err != nil || path != d.path || !beside(model, path) {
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
	outside := diag.Errorf("the external data location %q is outside the model's folder", location).
		Tryf("put the data file beside the model, and name it by a relative path")
	if !filepath.IsLocal(location) {
		return nil, outside
	}
	folder, _ := filepath.Split(f.path) // Dir would clean away a ".." that follows a link
	missing := func(err error) *diag.Diagnostic {
		return diag.Errorf("cannot read the external data file %s: %v", folder+location, cause(err)).
			Tryf("keep the model and its data files in one folder")
	}
	path, err := resolve(folder + location)
	if err != nil {
		return nil, missing(err)
	}
	if !beside(f.path, path) {
		return nil, outside.Detailf("it is a link to %s", path)
	}
	d := &dataFile{path: path}
	if d.held, _, err = openRegular(path); err == nil {
		d.info, err = d.held.Stat()
	}
	if err != nil || len(f.data) >= maxHeld {
		d.close()
		d.held = nil
	}
	if err != nil {
		return nil, missing(err)
	}
	f.data[location] = d
	return d, nil
}

func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = here + string(filepath.Separator) + path
	}
	return filepath.EvalSymlinks(path)
}

// beside reports whether a resolved path lies in a model's folder or, if the model is a link as in a
// Hugging Face cache, in the folder of the file that it links to.
func beside(model, path string) bool {
	if folder, _ := filepath.Split(model); within(folder+".", path) {
		return true
	}
	target, err := resolve(model)
	return err == nil && within(filepath.Dir(target), path)
}

// within reports whether a resolved path lies in a folder, at any depth.
func within(folder, path string) bool {
	folder, err := resolve(folder)
	if err != nil {
		return false
	}
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}
