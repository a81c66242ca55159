package onnxio

import (
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// TypeProto returns the type that a file declares for a value with this fact. It is nil if the kind or an
// element type is not known, since a file cannot leave those out. A dim that is unknown or holds
// a fresh symbol is left blank, so give fresh symbols their names first.
func TypeProto(f *fact.Fact) *onnx.TypeProto {
	if f == nil {
		return nil
	}
	t := &onnx.TypeProto{}
	switch elem, typed := TypeProto(f.Elem), f.Type != dtype.Unknown; {
	case f.Kind == fact.KindTensor && typed:
		tensor := &onnx.TypeProto_Tensor{ElemType: new(int32(f.Type))}
		if t.Value = (&onnx.TypeProto_TensorType{TensorType: tensor}); f.Ranked {
			tensor.Shape = shapeProto(f.Dims)
		}
	case f.Kind == fact.KindSequence && elem != nil:
		t.Value = &onnx.TypeProto_SequenceType{SequenceType: &onnx.TypeProto_Sequence{ElemType: elem}}
	case f.Kind == fact.KindOptional && elem != nil:
		t.Value = &onnx.TypeProto_OptionalType{OptionalType: &onnx.TypeProto_Optional{ElemType: elem}}
	case f.Kind == fact.KindMap && elem != nil && typed:
		t.Value = &onnx.TypeProto_MapType{MapType: &onnx.TypeProto_Map{KeyType: new(int32(f.Type)), ValueType: elem}}
	default:
		return nil
	}
	return t
}

func shapeProto(dims []sym.Expr) *onnx.TensorShapeProto {
	shape := &onnx.TensorShapeProto{Dim: make([]*onnx.TensorShapeProto_Dimension, len(dims))}
	for i, d := range dims {
		shape.Dim[i] = &onnx.TensorShapeProto_Dimension{}
		if !d.IsUnknown() && !d.HasFresh() {
			SetDim(shape.Dim[i], d)
		}
	}
	return shape
}

// SetDim makes a declared dim the number that e is, or else its text.
func SetDim(dim *onnx.TensorShapeProto_Dimension, e sym.Expr) {
	if n, ok := e.Const(); ok {
		dim.Value = &onnx.TensorShapeProto_Dimension_DimValue{DimValue: n}
	} else {
		dim.Value = &onnx.TensorShapeProto_Dimension_DimParam{DimParam: e.String()}
	}
}

// CarryAnnotations copies the denotations and unknown fields of a type into the one that replaces it. Either may be nil.
func CarryAnnotations(from, to *onnx.TypeProto) {
	if from != nil && to != nil {
		carry(from.ProtoReflect(), to.ProtoReflect())
	}
}

func carry(from, to protoreflect.Message) {
	keepUnknown(from.Interface(), to.Interface())
	for field, value := range from.Range {
		switch {
		case field.Name() == "denotation":
			to.Set(field, value)
		case field.Message() == nil || !to.Has(field):
		case !field.IsList():
			carry(value.Message(), to.Get(field).Message())
		case value.List().Len() == to.Get(field).List().Len():
			for i := range value.List().Len() {
				carry(value.List().Get(i).Message(), to.Get(field).List().Get(i).Message())
			}
		}
	}
}

// The IR versions that brought features other than element types.
const (
	irHiddenInitializers = 4
	irSequences          = 6
	irOptionals          = 8
	irNodeMetadata       = 10
)

// irOfFact is the lowest IR version that has the type of a value.
func irOfFact(f *fact.Fact) int64 {
	switch {
	case f == nil:
		return 0
	case f.Kind == fact.KindOptional:
		return max(irOptionals, irOfFact(f.Elem))
	case f.Kind > fact.KindTensor:
		return max(irSequences, irOfFact(f.Elem))
	}
	return irOfType(f.Type)
}

// irOfType relies on ONNX numbering its element types in the order in which they came.
func irOfType(t dtype.Type) int64 {
	switch {
	case t >= dtype.Float6E2M3:
		return 14
	case t >= dtype.Uint2:
		return 13
	case t >= dtype.Float8E8M0:
		return 12
	case t >= dtype.Float4E2M1:
		return 11
	case t >= dtype.Uint4:
		return 10
	case t >= dtype.Float8E4M3FN:
		return 9
	case t >= dtype.BFloat16:
		return 4
	}
	return 0
}
