package main

import (
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var containerShapes = []sdk.Rule{
	sdk.Shape("Optional", optionalShape),
	sdk.Shape("OptionalGetElement", optionalGetElementShape),
	sdk.Shape("OptionalHasElement", optionalHasElementShape),
	sdk.Shape("SequenceMap", sequenceMapShape),
}

func optionalShape(n *shape.Node) {
	f := &fact.Fact{Kind: fact.KindOptional}
	if n.Has(0) {
		f.Elem, f.Length = n.In(0).Fact(), sym.Int(1)
	} else {
		f.Elem = absentContent(n.Attr("type", onnx.AttributeProto_TYPE_PROTO).GetTp())
	}
	n.Out(0).SetFact(f)
}

// absentContent is the type that an empty optional would hold. It has no dims to speak of.
func absentContent(t *onnx.TypeProto) *fact.Fact {
	switch {
	case t.GetTensorType() != nil:
		return fact.Unranked(dtype.Type(t.GetTensorType().GetElemType()))
	case t.GetSequenceType() != nil:
		return &fact.Fact{Kind: fact.KindSequence, Elem: absentContent(t.GetSequenceType().GetElemType()), Length: sym.Unknown()}
	}
	return &fact.Fact{}
}

func optionalGetElementShape(n *shape.Node) {
	f := n.In(0).Fact()
	if f.Kind == fact.KindOptional {
		f = f.Elem
	}
	n.Out(0).SetFact(f)
}

func optionalHasElementShape(n *shape.Node) {
	switch out := n.Out(0).Set(); {
	case !n.Has(0):
		out.SetInts(sym.Int(0))
	case n.In(0).Fact().Kind == fact.KindOptional:
		out.SetInts(n.In(0).Fact().Length)
	}
}

func sequenceMapShape(n *shape.Node) {
	length := n.In(0).Sequence().Length
	var inputs []*fact.Fact
	for i, in := range n.Inputs() {
		f := in.Fact()
		if i == 0 || f.Kind == fact.KindSequence {
			f, length = infer.Named(n, in.Sequence().Elem), n.Same(length, in.Sequence().Length)
		}
		inputs = append(inputs, f)
	}
	for i, f := range infer.Body(n, "body", n.NumOutputs(), inputs...) {
		n.Out(i).SetFact(&fact.Fact{Kind: fact.KindSequence, Elem: infer.InvariantFact(n, f), Length: length})
	}
}
