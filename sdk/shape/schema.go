package shape

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/schema"
)

// applySchema checks the inputs of a standard operator, and gives each output the type that its schema implies.
func (n *Node) applySchema() {
	if n.form.schema == nil {
		return
	}
	if !n.form.schema.RuntimeOnly {
		n.checkInputs()
	}
	for i := range n.outputs {
		p := n.form.schema.Output(i)
		if p == nil || p.Tensors == 0 || p.Sequences != 0 || p.Other {
			continue
		}
		if p.Tensors&(p.Tensors-1) == 0 {
			n.Out(i).SetType(p.Tensors.Types()[0])
		} else if in, ok := n.binding(p); ok {
			n.Out(i).SetType(in.Type())
		} else {
			n.Out(i).SetType(dtype.Unknown)
		}
	}
}

func (n *Node) checkInputs() {
	for i := range max(len(n.inputs), n.form.schema.MinInputs) {
		p := n.form.schema.Input(i)
		if p == nil || p.Optional && !n.Has(i) {
			continue
		}
		in := n.In(i)
		if first, ok := n.binding(p); ok && in.typed() && in.Type() != first.Type() {
			n.Invalid("%s is %s and %s is %s, but they must have one element type", first, first.Type(), in, in.Type())
		}
	}
}

// binding returns the first input whose element type is known and decides that of p.
func (n *Node) binding(p *schema.Param) (Input, bool) {
	if p.Variadic && p.Heterogeneous {
		return Input{}, false
	}
	for i := range n.inputs {
		formal := n.form.schema.Input(i)
		if formal == nil || formal.TypeVar != p.TypeVar || formal.Variadic && formal.Heterogeneous {
			continue
		}
		if in := (Input{n, i}); n.Has(i) && in.typed() {
			return in, true
		}
	}
	return Input{}, false
}

func (in Input) typed() bool { return in.Fact().Kind == fact.KindTensor && in.Type() != dtype.Unknown }
