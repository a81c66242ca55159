package simplify

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// spellOut gives each standard node every attribute that has a default, and sorts them by name.
// Many parsers do not know the defaults.
func spellOut(m *graph.Model) {
	for n := range m.Graph.All() {
		op := schema.ONNX("", n.Op, m.Opsets[""])
		if n.Domain != "" || op == nil || len(op.Attrs) == 0 {
			continue
		}
		attrs := append(make([]*onnx.AttributeProto, 0, len(op.Attrs)), n.Attrs...)
		for _, formal := range op.Attrs {
			// RNN's default activations fit only two directions.
			if n.Attr(formal.Name) != nil || formal.Type == onnx.AttributeProto_STRINGS || formal.Name == "pads" && padsAreDerived(n) {
				continue
			}
			if a := op.Default(formal.Name, inputDims(n)); a != nil {
				attrs = append(attrs, a)
			}
		}
		slices.SortFunc(attrs, func(a, b *onnx.AttributeProto) int { return strings.Compare(a.GetName(), b.GetName()) })
		n.Attrs = attrs
	}
}

func padsAreDerived(n *graph.Node) bool {
	mode := n.Attr("auto_pad")
	return n.Attr("output_shape") != nil || mode != nil && string(mode.GetS()) != "NOTSET"
}

func inputDims(n *graph.Node) func(int) ([]sym.Expr, bool) {
	return func(i int) ([]sym.Expr, bool) {
		if v := n.Input(i); v != nil {
			return v.Fact.Dims, v.Fact.Ranked
		}
		return nil, false
	}
}
