package onnxio

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"slices"

	"github.com/opdock/opdock/host/internal/format/filekind"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/onnx"
)

// File is an open model. It is not safe for concurrent use.
type File struct {
	// Model may be changed before Save or Write, except that Save writes the main graph's nodes as they were read,
	// apart from their subgraphs. Attributes and declared types are shared, so replace them and never change them.
	// A node's doc string and metadata may be among its unknown fields. Use Weight for the elements of a tensor.
	Model *onnx.ModelProto

	path       string
	source     *dataFile
	references *references
	// encodedNodes parallels the nodes of the main graph that was read. See lists.
	encodedNodes [][]byte
	// data holds the external files by location.
	data map[string]*dataFile
	// pinned lists the constants that Write keeps even if no node reads them.
	pinned []*graph.Value
}

// Open decodes a model, and checks that the external data that it names is there.
// Weights refer to the File, so close it only once they are written.
func Open(path string) (*File, error) {
	source, info, err := openRegular(path)
	if err != nil {
		return nil, diag.Errorf("cannot read %s: %v", path, cause(err))
	}
	f := &File{path: path, source: &dataFile{path: path, info: info, held: source}, references: newReferences(), data: map[string]*dataFile{}}
	if err = f.decode(); err == nil {
		err = f.findExternal()
	} else if wrong := filekind.Mismatch(path, source, info.Size(), filekind.ONNX); wrong != nil {
		err = wrong
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// files lists the model file, and then its data files.
func (f *File) files() []*dataFile {
	return slices.AppendSeq([]*dataFile{f.source}, maps.Values(f.data))
}

// Files implements publish.Source.
func (f *File) Files() (paths []string) {
	for _, d := range f.files() {
		paths = append(paths, d.path)
	}
	return paths
}

// Verify fails if one of the files has been written to since it was opened, as its parts were read at different times.
func (f *File) Verify(context.Context) error {
	for _, d := range f.files() {
		if err := d.use(d.unchanged); err != nil {
			return err
		}
	}
	return nil
}

// Close releases the files. It cannot fail, since they were only read.
func (f *File) Close() error {
	for _, d := range f.files() {
		d.close()
	}
	return nil
}

// openRegular looks before it opens, since opening a pipe would wait for a writer.
func openRegular(path string) (*os.File, os.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	// The path may have been replaced in between.
	if info, err = file.Stat(); err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

// cause drops the operation and path that package os puts in its errors.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func (f *File) decode() error {
	skeleton, err := scan(f.source, f.references)
	if f.Model = (&onnx.ModelProto{}); err == nil {
		err = f.decodeSkeleton(skeleton)
	}
	switch {
	case err != nil:
	case f.Model.Graph == nil:
		err = errors.New("it holds no graph")
	case len(f.Model.OpsetImport) == 0 && f.Model.GetIrVersion() >= int64(onnx.Version_IR_VERSION_2017_11_3):
		err = errors.New("it imports no opset")
	}
	if _, ok := errors.AsType[*diag.Diagnostic](err); ok || err == nil {
		return err
	}
	return diag.Errorf("%s is cut short, damaged or not an ONNX model", f.path).Detailf("%v", cause(err)).
		Tryf("download or export it again")
}

// tensors yields every tensor in the model, and whether it is a dense initializer.
func (f *File) tensors() iter.Seq2[*onnx.TensorProto, bool] {
	return func(yield func(*onnx.TensorProto, bool) bool) {
		v := visitor{yield: yield}
		v.graph(f.Model.Graph)
		for _, fn := range f.Model.Functions {
			v.attributes(fn.AttributeProto)
			v.nodes(fn.Node)
		}
		for _, training := range f.Model.TrainingInfo {
			v.graph(training.Initialization)
			v.graph(training.Algorithm)
		}
	}
}

type visitor struct {
	yield   func(*onnx.TensorProto, bool) bool
	stopped bool
}

func (v *visitor) tensors(initializer bool, tensors ...*onnx.TensorProto) {
	for _, t := range tensors {
		v.stopped = v.stopped || t != nil && !v.yield(t, initializer)
	}
}

func (v *visitor) sparse(tensors ...*onnx.SparseTensorProto) {
	for _, s := range tensors {
		v.tensors(false, s.GetValues(), s.GetIndices())
	}
}

func (v *visitor) graph(g *onnx.GraphProto) {
	v.tensors(true, g.GetInitializer()...)
	v.sparse(g.GetSparseInitializer()...)
	v.nodes(g.GetNode())
}

func (v *visitor) nodes(nodes []*onnx.NodeProto) {
	for _, n := range nodes {
		v.attributes(n.Attribute)
	}
}

func (v *visitor) attributes(attrs []*onnx.AttributeProto) {
	for _, a := range attrs {
		v.tensors(false, a.T)
		v.tensors(false, a.Tensors...)
		v.sparse(a.SparseTensor)
		v.sparse(a.SparseTensors...)
		for _, g := range graphsOf(a) {
			v.graph(g)
		}
	}
}
