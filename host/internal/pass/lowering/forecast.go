package lowering

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// maxForecasts bounds how many fragments are made ahead at a time, and so the size of a batch.
const maxForecasts = 256

// forecast starts on the fragments that the walk will need if our facts turn out as PyTorch recorded them.
func (s *scope) forecast(ctx context.Context, g *program.Graph) {
	defer diag.Recover(new(error)) // if it matters, the walk meets the same panic
	var running errgroup.Group
	running.SetLimit(maxForecasts)
	defer running.Wait() //nolint:errcheck // a failure is kept with its fragment
	unreliable := func(e sym.Expr) bool { return e.IsUnknown() || e.HasFresh() }
	var key []byte
nodes:
	for _, n := range g.Nodes {
		if ctx.Err() != nil {
			return
		}
		inputs := make([]*fact.Fact, len(n.Inputs))
		for i, in := range n.Inputs {
			if inputs[i] = in.Recorded; in.Recorded == nil || in.Recorded.Any(unreliable) || len(n.Graphs) > 0 {
				continue nodes
			}
		}
		r := s.request(n, inputs)
		key = r.appendKey(key[:0], &s.factKeys)
		if p, mine := s.claim(key); mine {
			prefix := prefixOf(key)
			running.Go(func() error { s.fulfil(ctx, p, r, prefix); return nil })
		}
	}
}
