package onnxwrite

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// EncodeType returns the TypeProto that a file declares for a value with this fact. It is nil if the kind or an
// element type is not known, since a file cannot leave those out. A dim that is unknown or holds
// a fresh symbol is left blank, so give fresh symbols their names first.
func EncodeType(f *fact.Fact) []byte {
	if f == nil {
		return nil
	}
	var room, shape [128]byte
	elem, typed := EncodeType(f.Elem), f.Type != dtype.Unknown
	var kind protowire.Number
	var body []byte
	switch {
	case f.Kind == fact.KindTensor && typed:
		if kind, body = onnxfield.TypeTensor, onnxfield.AppendInt(room[:0], onnxfield.TensorTypeElem, int64(f.Type)); f.Ranked {
			body = onnxfield.Append(body, onnxfield.TensorTypeShape, appendShape(shape[:0], f.Dims))
		}
	case f.Kind == fact.KindSequence && elem != nil:
		kind, body = onnxfield.TypeSequence, onnxfield.Append(nil, onnxfield.ContainerElem, elem)
	case f.Kind == fact.KindOptional && elem != nil:
		kind, body = onnxfield.TypeOptional, onnxfield.Append(nil, onnxfield.ContainerElem, elem)
	case f.Kind == fact.KindMap && elem != nil && typed:
		kind, body = onnxfield.TypeMap, onnxfield.Append(onnxfield.AppendInt(nil, onnxfield.MapKey, int64(f.Type)), onnxfield.MapValue, elem)
	default:
		return nil
	}
	return onnxfield.Append(make([]byte, 0, 1+protowire.SizeBytes(len(body))), kind, body)
}

func appendShape(b []byte, dims []sym.Expr) []byte {
	for _, d := range dims {
		var room [64]byte
		dim := room[:0]
		if n, ok := d.Const(); ok {
			dim = onnxfield.AppendInt(dim, onnxfield.DimValue, n)
		} else if !d.IsUnknown() && !d.HasFresh() {
			dim = onnxfield.Append(dim, onnxfield.DimParam, d.String())
		}
		b = onnxfield.Append(b, onnxfield.ShapeDim, dim)
	}
	return b
}

// TypeProto is EncodeType, decoded.
func TypeProto(f *fact.Fact) *onnx.TypeProto {
	t := &onnx.TypeProto{}
	if encoded := EncodeType(f); encoded == nil || proto.Unmarshal(encoded, t) != nil {
		return nil
	}
	return t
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
