package infer

import (
	"context"
	"errors"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
)

// maxExpanded is the most nodes that are inferred inside function calls. Loops, and graphs passed as attributes,
// can make that far more than the model seems to have. A call that repeats another is free.
const maxExpanded = 4_000_000

// call infers node i through a copy of the function that it calls.
func (w *walker) call(ctx context.Context, i int, body *graph.Model) error {
	s := &w.steps[i]
	inner, err := w.deeper()
	if err != nil {
		return err
	}
	if w.expanded += len(body.Graph.Nodes) + 1; w.expanded > maxExpanded {
		return diag.Errorf("the model's function calls expand to more than %d nodes, which is the limit", maxExpanded)
	}
	inner.version, inner.report, inner.reachability = versions(body), newReport(), alwaysRuns
	for k, in := range body.Graph.Inputs {
		if in != nil {
			in.Fact = factOf(s.Inputs[k])
			w.noteDoubt(in, w.unproven[s.Inputs[k]])
		}
	}
	prefix := w.prefix(i)
	if err := inner.walk(ctx, body.Graph.Nodes, naming{fresh: prefix + innerMark}); err != nil {
		if conflict, ok := errors.AsType[*ConflictError](err); ok {
			conflict.Callers = append(conflict.Callers, s.Node)
		}
		return err
	}
	var a answer
	for _, out := range body.Graph.Outputs {
		a.facts = append(a.facts, w.intern(factOf(out)))
	}
	for _, ops := range inner.report.Unruled {
		a.unruled = append(a.unruled, ops...)
	}
	slices.Sort(a.unruled)
	a.unruled = slices.Compact(a.unruled)
	if len(s.Subgraphs) == 0 {
		w.remember(i, a)
	}
	w.settle(i, a)
	return nil
}
