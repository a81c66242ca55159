package schema

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// Op is one version of an ONNX operator.
type Op struct {
	Domain, Name string // the default domain is ""
	Since        int    // the opset that introduced this version
	RuntimeOnly  bool   // ONNX Runtime defines it and the standard does not

	Inputs, Outputs []Param
	// A maximum is math.MaxInt32 where there is no limit.
	MinInputs, MaxInputs, MinOutputs, MaxOutputs int

	Attrs []Attr // in order of name
}

// Param is a formal input or output.
type Param struct {
	Name    string
	TypeVar string // "T", or a fixed type such as "tensor(int64)"

	Optional      bool
	Variadic      bool
	Heterogeneous bool // the values of a variadic parameter may differ in type

	Tensors, Sequences dtype.Set // the element types allowed in each
	Other              bool      // optionals, maps or sparse tensors are allowed
}

// Takes reports whether the parameter allows a value with that fact, as far as the fact tells.
func (p *Param) Takes(f *fact.Fact) bool {
	switch f.Kind {
	case fact.KindUnknown:
		return true
	case fact.KindTensor:
		return f.Type == dtype.Unknown || p.Tensors.Has(f.Type)
	case fact.KindSequence:
		return p.Sequences != 0 && (f.Elem == nil || f.Elem.Type == dtype.Unknown || p.Sequences.Has(f.Elem.Type)) || p.Other && f.Elem != nil && f.Elem.Kind != fact.KindTensor
	default:
		return p.Other
	}
}

// Attr is a formal attribute.
type Attr struct {
	Name     string
	Type     onnx.AttributeProto_AttributeType
	Required bool
	Default  *onnx.AttributeProto // nil if there is none
}

// Input is the parameter that a node's input i binds to, or nil past the end.
func (o *Op) Input(i int) *Param { return bind(o.Inputs, i) }

// Output is the parameter that a node's output i binds to, or nil past the end.
func (o *Op) Output(i int) *Param { return bind(o.Outputs, i) }

func bind(params []Param, i int) *Param {
	last := len(params) - 1
	if i < 0 || last < 0 || i > last && !params[last].Variadic {
		return nil
	}
	return &params[min(i, last)]
}

// Attr is the attribute of that name, or nil.
func (o *Op) Attr(name string) *Attr {
	for i := range o.Attrs {
		if o.Attrs[i].Name == name {
			return &o.Attrs[i]
		}
	}
	return nil
}
