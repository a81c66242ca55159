package lowering

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// describeUses completes each call with the number of its results, those that nothing reads,
// and, in the main graph, those that are only returned.
func describeUses(g *program.Graph, main bool) {
	// A value is in read once something reads it, and true there if something depends on which axes it has.
	read := make(map[*program.Value]bool, len(g.Nodes))
	for _, out := range g.Outputs {
		read[out] = !main
	}
	for _, n := range slices.Backward(g.Nodes) {
		// A write-back or a replayed view may share its call with an earlier node.
		n.Call = &wire.Call{Op: n.Call.GetOp(), Arguments: n.Call.GetArguments(), Results: int32(len(n.Outputs))}
		for i, out := range n.Outputs {
			if axesMatter, isRead := read[out]; !isRead || out == nil {
				n.Call.Unused = append(n.Call.Unused, int32(i))
			} else if !axesMatter {
				n.Call.Returned = append(n.Call.Returned, int32(i))
			}
		}
		passesOn := len(n.Call.Returned) == len(n.Outputs) && isPointwiseInOne(n)
		for _, in := range n.Inputs {
			read[in] = read[in] || !passesOn
		}
		for _, sub := range n.Graphs {
			describeUses(sub, false)
		}
	}
}

// isPointwiseInOne reports whether a node computes each element from the same element of one tensor, and from scalars.
func isPointwiseInOne(n *program.Node) bool {
	tensors := slices.DeleteFunc(slices.Clone(n.Inputs), func(v *program.Value) bool {
		return v.Recorded != nil && v.Recorded.Ranked && len(v.Recorded.Dims) == 0
	})
	return !n.WriteBack && len(slices.Compact(tensors)) == 1 && schema.Pointwise(n.Call.GetOp())
}
