package rewrite_test

import (
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/author/trial"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
)

// These rules decline with the facts of what their variables matched, so the reasons list the matches.
func TestPatternsMatch(t *testing.T) {
	const none = "its pattern does not match"
	rows := []struct{ rule, graph, want string }{
		{"commutative", "Add(f32[1], f32[2])", "f32[1] f32[2]; f32[2] f32[1]"},
		{"ordered", "Sub(Neg(f32[1]), f32[2])", "f32[1] f32[2]"},
		{"ordered", "Sub(f32[1], Neg(f32[2]))", none},
		{"any_order", "Sum(f32[1], Neg(f32[2]), Neg(f32[1,2]))", "f32[2]; f32[1,2]"},
		{"either", "Abs(f32[1]); Exp(f32[2]); Neg(f32[3])", "f32[1] None; None f32[2]"},
		{"optional", "Abs(Neg(f32[1]))", "f32[1] f32[1]; None f32[1]"},
		{"optional", "Abs(f32[1])", "None f32[1]"},
		{"or_absent", "Clip(f32[1]); Clip(f32[2], f32[])", "None; f32[]"},
		{"or_absent", "Clip(f32[1], None, None)", "None"},
		{"or_absent", "Clip(f32[1], None, f32[])", none},
		{"same_bounds", "Clip(f32[1]); Clip(f32[2], y: f32[], y)", "None; f32[]"},
		{"same_bounds", "Clip(f32[1], None, f32[]); Clip(f32[1], f32[]); Clip(f32[1], f32[], f32[])", none},
		{"second_output", "s: Split(f32[4], split=[1,3]) -> 2; Abs(s.1)", "f32[4]"},
		{"second_output", "Abs(Split(f32[4], split=[1,3]) -> 2)", none},
		{"second_output", "s: Split(f32[4], split=[1,3]) -> 2; Abs(s.1); Exp(s)", none},
		{"shared", "Abs(y: Neg(f32[1])); Exp(y)", "f32[1]"},
		{"unshared", "Abs(y: Neg(f32[1])); Exp(y)", none},
		{"unshared", "Abs(y: Neg(f32[1])); If(bool[], then_branch=Exp(y), else_branch=Sin(f32[1]))", none},
		{"unshared", "If(bool[], then_branch=Abs(Neg(f32[1])), else_branch=Sin(f32[1]))", "f32[1]"},
		{"shared", "y: Neg(f32[1]); If(bool[], then_branch=Abs(y), else_branch=Sin(y))", none},
		{"repeated", "Mul(Sigmoid(x: f32[1]), x)", "f32[1]"},
		{"repeated", "Mul(Sigmoid(x: f32[1]), y: f32[1])", none},
		{"through", "Abs(Neg(f32[1])); Abs(Add(f32[2], Exp(Neg(f32[2]))))", "f32[1]; f32[2]"},
		{"through", "Abs(Exp(Exp(Exp(Neg(f32[1])))))", none},
		{"not_read_by", "Abs(Neg(f32[1])); Sin(Neg(f32[2]))", "f32[2]"},
		{"constants", "Clip(f16[2], f16[]=0.1, f16[]=5)", "f16[2]"},
		{"constants", "Clip(f32[2], f32[]=0.1001, f32[]=5); Clip(f32[2], f32[]=0.1, f32[])", none},
	}
	var setup registrytest.Setup
	for _, row := range rows {
		setup.Samples = append(setup.Samples, row.rule)
	}
	s := registrytest.Session(t, setup)
	for _, row := range rows {
		result, err := trial.Run(t.Context(), s, trial.Options{Call: row.graph, Rewrite: row.rule})
		plugintest.Check(t, err)
		var matches []string
		for _, w := range result.Rewrites {
			matches = append(matches, w.Declined)
		}
		if got := strings.Join(matches, "; "); got != row.want {
			t.Errorf("%s on %s: got %q, want %q", row.rule, row.graph, got, row.want)
		}
	}
}
