package job

import (
	"context"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

func TestAPanicIsOneError(t *testing.T) {
	c := config.Default()
	c.BuiltinDir = plugintest.Builtins(t)
	reg := registry.Start(t.Context(), c, registry.Options{})
	defer reg.Close()
	broken := Job[[]int, int]{Name: "broken", Do: func(_ context.Context, _ *registry.Session, list []int) (int, error) { return list[3], nil }}
	_, err := broken.Run(t.Context(), reg, nil)
	if f := FailureOf(err); len(f.Diagnostics) != 1 || !strings.Contains(f.Error, "index out of range") || !strings.Contains(f.Error, "TestAPanicIsOneError") {
		t.Errorf("got %+v", f)
	}

	// Lowering looks ahead on a goroutine of its own.
	p := oneCall()
	p.Graph.Nodes = append(p.Graph.Nodes, &program.Node{Inputs: []*program.Value{nil}})
	lower := Job[*program.Program, *graph.Model]{Do: func(ctx context.Context, s *registry.Session, p *program.Program) (*graph.Model, error) {
		m, _, err := lowering.Run(ctx, s, p, lowering.Options{Opset: 18})
		return m, err
	}}
	if _, err := lower.Run(t.Context(), reg, p); err == nil || !strings.Contains(err.Error(), "internal error") {
		t.Errorf("got %v", err)
	}
}
