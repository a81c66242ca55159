package rewrite_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/author/trial"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/simplify"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
)

type row struct {
	rule, graph string
	want        []string
}

// try holds what "plugin try" prints for each row, or its error, to the parts that the row wants.
func try(t *testing.T, setup registrytest.Setup, faults bool, rows []row) {
	t.Helper()
	for _, r := range rows {
		setup.Samples = append(setup.Samples, r.rule)
	}
	s := registrytest.Session(t, setup)
	for _, r := range rows {
		result, err := trial.Run(t.Context(), s, trial.Options{Call: r.graph, Rewrite: r.rule})
		got := fmt.Sprint(err)
		if err == nil {
			got = strings.Join(result.Lines(), "\n")
		}
		if _, fault := errors.AsType[trial.FaultError](err); fault != faults {
			t.Errorf("%s on %s: a plugin is blamed: %t\n%s", r.rule, r.graph, fault, got)
		}
		for _, part := range r.want {
			if !strings.Contains(got, part) {
				t.Errorf("%s on %s: %q is missing from\n%s", r.rule, r.graph, part, got)
			}
		}
	}
}

func TestReplacements(t *testing.T) {
	try(t, registrytest.Setup{}, false, []row{
		{"counting", "Relu(Relu(Relu(f32[B]))); Relu(f32[B])", []string{"applied 4 times", "Elu(input, alpha=1)", "Elu(%1, alpha=1)", "Elu(input_1, alpha=1)"}},
		{"further_result", "Abs(Neg(x: f32[B]))", []string{"18:\n  output: f32[B] = Softsign(x)\noutput"}},
		{"further_result", "Abs(y: Neg(x: f32[B])); Exp(y)", []string{"%0: f32[B] = Softplus(x)", "Exp(%0)"}},
		{"further_result", "Exp(y: Neg(x: f32[B])); Abs(y)", []string{"does not match"}},
		{"further_result", "If(bool[], then_branch=Exp(x: f32[B]), else_branch=Sin(x)); Abs(Neg(x))", []string{"applied"}},
		{"traced", "Abs(Neg(Exp(Sin(x: f32[B]))))", []string{"%0: f32[B] = Sin(x)\n  output: f32[B] = Softsign(%0)\n"}},
		{"traced", "Abs(y: Neg(Exp(x: f32[B]))); Sin(y)", []string{"18:\n  %0: f32[B] = Softplus(x)", "Sin(%0)"}},
		{"traced", "Sin(y: Neg(x: f32[B])); Abs(y)", []string{"it is read too early"}},
		{"traced", "Shape(y: Neg(x: f32[B])); Abs(y)", []string{"Shape(x", "Softsign(x)"}},
		{"guarded", "Relu(f32[B])", []string{"only under a guard", "Relu("}},
		{"inattentive", "Elu(f32[B], alpha=1)", []string{"applied"}},
		{"reciprocal", "Div(x: f32[B,2], f32[2]=[2,4])", []string{"18:\n  output: f32[B,2] = Mul(x, f32[2]=[0.5,0.25])"}},
		{"reciprocal", "Div(x: f32[B,64], f32[64,1,64]=...)", []string{"18:\n  output: f32[64,B,64] = Mul(x, f32[64,1,64]#"}},
		{"reciprocal", "Div(x: f32[B,2], f32[2]=[2,0])", []string{"do not meet what it requires", "Div("}},
		{"unfoldable", "Relu(f32[B])", []string{"cannot compute one of its constants"}},
		{"first_branch", "Abs(If(bool[], then_branch=Exp(Neg(x: f32[B])), else_branch=Sin(x)))", []string{"%0: f32[B] = Neg(x)\n  %1: f32[B] = Exp(%0)\n  output: f32[B] = Abs(%1)"}},
		{"first_branch", "If(c: bool[], then_branch=If(c, then_branch=Exp(x: f32[B]), else_branch=Cos(x)), else_branch=Sin(x))", []string{"applied 2 times", "18:\n  output: f32[B] = Exp(x)"}},
		// A rule that fuses sees the simplified graph.
		{"gate", "Mul(x: f32[B], Sigmoid(Identity(x)))", []string{"identity of plugin opset9 applied", "output: f32[B] = com.acme::Gate(x)"}},
	})
}

