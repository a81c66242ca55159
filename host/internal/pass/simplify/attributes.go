package simplify

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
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
			if n.Attr(formal.Name) != nil || staysImplied(n, formal) {
				continue
			}
			if a := op.Default(formal.Name, n.InputDims); a != nil {
				attrs = append(attrs, a)
			}
		}
		slices.SortFunc(attrs, func(a, b *onnx.AttributeProto) int { return strings.Compare(a.GetName(), b.GetName()) })
		n.Attrs = attrs
	}
}

// staysImplied reports whether writing a default would do harm.
func staysImplied(n *graph.Node, formal schema.Attr) bool {
	switch formal.Name {
	case "activations", "layout": // of recurrent operators: several compilers refuse them
		return true
	case "beta": // with it, OpenCV takes any product of a HardSigmoid for a HardSwish
		return n.Op == "HardSigmoid"
	case "pads":
		mode := n.Attr("auto_pad")
		return n.Attr("output_shape") != nil || mode != nil && string(mode.GetS()) != "NOTSET"
	}
	return false
}
