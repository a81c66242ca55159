package lowering

import (
	"fmt"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// checkAttributes checks what no schema does, and so holds for any domain. A rule's attributes reach the file as they are.
func checkAttributes(attrs []*onnx.AttributeProto) error {
	names := make(map[string]bool, len(attrs))
	for _, a := range attrs {
		if a.GetName() == "" || names[a.GetName()] {
			return fmt.Errorf("the attribute %q has no name, or is given twice", a.GetName())
		}
		names[a.GetName()] = true
		if !holdsItsType(a) {
			return fmt.Errorf("the attribute %s does not hold what its type, %s, says", a.GetName(), a.GetType())
		}
	}
	return nil
}

func holdsItsType(a *onnx.AttributeProto) bool {
	held := [...]bool{
		onnx.AttributeProto_FLOAT: a.F != nil, onnx.AttributeProto_FLOATS: len(a.Floats) > 0,
		onnx.AttributeProto_INT: a.I != nil, onnx.AttributeProto_INTS: len(a.Ints) > 0,
		onnx.AttributeProto_STRING: a.S != nil, onnx.AttributeProto_STRINGS: len(a.Strings) > 0,
		onnx.AttributeProto_TENSOR: a.T != nil, onnx.AttributeProto_TENSORS: len(a.Tensors) > 0,
		onnx.AttributeProto_SPARSE_TENSOR: a.SparseTensor != nil, onnx.AttributeProto_SPARSE_TENSORS: len(a.SparseTensors) > 0,
		onnx.AttributeProto_TYPE_PROTO: a.Tp != nil, onnx.AttributeProto_TYPE_PROTOS: len(a.TypeProtos) > 0,
	}
	typ, tensors := a.GetType(), slices.Clip(a.Tensors)
	switch {
	case typ <= onnx.AttributeProto_UNDEFINED || int(typ) >= len(held) || a.G != nil || len(a.Graphs) > 0 || a.RefAttrName != nil:
		return false
	case typ == onnx.AttributeProto_GRAPH:
		typ = onnx.AttributeProto_INT // the number of a subgraph that the steps have built
	case typ == onnx.AttributeProto_TENSOR:
		tensors = append(tensors, a.T)
	}
	for _, sparse := range append(slices.Clip(a.SparseTensors), a.SparseTensor) {
		if sparse != nil {
			tensors = append(tensors, sparse.Values, sparse.Indices)
		}
	}
	held[typ] = false
	return !slices.Contains(held[:], true) && !slices.ContainsFunc(tensors, isMalformed)
}

func isMalformed(t *onnx.TensorProto) bool {
	_, ok := t.Raw()
	if count, counted := t.Count(); t.Type() == dtype.String {
		ok = counted && count == int64(len(t.StringData))
	}
	return !ok || len(t.GetDims()) > fact.MaxRank
}
