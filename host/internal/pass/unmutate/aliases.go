package unmutate

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// maxOpenQuestions is enough to fill a batch.
const maxOpenQuestions = 256

// views tells, for each node, whether its results are views that a write can tell from copies.
func (u *pass) views(ctx context.Context, g *program.Graph) ([]bool, error) {
	views := u.suspects(g)
	guards, failures := make([][]*formula.Formula, len(views)), make([]error, len(views))
	var group errgroup.Group
	group.SetLimit(maxOpenQuestions)
	for i, n := range g.Nodes {
		if views[i] && u.operator(n).view.GetMayCopy() {
			group.Go(func() error {
				defer diag.Recover(&failures[i])
				views[i], guards[i], failures[i] = u.aliases(ctx, n)
				return nil
			})
		}
	}
	_ = group.Wait() // the failures are kept by node, so that the same one is always reported
	if err := cmp.Or(failures...); err != nil {
		return nil, err
	}
	return views, u.requireGuards(g, views, guards)
}

// requireGuards adds the guards of the nodes at which the program can tell a view from a copy. It adds those
// of the nodes that they view too, which decide their strides.
func (u *pass) requireGuards(g *program.Graph, views []bool, guards [][]*formula.Formula) error {
	if !slices.ContainsFunc(guards, func(list []*formula.Formula) bool { return len(list) > 0 }) {
		return nil
	}
	shared := u.newSharing(g, func(i int) bool { return views[i] || len(guards[i]) > 0 })
	decisive := map[*program.Value]bool{}
	for i, n := range slices.Backward(g.Nodes) {
		for _, out := range n.Outputs {
			if shared.parent[out] == nil || !decisive[out] && (len(guards[i]) == 0 || !shared.observes(i, out)) {
				continue
			}
			decisive[shared.parent[out]] = true
			for _, guard := range guards[i] {
				if slices.ContainsFunc(guard.Symbols(), sym.Symbol.Fresh) {
					return unfollowed(n).Detailf("whether it copies depends on a size that depends on data")
				}
				if guard.Decide() == sym.No {
					return unfollowed(n).Detailf("whether it copies is known only for sizes like those of the capture, and the fixed ones differ")
				}
				u.guards.Add(guard)
			}
		}
	}
	return nil
}

// viewTrees gives what each value is a view of, directly and in the end, if the nodes that may give views all do.
func (u *pass) viewTrees(g *program.Graph, mayView func(node int) bool) (parent, root map[*program.Value]*program.Value) {
	parent, root = map[*program.Value]*program.Value{}, map[*program.Value]*program.Value{}
	for at, n := range g.Nodes {
		o, written := u.operator(n), u.written(n)
		for i, out := range n.Outputs {
			switch {
			case out == nil:
				continue
			case o.view != nil && viewed(n, i) >= 0 && mayView(at):
				parent[out] = n.Inputs[viewed(n, i)]
			case i < len(written) && o.writer.GetReturnsWritten():
				parent[out] = written[i]
			default:
				continue
			}
			root[out] = rootIn(root, parent[out])
		}
	}
	return parent, root
}

func rootIn(root map[*program.Value]*program.Value, v *program.Value) *program.Value {
	return cmp.Or(root[v], v)
}

// suspects marks the nodes that may give a view of memory that is written while the view is still in use.
func (u *pass) suspects(g *program.Graph) []bool {
	parent, root := u.viewTrees(g, func(int) bool { return true })
	// Going backwards: the last use of each alias or of any alias of it, and the next write to each root.
	lastUse, nextWrite := map[*program.Value]int{}, map[*program.Value]int{}
	use := func(v *program.Value, at int) {
		if parent[v] != nil {
			lastUse[v] = max(lastUse[v], at)
		}
	}
	for _, out := range g.Outputs {
		use(out, len(g.Nodes))
	}
	suspects := make([]bool, len(g.Nodes))
	for i, n := range slices.Backward(g.Nodes) {
		for _, out := range n.Outputs {
			if parent[out] == nil {
				continue
			}
			if write, ok := nextWrite[root[out]]; ok && write <= lastUse[out] && u.operator(n).view != nil {
				suspects[i] = true
			}
			use(parent[out], lastUse[out])
		}
		for _, in := range n.Inputs {
			use(in, i)
		}
		for _, v := range u.written(n) {
			nextWrite[rootIn(root, v)] = i
		}
	}
	return suspects
}

// aliases asks whether a call of an operator that may copy gives a view, and at which sizes that answer holds.
func (u *pass) aliases(ctx context.Context, n *program.Node) (bool, []*formula.Formula, error) {
	rule := u.operator(n).view
	q := &wire.LowerQuestion{Rule: rule.Index, Opset: int32(u.opset), Call: copyCall(n), Layouts: n.Layouts()}
	q.Call.Results = int32(len(n.Outputs))
	for _, in := range n.Inputs {
		q.Inputs = append(q.Inputs, wire.EncodeFact(in.Recorded))
	}
	answer, err := u.session.Ask(ctx, rule, &wire.Question{Kind: &wire.Question_Alias{Alias: q}})
	if err != nil {
		return false, nil, err
	}
	if failure := answer.GetFailure(); failure != nil {
		return false, nil, unfollowed(n).Detailf("%s: %s", rule.Plugin, failure.GetMessage())
	}
	guards, err := formula.FromConditions(answer.GetGuards())
	if err != nil {
		return false, nil, unfollowed(n).Detailf("%s: %v", rule.Plugin, err)
	}
	return answer.GetAlias(), guards, nil
}

// copyCall gives a call that shares its arguments with that of n.
func copyCall(n *program.Node) *wire.Call {
	return &wire.Call{Op: n.Call.GetOp(), Arguments: n.Call.GetArguments()}
}
