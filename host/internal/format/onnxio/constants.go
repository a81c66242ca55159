package onnxio

import (
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// constants binds the initializers of a graph.
func (l *linker) constants(s *Scope) error {
	trained := l.trained(s)
	for _, t := range s.Proto.Initializer {
		v, err := l.constant(s, t.GetName(), t)
		if err != nil {
			return err
		}
		if trained[v.Name] {
			v.Data, v.Fact = nil, v.Fact.WithoutElements()
		}
		s.names[v.Name] = binding{v, noProducer}
	}
	for _, sparse := range s.Proto.SparseInitializer {
		dense := &onnx.TensorProto{Name: new(sparse.GetValues().GetName()), DataType: new(sparse.GetValues().GetDataType()), Dims: sparse.Dims}
		if err := checkTensor(dense); err != nil {
			return err
		}
		v := &graph.Value{Name: dense.GetName(), Fact: fact.OfTensor(dense), Source: &graph.Source{Sparse: sparse, Graph: s.Proto}}
		s.names[v.Name] = binding{v, noProducer}
	}
	return nil
}

func (l *linker) constant(s *Scope, name string, t *onnx.TensorProto) (*graph.Value, error) {
	held, err := l.small(t)
	if err != nil {
		return nil, err
	}
	v := &graph.Value{Name: name, Fact: fact.OfTensor(held), Source: &graph.Source{Tensor: t, Graph: s.Proto}}
	if l.editing {
		v.Data, err = l.file.Weight(held)
	}
	return v, err
}

// lift returns the constant that a Constant node gives. It is nil for any other node, and for a Constant that
// must stay a node: one of strings, a sparse one, or one that is malformed.
func (l *linker) lift(s *Scope, p *onnx.NodeProto) (*graph.Value, error) {
	if p.GetOpType() != "Constant" || onnx.CanonicalDomain(p.GetDomain()) != "" || len(p.Input) > 0 || len(p.Output) != 1 || p.Output[0] == "" {
		return nil, nil
	}
	n := &graph.Node{}
	for _, a := range p.Attribute {
		if a.G != nil || len(a.Graphs) > 0 {
			return nil, nil
		}
		if err := l.attribute(s, n, a.GetName(), a); err != nil {
			return nil, err
		}
	}
	if len(n.Attrs) != 1 {
		return nil, nil
	}
	var t *onnx.TensorProto
	switch a := n.Attrs[0]; a.GetName() {
	case "value":
		t = a.T
	case "value_int":
		t = onnx.IntTensor(dtype.Int64, nil, []int64{a.GetI()})
	case "value_ints":
		t = onnx.IntTensor(dtype.Int64, []int64{int64(len(a.Ints))}, a.Ints)
	case "value_float":
		t = &onnx.TensorProto{DataType: new(int32(dtype.Float32)), FloatData: []float32{a.GetF()}}
	case "value_floats":
		t = &onnx.TensorProto{DataType: new(int32(dtype.Float32)), Dims: []int64{int64(len(a.Floats))}, FloatData: a.Floats}
	}
	if t == nil {
		return nil, nil
	}
	v, err := l.constant(s, p.Output[0], t)
	if err != nil || v.Data == nil {
		return nil, err
	}
	return v, nil
}

// small checks a tensor, and loads its elements if a fact would hold them.
func (l *linker) small(t *onnx.TensorProto) (*onnx.TensorProto, error) {
	if err := checkTensor(t); err != nil {
		return nil, err
	}
	if count, _ := t.Count(); !fact.Holds(t.Type(), count) {
		return t, nil
	}
	return l.file.load(t)
}

func checkTensor(t *onnx.TensorProto) error {
	switch _, ok := t.Count(); {
	case len(t.Dims) > fact.MaxRank:
		return rankError(t.GetName(), len(t.Dims))
	case !ok:
		return diag.Errorf("tensor %q has the impossible dims %v", t.GetName(), t.Dims)
	case !t.Type().Valid():
		return diag.Errorf("tensor %q has element type %d, which opdock does not know", t.GetName(), t.GetDataType())
	}
	return nil
}
