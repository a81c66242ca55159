package sizes

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/shape"
)

// mayMisreport reports whether n's results may have other dims than their facts on a run where they are empty.
// That starts at a Reshape that may read a size of 0 as "copy", and at an operator that only its author knows.
func (s *sizer) mayMisreport(n *graph.Node) bool {
	inexact := func(v *graph.Value) bool { return s.inexact[v] }
	return n.Domain != "" && n.Domain != graph.HostDomain && !schema.KnownDomain(n.Domain) ||
		n.QualifiedOp() == "Reshape" && n.Attr("allowzero").GetI() == 0 && n.Input(1) != nil && shape.MayMisreadZero(n.Inputs[1].Fact, n.Outputs[0].Fact) ||
		len(s.inexact) > 0 && (slices.ContainsFunc(n.Inputs, inexact) ||
			slices.ContainsFunc(n.Subgraphs, func(sub graph.Subgraph) bool { return slices.ContainsFunc(sub.Graph.Outputs, inexact) }))
}
