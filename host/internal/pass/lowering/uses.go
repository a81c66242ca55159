package lowering

import (
	"math"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// allAxes is more axes than a tensor has, and stays so when a rank is added to it.
const allAxes = math.MaxInt32 / 2

// describeUses completes each call with the number of its results, those that nothing reads,
// and, in the main graph, those that are only returned, and through operators on how many of their last axes.
func describeUses(g *program.Graph, main bool) {
	// A value is in read once something reads it, with the number of its last axes on which something depends.
	read := make(map[*program.Value]int, len(g.Nodes))
	for _, out := range g.Outputs {
		if read[out] = allAxes; main {
			read[out] = 0
		}
	}
	for _, n := range slices.Backward(g.Nodes) {
		// A write-back or a replayed view may share its call with an earlier node.
		n.Call = &wire.Call{Op: n.Call.GetOp(), Arguments: n.Call.GetArguments(), Results: int32(len(n.Outputs))}
		later := 0
		for i, out := range n.Outputs {
			trailing, isRead := read[out]
			switch {
			case !isRead || out == nil:
				n.Call.Unused = append(n.Call.Unused, int32(i))
			case trailing == 0:
				n.Call.Returned = append(n.Call.Returned, int32(i))
			case trailing < allAxes:
				if n.Call.Trailing == nil {
					n.Call.Trailing = make([]int32, len(n.Outputs))
				}
				n.Call.Trailing[i] = int32(trailing)
			}
			later = max(later, trailing)
		}
		subject, trailing := -1, allAxes
		if later < allAxes && !n.WriteBack && len(n.Inputs) > 0 && len(n.Call.Unused) < len(n.Outputs) {
			subject, trailing = reach(n, later)
		}
		for i, in := range n.Inputs {
			if i == subject || subject >= 0 && in == n.Inputs[subject] && schema.Pointwise(n.Call.GetOp()) {
				read[in] = max(read[in], min(trailing, allAxes))
			} else {
				read[in] = allAxes
			}
		}
		for _, sub := range n.Graphs {
			describeUses(sub, false)
		}
	}
}

// reach returns the index of the input whose leading axes n treats as a batch, and how many axes follow those,
// given that later nodes depend on so many of the last axes of its results.
func reach(n *program.Node, later int) (subject, trailing int) {
	if schema.Pointwise(n.Call.GetOp()) {
		for i, in := range n.Inputs {
			if rank(in) > rank(n.Inputs[subject]) {
				subject = i
			}
		}
		for _, in := range n.Inputs {
			if in != n.Inputs[subject] {
				later = max(later, rank(in))
			}
		}
		return subject, later
	}
	switch schema.ReachOf(n.Call.GetOp()) {
	case schema.ReachLast:
		trailing = 1
		if bias := argument(n, "bias"); bias.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_TENSOR {
			trailing = max(1, rank(n.Inputs[bias.GetInt()]))
		}
	case schema.ReachNormalized:
		trailing = len(argument(n, "normalized_shape").GetItems())
	case schema.ReachDim:
		trailing = lastAxesWith(argument(n, "dim"))
	case schema.ReachUnknown:
	}
	if trailing == 0 {
		return -1, allAxes
	}
	first := argument(n, schema.Torch(n.Call.GetOp()).Args[0].Name)
	if first.GetKind() != wire.ArgumentKind_ARGUMENT_KIND_TENSOR {
		return -1, allAxes
	}
	subject = int(first.GetInt())
	if later > 0 && rank(n.Outputs[0]) == allAxes {
		return -1, allAxes
	} else if later > 0 {
		later += rank(n.Inputs[subject]) - rank(n.Outputs[0]) // the axes that n removes
	}
	return subject, max(trailing, later)
}

// lastAxesWith returns how many of the last axes include those in an argument. It is 0 unless all are negative numbers.
func lastAxesWith(dim *wire.Argument) (count int) {
	items := []*wire.Argument{dim}
	if dim.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_LIST {
		items = dim.GetItems()
	}
	for _, item := range items {
		if item.GetKind() != wire.ArgumentKind_ARGUMENT_KIND_INT || item.GetInt() >= 0 {
			return 0
		}
		count = max(count, int(-max(item.GetInt(), -allAxes)))
	}
	return count
}

// argument returns the argument of that name of one of PyTorch's operators, or its default if that is an integer.
// Otherwise it is nil.
func argument(n *program.Node, name string) *wire.Argument {
	signature := schema.Torch(n.Call.GetOp())
	for i, a := range n.Call.GetArguments() {
		if a.GetName() == name || a.GetName() == "" && i < len(signature.Args) && signature.Args[i].Name == name {
			return a
		}
	}
	if value, ok := signature.Arg(name).Default.(int64); ok {
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_INT, Int: value}
	}
	return nil
}

// rank returns the recorded rank of v, or allAxes.
func rank(v *program.Value) int {
	if v == nil || v.Recorded == nil || !v.Recorded.Ranked {
		return allAxes
	}
	return len(v.Recorded.Dims)
}
