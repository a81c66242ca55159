package onnxwrite

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// TypeProto returns the type that a file declares for a value with this fact. It is nil if the kind or an
// element type is not known, since a file cannot leave those out. A dim that is unknown or holds
// a fresh symbol is left blank, so give fresh symbols their names first.
func TypeProto(f *fact.Fact) *onnx.TypeProto {
	if f == nil {
		return nil
	}
	elem := TypeProto(f.Elem)
	switch {
	case f.Kind == fact.KindTensor && f.Type != dtype.Unknown:
		return &onnx.TypeProto{Value: &onnx.TypeProto_TensorType{
			TensorType: &onnx.TypeProto_Tensor{ElemType: new(int32(f.Type)), Shape: shapeProto(f)},
		}}
	case f.Kind == fact.KindSequence && elem != nil:
		return &onnx.TypeProto{Value: &onnx.TypeProto_SequenceType{SequenceType: &onnx.TypeProto_Sequence{ElemType: elem}}}
	case f.Kind == fact.KindOptional && elem != nil:
		return &onnx.TypeProto{Value: &onnx.TypeProto_OptionalType{OptionalType: &onnx.TypeProto_Optional{ElemType: elem}}}
	case f.Kind == fact.KindMap && elem != nil && f.Type != dtype.Unknown:
		return &onnx.TypeProto{Value: &onnx.TypeProto_MapType{
			MapType: &onnx.TypeProto_Map{KeyType: new(int32(f.Type)), ValueType: elem},
		}}
	}
	return nil
}

func shapeProto(f *fact.Fact) *onnx.TensorShapeProto {
	if !f.Ranked {
		return nil
	}
	shape := &onnx.TensorShapeProto{Dim: make([]*onnx.TensorShapeProto_Dimension, len(f.Dims))}
	for i, d := range f.Dims {
		dim := &onnx.TensorShapeProto_Dimension{}
		if n, ok := d.Const(); ok {
			dim.Value = &onnx.TensorShapeProto_Dimension_DimValue{DimValue: n}
		} else if !d.IsUnknown() && !d.HasFresh() {
			dim.Value = &onnx.TensorShapeProto_Dimension_DimParam{DimParam: d.String()}
		}
		shape.Dim[i] = dim
	}
	return shape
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
