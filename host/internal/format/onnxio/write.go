package onnxio

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

const (
	// maxFileSize leaves room under protobuf's 2 GiB for the tools that add to a model as they load it.
	maxFileSize = 2<<30 - 32<<20
	// minExternal is the size of the smallest tensor that goes in a data file.
	minExternal = 256
)

// Producer is the producer's name in a model that was not read from a file.
const Producer = "opdock"

// Options says how Write writes a model.
type Options struct {
	// Source is the file that the model was read from, or nil.
	Source *File
	// ExternalData puts the weights in a file beside the model even if they would fit in it.
	// That also happens if Source has external data.
	ExternalData bool
	// FixDims writes a number for each dim of the model's inputs and outputs that Source declares without one,
	// where the value's fact has one. Otherwise they are declared as in Source.
	FixDims bool
	// UnnamedDims leaves out the names of the dynamic dims of the main graph, except on its inputs.
	UnnamedDims bool
}

// Write writes a model. The same model always gives the same bytes. If it fails, an earlier file is untouched.
//
// A value that has no name, or the name of another in its scope, is given a new one. The model's inputs and outputs
// keep theirs, and are matched by name with their declarations in Source. Any other value is declared by its fact,
// or as it was if it has none. A constant that nothing reads is left out. The others become initializers of the
// main graph, or of the subgraph that they came from while only that reads them.
func Write(ctx context.Context, m *graph.Model, out *publish.Output, o Options) (*Written, error) {
	f := o.Source
	if f == nil {
		f = &File{references: newReferences(), Model: &onnx.ModelProto{ProducerName: new(Producer)}}
	}
	nodes, err := f.replaceGraph(m, o)
	if err != nil {
		return nil, err
	}
	if o.UnnamedDims {
		dropDimNames(f.Model.Graph)
	}
	var moved []*onnx.TensorProto
	if o.ExternalData || f.HasExternalData() || f.inlineSize() > maxFileSize {
		// Shape inference needs the elements of small tensors, and some tools look for them only in the model.
		moved = f.selectTensors(func(t *onnx.TensorProto, size int64) bool {
			count, _ := t.Count()
			return size >= minExternal && !fact.Holds(t.Type(), count)
		})
	}
	written, err := f.save(ctx, out, moved)
	if err != nil {
		return nil, err
	}
	written.Nodes = nodes
	return written, nil
}

func dropDimNames(g *onnx.GraphProto) {
	for _, info := range slices.Concat(g.ValueInfo, g.Output) {
		info.Type = proto.CloneOf(info.Type) // it may be an input's too
		for _, dim := range info.Type.GetTensorType().GetShape().GetDim() {
			if dim.GetDimParam() != "" {
				dim.Value = nil
			}
		}
	}
}

// inlineSize is about the size of the model with all its weights inside it.
func (f *File) inlineSize() int64 {
	size := int64(0)
	for t := range f.tensors() {
		if held, ok := f.references.of(t); ok {
			size += held.content.Size()
		}
	}
	if size < maxFileSize-maxSkeleton {
		return size // which spares measuring the rest
	}
	return size + int64(proto.Size(f.Model))
}

// replaceGraph makes f.Model hold m, and returns the number of its nodes.
func (f *File) replaceGraph(m *graph.Model, o Options) (nodes int, err error) {
	p := f.Model
	b := newBuilder(f, o.FixDims)
	b.survey(m.Graph)
	was, _ := opsets(map[string]int{}, p.OpsetImport) // Read has checked them
	newOpset := !b.fromScratch && m.Opsets[""] != was[""]
	if newOpset {
		b.domains[""] = true
	}
	if p.OpsetImport, err = b.imports(p.OpsetImport, m.Opsets); err != nil {
		return 0, err
	}
	if newOpset { // a parser for an old opset refuses a new IR version
		for domain := range b.domains {
			b.ir = max(b.ir, onnx.IRVersion(domain, m.Opsets[domain]))
		}
		p.IrVersion = new(max(b.ir, irHiddenInitializers))
	}
	p.IrVersion = new(max(p.GetIrVersion(), b.ir))
	if err := b.name(); err != nil {
		return 0, err
	}
	// A function that inlining has left without a caller is removed. One that never had a caller is kept.
	called := calledFunctions(p, nil)
	uncalled := slices.DeleteFunc(slices.Clone(p.Functions), func(fn *onnx.FunctionProto) bool { return called[fn] })
	p.Graph, f.encodedNodes = b.graph(b.main, "main"), nil
	if newOpset {
		uncalled = nil // they are of the old one
	}
	if b.fromScratch || newOpset {
		p.IrVersion = new(max(p.GetIrVersion(), b.ir))
	}
	called = calledFunctions(p, uncalled)
	p.Functions = slices.DeleteFunc(p.Functions, func(fn *onnx.FunctionProto) bool { return !called[fn] })
	if newOpset {
		b.err = cmp.Or(b.err, checkRespelled(p))
	}
	p.MetadataProps = metadata(p.MetadataProps, m.Metadata)
	return b.nodes, cmp.Or(b.err, checkTraining(p, newOpset))
}

// checkRespelled fails if a model that changes its opset still has functions, which are of the old one.
func checkRespelled(p *onnx.ModelProto) error {
	if len(p.Functions) > 0 {
		return diag.Errorf("cannot change the opset of the function %s, which is not inlined", p.Functions[0].GetName()).
			Detailf("a call stays if a plugin has a rule for it, if it is passed a graph, or if its function imports another version of a domain").
			Tryf("keep the model's opset, or disable the plugin that has such a rule")
	}
	return nil
}

// imports updates a file's opset imports, and adds those of the other domains in use.
func (b *builder) imports(imports []*onnx.OperatorSetIdProto, versions map[string]int) ([]*onnx.OperatorSetIdProto, error) {
	missing := maps.Clone(b.domains)
	declared, _ := opsets(map[string]int{}, imports) // Read has checked them
	for _, entry := range imports {
		domain := onnx.CanonicalDomain(entry.GetDomain())
		delete(missing, domain)
		if version, ok := versions[domain]; ok && version != declared[domain] {
			entry.Version, b.ir = new(int64(version)), max(b.ir, onnx.IRVersion(domain, version))
		}
	}
	if len(imports) == 0 && !b.fromScratch {
		return nil, nil // the file is from before there were imports
	}
	for _, domain := range slices.Sorted(maps.Keys(missing)) {
		version, ok := versions[domain]
		if !ok {
			return nil, fmt.Errorf("the domain %q is used but has no version; this is a bug in opdock", domain)
		}
		b.ir = max(b.ir, onnx.IRVersion(domain, version))
		imports = append(imports, &onnx.OperatorSetIdProto{Domain: &domain, Version: new(int64(version))})
	}
	return imports, nil
}

// metadata keeps the entries that have not changed in their order, and adds the others by key.
func metadata(old []*onnx.StringStringEntryProto, now map[string]string) (entries []*onnx.StringStringEntryProto) {
	was := metadataMap(old)
	for _, e := range old {
		if value, ok := now[e.GetKey()]; ok && value == was[e.GetKey()] {
			entries = append(entries, e)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(now)) {
		if value, ok := was[key]; !ok || value != now[key] {
			entries = append(entries, entry(key, now[key]))
		}
	}
	return entries
}

func metadataMap(entries []*onnx.StringStringEntryProto) map[string]string {
	values := make(map[string]string, len(entries))
	for _, e := range entries {
		values[e.GetKey()] = e.GetValue()
	}
	return values
}
