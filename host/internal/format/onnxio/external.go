package onnxio

import (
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

// dataFile is a file that holds weights. It implements weights.File.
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
	defer file.Close()
	if !os.SameFile(info, d.info) {
		return d.unreadable(errors.New("it was replaced while it was being read"))
	}
	return do(file)
}

func (d *dataFile) Name() string { return d.path }

// Stat gives the state of the file when it was opened. File.Verify looks for a change.
func (d *dataFile) Stat() (os.FileInfo, error) { return d.info, nil }

func (d *dataFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = d.use(func(file *os.File) error {
		n, err = file.ReadAt(p, offset)
		return err
	})
	return n, err
}

func (d *dataFile) unchanged(file *os.File) error {
	if now, err := file.Stat(); err == nil && (now.Size() != d.info.Size() || !now.ModTime().Equal(d.info.ModTime())) {
		return d.unreadable(errors.New("it was changed while it was being read"))
	}
	return nil
}

func (d *dataFile) unreadable(err error) error {
	return diag.Errorf("cannot read %s: %v", d.path, cause(err))
}

func (d *dataFile) close() {
	if d.held != nil {
		_ = d.held.Close() // it was only read
	}
}

// HasExternalData reports whether some tensor was stored outside the model file.
func (f *File) HasExternalData() bool { return len(f.data) > 0 }

// foundFrom reports whether a model at this path would find the external data where f does.
func (f *File) foundFrom(model string) bool {
	for location, d := range f.data {
		if _, info, err := find(model, location); err != nil || !os.SameFile(info, d.info) {
			return false
		}
	}
	return true
}

func (f *File) findExternal() error {
	for t := range f.tensors() {
		if isExternal(t) {
			if _, _, err := f.locate(t); err != nil {
				return err
			}
		}
	}
	return nil
}

// locate returns where the elements of an external tensor start, and checks that they are all there.
func (f *File) locate(t *onnx.TensorProto) (file *dataFile, offset int64, err error) {
	var location string
	var length int64
	for _, entry := range t.ExternalData {
		switch entry.GetKey() {
		case locationKey:
			location = entry.GetValue()
		case offsetKey:
			offset, err = strconv.ParseInt(entry.GetValue(), 10, 64)
		case lengthKey:
			length, err = strconv.ParseInt(entry.GetValue(), 10, 64)
		}
		if err != nil || offset < 0 || length < 0 {
			return nil, 0, diag.Errorf("the external data of tensor %q has the %s %q", t.GetName(), entry.GetKey(), entry.GetValue())
		}
	}
	file, refusal := f.dataFile(location)
	switch needed, sized := rawSize(t); {
	case refusal != nil:
		err = refusal.Detailf("tensor %q is stored there", t.GetName())
	case !sized:
		err = diag.Errorf("tensor %q is external, but its type and dims %v give it no size", t.GetName(), t.Dims)
	case length != 0 && length < needed:
		err = diag.Errorf("the external data of tensor %q is too short", t.GetName()).
			Detailf("its length is %d bytes, and its type and dims need %d", length, needed)
	case max(length, needed) > file.info.Size()-offset:
		err = diag.Errorf("the external data file %s is cut short", location).
			Detailf("it has %d bytes, and tensor %q needs %d from byte %d on", file.info.Size(), t.GetName(), max(length, needed), offset).
			Tryf("download or export it again")
	}
	return file, offset, err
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
