// Package onnxfile reads an .onnx file without its weights, and writes it back with them.
//
// The bytes of a large tensor stay where they are, in the model file or beside it. The decoded model holds a
// reference in their place, so memory grows with the graph and not with the weights.
package onnxfile

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/filekind"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/onnx"
)

// File is an open model. It is not safe for concurrent use.
type File struct {
	// Model may be changed before Encode is called, except for the nodes and initializers of its main graph.
	// Of those only subgraphs may, and tensors by Relocate, and a node's metadata may be missing.
	// Its value_info shares types, so replace those and never change them. Use Load or Stored for a tensor's data.
	Model *onnx.ModelProto

	path    string
	lead    lead
	source  dataFile
	skipped skipped
	nodes   nodeList
	// initializers is the encoding of the main graph's, which holds until a tensor is relocated.
	initializers []byte
	relocated    bool
	// declared holds what Declare added.
	declared []byte
	external map[*onnx.TensorProto]Span
	// data holds the external files by location.
	data map[string]*dataFile
}

// Open opens a model's file. Read must come next.
func Open(path string) (*File, error) {
	source, info, err := openRegular(path)
	if err != nil {
		return nil, diag.Errorf("cannot read %s: %v", path, cause(err))
	}
	return &File{path: path, source: dataFile{path: path, info: info, held: source}, data: map[string]*dataFile{}}, nil
}

// Read decodes Model, and checks that the external data that it names is there.
func (f *File) Read() error {
	err := f.decode(f.source.held, f.Size())
	if err == nil {
		return f.findExternal()
	}
	if wrong := filekind.Mismatch(f.path, f.source.held, f.Size(), filekind.ONNX); wrong != nil {
		return wrong
	}
	return err
}

// Close releases the files.
func (f *File) Close() error {
	f.source.close()
	for _, d := range f.data {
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

func (f *File) decode(r io.ReaderAt, size int64) error {
	s := newScanner(r, size)
	skeleton, err := s.message(nil, modelKind, 0, size, 0)
	f.Model, f.skipped, f.nodes = &onnx.ModelProto{}, s.skipped, nodeList{fieldList: s.mainNodes}
	switch {
	case err != nil:
	case proto.Unmarshal(skeleton, f.Model) != nil:
		err = errNotProtobuf
	case f.Model.Graph == nil:
		err = errors.New("it holds no graph")
	case len(f.Model.OpsetImport) == 0 && f.Model.GetIrVersion() >= int64(onnx.Version_IR_VERSION_2017_11_3):
		err = errors.New("it imports no opset")
	default:
		err = f.decodeLists(s)
	}
	if _, ok := errors.AsType[*diag.Diagnostic](err); ok || err == nil {
		return err
	}
	return diag.Errorf("%s is cut short, damaged or not an ONNX model", f.path).Detailf("%v", cause(err)).
		Tryf("download or export it again")
}

func (f *File) decodeLists(s *scanner) (err error) {
	g := f.Model.Graph
	f.initializers, f.lead = s.mainInitializers.encoded, s.lead
	if g.Node, err = f.nodes.decode(f.skipped.mark); err != nil {
		return err
	}
	if g.Initializer, err = decodeInitializers(s.mainInitializers, &f.skipped); err != nil {
		return err
	}
	g.ValueInfo, err = decodeInfos(s.mainInfos)
	return err
}

// Tensors yields every tensor in the model, and whether it is a dense initializer.
func (f *File) Tensors() iter.Seq2[*onnx.TensorProto, bool] {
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
		v.graph(a.G)
		for _, g := range a.Graphs {
			v.graph(g)
		}
	}
}
