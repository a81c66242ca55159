package unmutate

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/wire"
)

// maxOpenQuestions is enough to fill a batch.
const maxOpenQuestions = 256

// views tells, for each node, whether its results are views that a write can tell from copies.
func (u *pass) views(ctx context.Context, g *program.Graph) ([]bool, error) {
	views := u.suspects(g)
	failures := make([]error, len(views))
	var group errgroup.Group
	group.SetLimit(maxOpenQuestions)
	for i, n := range g.Nodes {
		if views[i] && u.operator(n).view.GetMayCopy() {
			group.Go(func() error {
				defer diag.Recover(&failures[i])
				views[i], failures[i] = u.aliases(ctx, n)
				return nil
			})
		}
	}
	_ = group.Wait() // the failures are kept by node, so that the same one is always reported
	return views, cmp.Or(failures...)
}

// suspects marks the nodes that may give a view of memory that is written while the view is still in use.
func (u *pass) suspects(g *program.Graph) []bool {
	// Supposing that nothing copies: what each value aliases directly, and in the end.
	parent, root := map[*program.Value]*program.Value{}, map[*program.Value]*program.Value{}
	rootOf := func(v *program.Value) *program.Value { return cmp.Or(root[v], v) }
	for _, n := range g.Nodes {
		o, written := u.operator(n), u.written(n)
		for i, out := range n.Outputs {
			switch {
			case out == nil:
				continue
			case o.view != nil && viewed(n, i) >= 0:
				parent[out] = n.Inputs[viewed(n, i)]
			case i < len(written) && o.writer.GetReturnsWritten():
				parent[out] = written[i]
			default:
				continue
			}
			root[out] = rootOf(parent[out])
		}
	}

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
			nextWrite[rootOf(v)] = i
		}
	}
	return suspects
}

// aliases asks whether a call of an operator that may copy gives a view.
func (u *pass) aliases(ctx context.Context, n *program.Node) (bool, error) {
	rule := u.operator(n).view
	q := &wire.LowerQuestion{Rule: rule.Index, Opset: int32(u.opset), Call: copyCall(n)}
	q.Call.Results = int32(len(n.Outputs))
	for _, in := range n.Inputs {
		q.Inputs = append(q.Inputs, wire.EncodeFact(in.Recorded))
	}
	for _, v := range slices.Concat(n.Inputs, n.Outputs) {
		q.Layouts = append(q.Layouts, layoutOf(v))
	}
	answer, err := u.session.Ask(ctx, rule, &wire.Question{Kind: &wire.Question_Alias{Alias: q}})
	if err != nil {
		return false, err
	}
	if failure := answer.GetFailure(); failure != nil {
		return false, unfollowed(n).Detailf("%s: %s", rule.Plugin, failure.GetMessage())
	}
	return answer.GetAlias(), nil
}

// copyCall gives a call that shares its arguments with that of n.
func copyCall(n *program.Node) *wire.Call {
	return &wire.Call{Op: n.Call.GetOp(), Arguments: n.Call.GetArguments()}
}
