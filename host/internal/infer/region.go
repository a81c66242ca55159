package infer

import (
	"context"
	"errors"

	"github.com/opdock/opdock/host/internal/graph"
)

const (
	// maxRegion is enough nodes to hide a round trip, and few enough that later layers are left to the memo.
	maxRegion = 96
	// patience is how many nodes a region looks at and leaves out before it closes. It keeps the walk linear.
	patience = 64
)

// askRegion asks about node first, and about the nodes after it that the same plugin can answer.
// Only the first node's failure counts. Any other is met again when the walk gets there,
// so the error does not depend on how regions fall.
func (w *walker) askRegion(ctx context.Context, first int) error {
	region, ahead := w.gather(first)
	defer ahead.withdraw()
	q := w.question(region, ahead.standsFor)
	reply, err := w.ask(ctx, &w.steps[first], q)
	if _, ok := errors.AsType[*RuleError](err); ok && len(region) > 1 {
		w.singly = region[len(region)-1] + 1
		return nil
	}
	switch {
	case err != nil:
		return err
	case len(reply.Nodes) == 0 && reply.Failure != nil:
		return w.failed(first, reply.Failure)
	case len(reply.Nodes) == 0:
		return w.steps[first].faultf("it asked about subgraph %q, which the node lacks", reply.Asks.GetAttribute())
	}

	// The plugin went on from its own answers. Where the host has changed one, what follows from it is void.
	void := map[*graph.Value]bool{}
	kept := 0
	for k, encoded := range reply.Nodes {
		i := region[k]
		s := &w.steps[i]
		if !ahead.supply(s.Node, void) {
			mark(void, s.Outputs)
			continue
		}
		a, err := w.decode(s, encoded)
		if err != nil {
			return err
		}
		w.remember(w.keyOf(i), a, q.Nodes[k].Fresh)
		w.notePassing(s, a)
		if readsAny(s.Node, ahead.guessed) {
			ahead.guess(s.Outputs, a.facts)
		} else if w.settle(i, a) {
			mark(void, s.Outputs)
		}
		kept++
	}
	if kept < len(region) {
		w.limit = 2 * kept
	} else {
		w.limit *= 2
	}
	w.limit = min(w.limit, maxRegion)
	w.askBridged(ctx, ahead, void)
	return nil
}

// gather returns the indices of a region. On the way it settles what the memo knows, whichever plugin's it is.
func (w *walker) gather(first int) ([]int, *forecast) {
	region, ahead := []int{first}, &forecast{}
	if first < w.singly {
		return region, ahead
	}
	plugin := w.steps[first].rule.Plugin
	inside := map[*graph.Value]bool{}
	mark(inside, w.steps[first].Outputs)
	left := 0
	for i := first + 1; i < len(w.steps) && len(region) < w.limit && left < patience; i++ {
		s := &w.steps[i]
		known, reachable := true, !s.done && s.rule != nil && len(s.Subgraphs) == 0
		for _, in := range s.Inputs {
			if reachable && in != nil && in.Fact == nil {
				known, reachable = false, inside[in]
			}
		}
		switch {
		case !reachable || known && w.recalled(i):
			left++
			continue
		case s.rule.Plugin == plugin:
			region = append(region, i)
		case !w.passing[s.rule] || len(ahead.bridged) >= w.limit || !ahead.bridge(i, s.Node):
			left++
			continue
		}
		mark(inside, s.Outputs)
	}
	return region, ahead
}

func mark(set map[*graph.Value]bool, values []*graph.Value) {
	for _, v := range values {
		if v != nil {
			set[v] = true
		}
	}
}

func readsAny(n *graph.Node, set map[*graph.Value]bool) bool {
	for _, in := range n.Inputs {
		if set[in] {
			return true
		}
	}
	return false
}
