package pt2

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

// payload is a weight as its folder's configuration describes it.
type payload struct {
	entry   string
	pickled bool
	meta    *tensorMeta
}

// payloads reads the descriptions of the parameters, buffers and constants, by their names.
func (a *archive) payloads() (map[string]payload, error) {
	payloads := map[string]payload{}
	for _, kind := range []string{"constants", "weights"} {
		folder := "data/" + kind + "/"
		name := folder + a.model + "_" + kind + "_config.json"
		text, err := a.text(name)
		if err != nil {
			return nil, err
		}
		d := &decoder{scanner: newScanner(text)}
		d.field("config", func() {
			for weight := range d.fields() {
				payloads[weight] = d.payload(folder)
			}
		})
		if d.err != nil {
			return nil, a.unreadable(name, d.err)
		}
	}
	return payloads, nil
}

func (d *decoder) payload(folder string) (p payload) {
	for key := range d.fields() {
		switch {
		case d.null():
		case key == "path_name":
			p.entry = folder + d.string()
		case key == "use_pickle":
			p.pickled = d.bool()
		case key == "tensor_meta":
			p.meta = d.metas.read(&d.scanner, d.tensorMeta)
		default:
			d.skip()
		}
	}
	return p
}

// weight gives the value of a parameter, a buffer or a constant. Tied weights are one value.
func (r *reader) weight(name string) (*program.Value, error) {
	p, ok := r.payloads[name]
	switch {
	case !ok || p.meta == nil && !p.pickled:
		return nil, r.archive.damaged("it lacks the weight %s", name)
	case r.weights[p] != nil:
		return r.weights[p], nil
	case p.pickled:
		v, err := r.openSubclass(name, p)
		r.weights[p] = v
		return v, err
	}
	v, err := r.constant(name, p.meta, func() (place, int64, error) {
		entry, err := r.archive.entry(p.entry)
		if err != nil {
			return place{}, 0, err
		}
		at, err := r.archive.locateWeights(entry)
		return at, int64(entry.UncompressedSize64), err
	})
	if err == nil {
		r.weights[p], v.Overlapping = v, func() *program.Value { return r.overlapping(p) }
	}
	return v, err
}

// storage finds the memory that a weight is a view of, and its size in bytes.
type storage func() (place, int64, error)

func (r *reader) constant(name string, m *tensorMeta, locate storage) (*program.Value, error) {
	t, refused := m.elementType()
	if refused != nil {
		return nil, refused.Detailf("it is the weight %s", name)
	}
	data, err := r.archive.tensor(name, m, t, locate)
	if err != nil {
		return nil, err
	}
	recorded, err := data.Fact()
	return &program.Value{Name: name, Recorded: recorded, Layout: r.layout(m), Data: data}, err
}

// overlapping finds another weight in use that may share an element with this one.
func (r *reader) overlapping(p payload) (other *program.Value) {
	extent := func(p payload) (first, end int64) {
		first, end = p.meta.offset.value, p.meta.offset.value+1
		for i, s := range p.meta.sizes {
			end += (s.value - 1) * p.meta.strides[i].value
		}
		width := int64(r.weights[p].Recorded.Type.Bits() / 8)
		return first * width, end * width
	}
	first, end := extent(p)
	for q, v := range r.weights {
		if q == p || q.entry != p.entry || q.pickled {
			continue
		}
		if from, to := extent(q); from < end && first < to && (other == nil || v.Name < other.Name) {
			other = v
		}
	}
	return other
}

func (a *archive) tensor(name string, m *tensorMeta, t dtype.Type, locate storage) (*weights.Tensor, error) {
	invalid := func(s size) bool { return s.expr != "" || s.value < 0 }
	if len(m.strides) != len(m.sizes) || slices.ContainsFunc(m.sizes, invalid) || slices.ContainsFunc(m.strides, invalid) || invalid(m.offset) {
		return nil, a.damaged("the sizes or strides of the weight %s are invalid", name)
	}
	// Package sym's arithmetic catches overflow.
	width := int64(t.Bits() / 8)
	sizes, strides := make([]int64, len(m.sizes)), make([]int64, len(m.sizes))
	dense, end := sym.Int(width), sym.Int(m.offset.value).AddInt(1)
	for i := range sizes {
		sizes[i], strides[i] = m.sizes[i].value, m.strides[i].value
		dense = dense.MulInt(max(sizes[i], 1))
		end = end.Add(sym.Int(sizes[i] - 1).MulInt(strides[i]))
	}
	if bytes, ok := dense.Const(); !ok || bytes > maxWeight {
		return nil, diag.Errorf("the weight %s is larger than the limit of %d GiB", name, maxWeight>>30)
	}
	if slices.Contains(sizes, 0) {
		return weights.FromFile(a.file, 0, t, sizes, nil), nil
	}
	at, stored, err := locate()
	if err != nil {
		return nil, err
	}
	if stored == 0 {
		return nil, diag.Errorf("the weight %s has no data", name).
			Detailf("the module was on the meta device, or held fake tensors, when it was saved").
			Tryf("load its weights, then export and save it again")
	}
	if bytes, ok := end.MulInt(width).Const(); !ok || bytes > stored {
		return nil, a.damaged("the weight %s reaches past the %d bytes that are stored for it", name, stored)
	}
	return weights.FromFile(at.file, at.offset+m.offset.value*width, t, sizes, strides), nil
}
