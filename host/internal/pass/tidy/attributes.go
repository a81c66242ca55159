package tidy

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// spellOut gives a standard node every attribute that has a default, and sorts them by name.
// Many parsers do not know the defaults.
func (t *tidier) spellOut(n *graph.Node) {
	if n.Domain != "" {
		return
	}
	op := schema.ONNX("", n.Op, t.opset)
	if op == nil || len(op.Attrs) == 0 {
		return
	}
	attrs := append(make([]*onnx.AttributeProto, 0, len(op.Attrs)), n.Attrs...)
	for i := range op.Attrs {
		formal := &op.Attrs[i]
		switch {
		case n.Attr(formal.Name) != nil:
		case formal.Default == nil:
			if values := implied(n, op, formal.Name); values != nil {
				attrs = append(attrs, onnx.Attr(formal.Name, values))
			}
		case formal.Type != onnx.AttributeProto_STRINGS: // RNN's default activations fit only two directions
			attrs = append(attrs, formal.Default)
		}
	}
	slices.SortFunc(attrs, func(a, b *onnx.AttributeProto) int { return strings.Compare(a.GetName(), b.GetName()) })
	n.Attrs = attrs
}

// implied returns the default of an attribute that depends on the inputs, or nil.
func implied(n *graph.Node, op *schema.Op, name string) []int64 {
	x := input(n, 0)
	if x == nil || !x.Fact.Ranked {
		return nil
	}
	rank := len(x.Fact.Dims)
	if n.Op == "Transpose" {
		perm := make([]int64, rank)
		for i := range perm {
			perm[i] = int64(rank - 1 - i)
		}
		return perm
	}
	if op.Attr("kernel_shape") == nil || rank < 3 {
		return nil
	}
	switch name {
	case "strides", "dilations":
		return slices.Repeat([]int64{1}, rank-2)
	case "output_padding":
		return make([]int64, rank-2)
	case "pads":
		if mode := n.Attr("auto_pad"); n.Attr("output_shape") == nil && (mode == nil || string(mode.GetS()) == "NOTSET") {
			return make([]int64, 2*(rank-2))
		}
	case "kernel_shape":
		w := input(n, 1)
		if n.Op == "QLinearConv" {
			w = input(n, 3)
		}
		if w != nil && len(w.Fact.Dims) == rank {
			kernel, _ := sym.Consts(w.Fact.Dims[2:])
			return kernel
		}
	}
	return nil
}

// setAttr gives n an attribute that it already has, with another value.
func setAttr(n *graph.Node, name string, value any) {
	n.Attrs = slices.Clone(n.Attrs)
	n.Attrs[slices.Index(n.Attrs, n.Attr(name))] = onnx.Attr(name, value)
}

// intsOf returns a list that is an attribute at some opsets and input i at others. It is nil if
// the list is absent, and ok is false if the input is not constant.
func (t *tidier) intsOf(n *graph.Node, name string, i int) (values []int64, ok bool) {
	v := input(n, i)
	switch {
	case v == nil:
		return n.Attr(name).GetInts(), true
	case v.Data == nil:
		return nil, false
	}
	p, err := v.Data.Proto()
	if err != nil {
		t.fail(err)
		return nil, false
	}
	return p.Ints()
}

// normalAxis counts an axis from the front. Shape rules have checked its range.
func normalAxis(axis int64, rank int) int {
	if axis < 0 {
		return int(axis) + rank
	}
	return int(axis)
}
