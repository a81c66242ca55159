package schema

import (
	"slices"

	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Default returns the value of an attribute that a node leaves out, or nil if it has none. Some defaults follow from
// the dims of the node's inputs, which dims gives by index. The default of pads holds only without auto_pad and output_shape.
func (o *Op) Default(name string, dims func(input int) (_ []sym.Expr, known bool)) *onnx.AttributeProto {
	attr := o.Attr(name)
	if attr == nil {
		return nil
	} else if attr.Default != nil {
		return attr.Default
	}
	if values := o.implied(name, dims); values != nil {
		return onnx.Attr(name, values)
	}
	return nil
}

func (o *Op) implied(name string, dims func(int) ([]sym.Expr, bool)) []int64 {
	x, known := dims(0)
	rank := len(x)
	if known && o.Name == "Transpose" {
		perm := make([]int64, rank)
		for i := range perm {
			perm[i] = int64(rank - 1 - i)
		}
		return perm
	}
	if o.Attr("kernel_shape") == nil || rank < 3 {
		return nil
	}
	switch name {
	case "strides", "dilations":
		return slices.Repeat([]int64{1}, rank-2)
	case "output_padding":
		return make([]int64, rank-2)
	case "pads":
		return make([]int64, 2*(rank-2))
	case "kernel_shape":
		weight := slices.IndexFunc(o.Inputs, func(p Param) bool { return p.Name == "W" || p.Name == "w" })
		if w, _ := dims(max(weight, 0)); weight > 0 && len(w) == rank {
			kernel, _ := sym.Consts(w[2:])
			return kernel
		}
	}
	return nil
}
