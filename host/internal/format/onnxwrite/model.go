// Package onnxwrite writes a tidied graph as an ONNX file. Weights stream from where they lie into
// their places in the file, and the same model always gives the same bytes.
package onnxwrite

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

const (
	// maxFileSize leaves room under protobuf's 2 GiB for the tools that add to a model as they load it.
	maxFileSize = 2<<30 - 32<<20
	// pageSize aligns each tensor in a data file, so that a runtime can map it into memory.
	pageSize = 4096
	// minExternal is the size of the smallest tensor that goes in a data file.
	minExternal = 256
	// minStreamed is the size of the smallest tensor that gets a write of its own in the model file.
	minStreamed = 4096
)

// Options are the choices that a user has.
type Options struct {
	// ExternalData puts the weights in a file beside the model even if they would fit in it.
	ExternalData bool
}

// Written describes the files that Model wrote.
type Written struct {
	// Nodes includes those of subgraphs.
	Nodes int
	// Bytes is the size of all the files together.
	Bytes int64
	// DataFiles holds the path of the data file, if there is one.
	DataFiles []string
}

// Model writes m, whose values all have names. If it fails, an earlier file is untouched.
func Model(ctx context.Context, m *graph.Model, out *publish.Output, o Options) (*Written, error) {
	e := newEncoder()
	before, after := e.graph(m.Graph, "main")
	head, tail := e.header(m)
	if e.err != nil {
		return nil, e.err
	}
	written := &Written{Nodes: e.nodes}
	inlineSize := int64(len(before) + len(after) + len(tail))
	for _, v := range e.constants {
		inlineSize += v.Data.Size() + int64(len(v.Name)+10*len(v.Data.Dims())+32)
	}
	var data dataFile
	if o.ExternalData || inlineSize > maxFileSize {
		var err error
		if data, err = writeData(ctx, out, e.constants); err != nil {
			return nil, err
		}
		if data.name != "" {
			written.DataFiles = []string{filepath.Join(out.Dir(), data.name)}
		}
	}

	body := layout{size: int64(len(before)), loose: before}
	for _, v := range e.constants {
		if err := e.addInitializer(&body, v, data); err != nil {
			return nil, err
		}
	}
	body.flush()
	body.loose, body.size = after, body.size+int64(len(after))
	body.add(tail)
	head = onnxfield.AppendHead(head, onnxfield.ModelGraph, body.size-int64(len(tail)))
	if size := int64(len(head)) + body.size; size >= 2<<30 {
		return nil, diag.Errorf("cannot write %s: the graph takes %d bytes without its weights, and ONNX allows 2 GiB", out.Path(), size).
			Tryf("export the model in parts")
	}
	written.Bytes = int64(len(head)) + body.size + data.size
	if err := out.Commit(ctx, func(w io.WriterAt) error { return weights.Write(ctx, w, body.after(head)) }); err != nil {
		return nil, err
	}
	return written, nil
}

// header returns the model's fields that come before the graph, and those that come after.
func (e *encoder) header(m *graph.Model) (head, tail []byte) {
	rest := &onnx.ModelProto{}
	for _, domain := range slices.Sorted(maps.Keys(e.domains)) {
		version, ok := m.Opsets[domain]
		if !ok {
			e.err = fmt.Errorf("the domain %q is used but has no version; this is a bug in opdock", domain)
		}
		e.ir = max(e.ir, onnx.IRVersion(domain, version))
		rest.OpsetImport = append(rest.OpsetImport, &onnx.OperatorSetIdProto{Domain: &domain, Version: new(int64(version))})
	}
	for _, key := range slices.Sorted(maps.Keys(m.Metadata)) {
		rest.MetadataProps = append(rest.MetadataProps, entry(key, m.Metadata[key]))
	}
	return e.marshal(&onnx.ModelProto{IrVersion: &e.ir, ProducerName: new("opdock")}), e.marshal(rest)
}

func entry(key, value string) *onnx.StringStringEntryProto {
	return &onnx.StringStringEntryProto{Key: &key, Value: &value}
}

// dataFile says where the external tensors are. The zero value holds none.
type dataFile struct {
	name    string
	size    int64
	offsets map[*graph.Value]int64
}

// writeData writes the large constants. The small ones stay in the model, where shape inference needs them.
func writeData(ctx context.Context, out *publish.Output, constants []*graph.Value) (data dataFile, err error) {
	var placements []weights.Placement
	data.offsets = map[*graph.Value]int64{}
	for _, v := range constants {
		if t := v.Data; t.Size() >= minExternal && !fact.Holds(t.Type(), t.Count()) {
			offset := (data.size + pageSize - 1) / pageSize * pageSize
			data.offsets[v], data.size = offset, offset+t.Size()
			placements = append(placements, weights.Placement{Tensor: t, Offset: offset})
		}
	}
	if placements != nil {
		data.name, err = out.WriteData(func(w io.WriterAt) error { return weights.Write(ctx, w, placements) })
	}
	return data, err
}

func (e *encoder) addInitializer(l *layout, v *graph.Value, data dataFile) error {
	t := v.Data
	p := &onnx.TensorProto{Name: &v.Name, DataType: new(int32(t.Type())), Dims: t.Dims()}
	if offset, ok := data.offsets[v]; ok {
		p.DataLocation = onnx.TensorProto_EXTERNAL.Enum()
		p.ExternalData = []*onnx.StringStringEntryProto{
			entry("location", data.name),
			entry("offset", strconv.FormatInt(offset, 10)),
			entry("length", strconv.FormatInt(t.Size(), 10)),
		}
		l.add(onnxfield.Append(nil, onnxfield.GraphInitializer, e.marshal(p)))
		return e.err
	}
	fields := onnxfield.AppendHead(e.marshal(p), onnxfield.TensorRawData, t.Size())
	l.add(append(onnxfield.AppendHead(nil, onnxfield.GraphInitializer, int64(len(fields))+t.Size()), fields...))
	if err := l.addTensor(t); err != nil {
		return err
	}
	return e.err
}

// layout is the content of a file, in which large tensors are still references.
type layout struct {
	size       int64
	placements []weights.Placement
	// loose holds the bytes since the last placement.
	loose []byte
}

func (l *layout) add(b []byte) {
	l.loose = append(l.loose, b...)
	l.size += int64(len(b))
}

func (l *layout) addTensor(t *weights.Tensor) error {
	if t.Size() < minStreamed {
		b, err := t.Bytes()
		l.add(b)
		return err
	}
	l.flush()
	l.placements = append(l.placements, weights.Placement{Tensor: t, Offset: l.size})
	l.size += t.Size()
	return nil
}

func (l *layout) flush() {
	l.placements = append(l.placements, place(l.loose, l.size-int64(len(l.loose))))
	l.loose = nil
}

// after returns the placements of a file that starts with head and goes on with l.
func (l *layout) after(head []byte) []weights.Placement {
	l.flush()
	all := []weights.Placement{place(head, 0)}
	for _, p := range l.placements {
		p.Offset += int64(len(head))
		all = append(all, p)
	}
	return all
}

func place(b []byte, offset int64) weights.Placement {
	return weights.Placement{Tensor: weights.FromBytes(dtype.Uint8, []int64{int64(len(b))}, b), Offset: offset}
}