func TestAFaultyRuleIsBlamed(t *testing.T) {
	const relu = "Relu(f32[2,3])"
	try(t, registrytest.Setup{}, true, []row{
		{"other_type", relu, []string{"rule other_type of plugin sample is at fault", "f64[2,3] in place of f32[2,3]"}},
		{"other_dims", relu, []string{"f32[3,2] in place of f32[2,3]"}},
		{"other_dims", "Relu(f32[B,S])", []string{"f32[S,B] in place of f32[B,S]"}},
		{"no_value", relu, []string{"no value for one that the model reads"}},
		{"circular", relu, []string{"is being replaced"}},
		{"misspelt", relu, []string{"Softmax has no attribute dim"}},
		{"inattentive", "Elu(f32[B], alpha=2)", []string{"neither reads nor ignores the attribute alpha"}},
		{"panicking", relu, []string{"told to panic", "samples.go"}},
		{"doubling", relu, []string{"rewriting does not end", "doubling of plugin sample"}},
		{"crashing", relu, []string{"rule crashing of plugin sample is at fault"}},
	})
}

func TestAForbiddenOperatorIsNotIntroduced(t *testing.T) {
	try(t, registrytest.Setup{Forbidden: []string{"Softsign", "Abs", "Div"}}, false, []row{
		{"relu_as_softsign", "Relu(f32[B])", []string{"it needs Softsign", "= Relu("}},
		// Its Abs and Div are folded.
		{"reciprocal", "Div(x: f32[B], f32[]=4)", []string{"Mul(x, f32[]=[0.25])"}},
	})
}

// simplified runs all the rules as convert does, which is not strict.
func simplified(t *testing.T, s *registry.Session, text string) (*graph.Model, simplify.Changes, error) {
	t.Helper()
	calls, err := calltext.Parse(text)
	plugintest.Check(t, err)
	m, err := trial.Model(t.Context(), s, calls, 18)
	plugintest.Check(t, err)
	changes, err := simplify.Run(t.Context(), s, m, simplify.Options{FromFile: true})
	return m, changes, err
}

func TestACycleNamesItsRules(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{Samples: []string{"relu_as_softsign", "softsign_as_relu"}})
	_, _, err := simplified(t, s, "Relu(f32[B])")
	if want := "relu_as_softsign of plugin sample, softsign_as_relu of plugin sample"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestADoubtfulAnswerLeavesTheModelAsItIs(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{Samples: []string{"other_dims", "inattentive", "gate"}, Forbidden: []string{"com.acme::Gate"}})
	m, changes, err := simplified(t, s, "Elu(Relu(x: f32[B,S]), alpha=2); Mul(x, Sigmoid(x))")
	if err != nil || len(changes) > 0 || len(m.Graph.Nodes) != 4 || len(m.Opsets) != 1 {
		t.Errorf("got %v, the changes %v, %d nodes and the opsets %v", err, changes, len(m.Graph.Nodes), m.Opsets)
	}
}

func TestNewValuesAreNamedAfterOldOnes(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{Samples: []string{"reciprocal"}})
	m, changes, err := simplified(t, s, "Div(x: f32[B,2], scale: f32[2]=[2,4])")
	plugintest.Check(t, err)
	if n := m.Graph.Nodes[0]; changes["reciprocal"] != 1 || n.Inputs[1].Name != "scale.inverse" || n.Outputs[0].Name != "output" {
		t.Errorf("got %v, and %s of %s", changes, n.Outputs[0].Name, n.Inputs[1].Name)
	}
}

func TestOnlyPureNodesAreMerged(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{Samples: []string{"com.acme::Gate", "com.acme::Noise"}})
	for op, want := range map[string]int{"com.acme::Gate": 2, "com.acme::Noise": 3} {
		m, _, err := simplified(t, s, "Add("+op+"(x: f32[B]), "+op+"(x))")
		if err != nil || len(m.Graph.Nodes) != want {
			t.Errorf("%s: got %v and %d nodes, want %d", op, err, len(m.Graph.Nodes), want)
		}
	}
}
