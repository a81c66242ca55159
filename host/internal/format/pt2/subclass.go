package pt2

import (
	"archive/zip"
	"io"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
)

// PyTorch pickles a weight that is a tensor subclass, as torchao's quantized ones are. The graph reads only the plain
// tensors inside it, by their attributes' names. Those are found in the pickle's outline, so nothing is unpickled.

const innerTensorOp = "export::access_subclass_inner_tensor.default"

// subclass is such a weight, or another subclass inside one.
type subclass struct {
	outline *object
	// entry holds the archive of torch.save whose files are listed, by their paths without its folder.
	entry place
	files map[string]*zip.File
	inner map[string]*program.Value
}

func errPickled(weight string) error {
	return diag.Errorf("the weight %s is pickled", weight).
		Detailf("opdock never unpickles, and reads only the plain tensors that a program takes out of a tensor subclass").
		Tryf("save the program after run_decompositions(), or turn the weight into plain tensors before torch.export.export")
}

// openSubclass returns a value that stands for a pickled weight. Only innerTensorOp may read it.
func (r *reader) openSubclass(name string, p payload) (*program.Value, error) {
	entry, err := r.archive.entry(p.entry)
	if err != nil {
		return nil, err
	}
	at, err := r.archive.locateWeights(entry)
	if err != nil {
		return nil, err
	}
	size := int64(entry.UncompressedSize64)
	saved, err := zip.NewReader(io.NewSectionReader(at.file, at.offset, size), size)
	if err != nil {
		return nil, errPickled(name)
	}
	sub := &subclass{entry: at, files: map[string]*zip.File{}, inner: map[string]*program.Value{}}
	for _, f := range saved.File {
		if offset, err := f.DataOffset(); err == nil && f.UncompressedSize64 <= uint64(max(size-offset, 0)) && f.Method == zip.Store {
			_, inside, _ := strings.Cut(f.Name, "/")
			sub.files[inside] = f
		}
	}
	if f := sub.files["data.pkl"]; f != nil && f.UncompressedSize64 <= maxPickle {
		if pickle, err := readWhole(f); err == nil {
			sub.outline = outline(string(pickle))
		}
	}
	v := &program.Value{Name: name}
	r.subclasses[v] = sub
	return v, nil
}

// attribute finds one in the call _rebuild_from_type(function, class, arguments, attributes). It may return nil.
func (sub *subclass) attribute(name string) *object {
	if sub.outline == nil || len(sub.outline.children) != 2 || len(sub.outline.children[1].children) != 4 {
		return nil
	}
	for item := range slices.Chunk(sub.outline.children[1].children[3].children, 2) {
		if len(item) == 2 && item[0].text == name {
			return item[1]
		}
	}
	return nil
}

// innerTensor reads a call of innerTensorOp.
func (s *scope) innerTensor(raw *rawNode) error {
	if len(raw.args) != 2 || len(raw.outputs) != 1 || s.raw.tensors[raw.outputs[0].GetText()] == nil {
		return s.archive.damaged("%s lacks an argument or its result", raw.target)
	}
	outer, err := s.lookup(raw.args[0].GetText())
	if err != nil {
		return err
	}
	sub, attribute, result := s.subclasses[outer], raw.args[1].GetText(), raw.outputs[0].GetText()
	if sub == nil {
		return diag.Errorf("cannot export %s, a tensor subclass that is no weight", outer.Name).Detailf("%s", &raw.origin).Tryf("plain tensors")
	}
	if sub.inner[attribute] == nil {
		if sub.inner[attribute], err = s.innerValue(outer.Name+"."+attribute, sub, sub.attribute(attribute), s.raw.tensors[result]); err != nil {
			return err
		}
	}
	s.values[result] = sub.inner[attribute]
	return nil
}

// innerValue returns a plain tensor in a subclass, or stands for another subclass. The graph has recorded its type.
func (r *reader) innerValue(name string, sub *subclass, found *object, recorded *tensorMeta) (*program.Value, error) {
	if found == nil {
		return nil, errPickled(name)
	}
	stored, plain := asTensor(found)
	if !plain {
		v := &program.Value{Name: name}
		r.subclasses[v] = &subclass{outline: found, entry: sub.entry, files: sub.files, inner: map[string]*program.Value{}}
		return v, nil
	}
	m := &tensorMeta{scalarType: recorded.scalarType, layout: recorded.layout, offset: size{value: stored.offset}}
	for i := range stored.sizes {
		m.sizes, m.strides = append(m.sizes, size{value: stored.sizes[i]}), append(m.strides, size{value: stored.strides[i]})
	}
	return r.constant(name, m, func() (place, int64, error) {
		f := sub.files["data/"+stored.storage]
		if f == nil {
			return place{}, 0, r.archive.damaged("it lacks the data of the weight %s", name)
		}
		offset, err := f.DataOffset()
		return place{sub.entry.file, sub.entry.offset + offset}, int64(f.UncompressedSize64), err
	})
}
