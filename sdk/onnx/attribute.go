package onnx

import (
	"fmt"

	"github.com/opdock/opdock/sdk/dtype"
)

// Attr builds an attribute from an int, int64, bool, dtype.Type, float32, float64, string, []int, []int64,
// []float32, []float64, []string, *TensorProto or *GraphProto. It panics on any other value.
// Lists are copied; a tensor or graph is not.
func Attr(name string, value any) *AttributeProto {
	a := &AttributeProto{Name: &name}
	var kind AttributeProto_AttributeType
	switch v := value.(type) {
	case int:
		kind, a.I = AttributeProto_INT, new(int64(v))
	case int64:
		kind, a.I = AttributeProto_INT, &v
	case dtype.Type:
		kind, a.I = AttributeProto_INT, new(int64(v))
	case bool:
		kind, a.I = AttributeProto_INT, new(int64)
		if v {
			*a.I = 1
		}
	case float32:
		kind, a.F = AttributeProto_FLOAT, &v
	case float64:
		kind, a.F = AttributeProto_FLOAT, new(float32(v))
	case string:
		kind, a.S = AttributeProto_STRING, []byte(v)
	case []int:
		kind, a.Ints = AttributeProto_INTS, convert[int64](v)
	case []int64:
		kind, a.Ints = AttributeProto_INTS, convert[int64](v)
	case []float32:
		kind, a.Floats = AttributeProto_FLOATS, convert[float32](v)
	case []float64:
		kind, a.Floats = AttributeProto_FLOATS, convert[float32](v)
	case []string:
		kind = AttributeProto_STRINGS
		for _, s := range v {
			a.Strings = append(a.Strings, []byte(s))
		}
	case *TensorProto:
		kind, a.T = AttributeProto_TENSOR, v
	case *GraphProto:
		kind, a.G = AttributeProto_GRAPH, v
	default:
		panic(fmt.Sprintf("onnx: attribute %q cannot hold a %T", name, value))
	}
	a.Type = &kind
	return a
}

func convert[To, From int | int64 | float32 | float64](from []From) []To {
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = To(v)
	}
	return to
}

// Attr returns the node's attribute of that name, or nil.
func (x *NodeProto) Attr(name string) *AttributeProto {
	for _, a := range x.GetAttribute() {
		if a.GetName() == name {
			return a
		}
	}
	return nil
}
