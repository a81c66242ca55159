// Package ruletest tests a plugin's rules with a table, beside them in the plugin's main package:
//
//	func TestRules(t *testing.T) {
//		ruletest.Run(t, []ruletest.Case{
//			{Call: "aten::flip(x: f32[B,3], dims=[1])", Opset: 10, Want: "f32[B,3]", Ops: "Slice"},
//			{Call: "aten::flip(x: f32[B,3], dims=[2])", Opset: 10, Err: "axis 2 is out of range for rank 2"},
//			{Call: "Concat(a: f32[B,3], b: f32[B,4], axis=1)", Want: "f32[B,7]"},
//			{Rule: "double_negation", Call: "Not(Not(Not(x: bool[B])))", Ops: "Not"},
//		})
//	}
//
// It builds the plugin and has the real host put each row to it, beside the built-in plugins, as
// "opdock plugin try" does. So every node is checked against its ONNX schema, and a rule fails
// if it neither reads nor ignores an argument, even one left to its default.
//
// The host is $OPDOCK_BIN, or else the opdock that this SDK came with, or else the one on the PATH.
//
// A row proves spelling only. To prove numbers, run an exported model against PyTorch.
package ruletest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// Case is one row. It must expect something: an error, or any of Want, Ops, Plugin and Rule.
type Case struct {
	// Call is a PyTorch call, an ONNX node or a small ONNX graph, as "opdock plugin try" reads it.
	Call string
	// Opset is the target. 0 stands for 18.
	Opset int
	// Settings are those of the plugin under test.
	Settings map[string]any

	// Want lists the facts of the results, separated by spaces: "f32[B,2] i64[B,2]". A dim that depends
	// on data is ? for an ONNX node, and unk0, unk1 and so on for a PyTorch call, as in an exported file.
	// Elements are compared only where they are written: "i64[2]=[B,3]".
	Want string
	// Ops lists the operators of the nodes as they would be written, in order and separated by spaces.
	// The nodes of a subgraph follow the one that holds it.
	Ops string
	// Plugin names the plugin whose rule must answer. It tells an override from the rule that it overrides.
	Plugin string
	// Rule names the rewrite rule that is on trial. No other of its kind is asked, and it must apply to the graph.
	Rule string
	// Declined is a part of the reason for which Rule must instead leave the graph as it is.
	// If its pattern fits nowhere, that is "its pattern does not match".
	Declined string
	// Err is a part of the error that the call must give.
	Err string
}

// Run tests the plugin in the working folder, with a subtest for each row.
func Run(t *testing.T, cases []Case) {
	t.Helper()
	failures, err := Check(".", cases)
	if err != nil {
		t.Fatal(err)
	}
	for i, c := range cases {
		op, _, _ := strings.Cut(c.Call, "(")
		t.Run(cmp.Or(c.Rule, op), func(t *testing.T) {
			t.Helper()
			if failures[i] != nil {
				t.Error(failures[i])
			}
		})
	}
}

// Check is Run for the plugin whose main package is in dir. It returns how each row failed, with nil for one
// that passed. err is set if the plugin cannot be built or started.
func Check(dir string, cases []Case) (failures []error, err error) {
	replies, err := ask(dir, cases)
	if err != nil {
		return nil, err
	}
	failures = make([]error, len(cases))
	for i, c := range cases {
		if err := c.judge(replies[i]); err != nil {
			failures[i] = fmt.Errorf("%s\n%w", c.Call, err)
		}
	}
	return failures, nil
}

func (c Case) judge(r reply) error {
	switch succeeds := c.Want != "" || c.Ops != "" || c.Plugin != "" || c.Rule != "" && c.Err == ""; {
	case c.Declined != "" && c.Rule == "":
		return errors.New("a row with Declined must name its Rule")
	case succeeds == (c.Err != ""):
		return errors.New("the row must have either Err, or any of Want, Ops, Plugin and Rule")
	case succeeds && r.Error != "":
		return errors.New(r.Error)
	case !succeeds && r.Error == "":
		return fmt.Errorf("it gives %s, want the error %q", strings.Join(r.facts(nil), " "), c.Err)
	case !strings.Contains(r.Error, c.Err):
		return fmt.Errorf("%s\nwant the error %q", r.Error, c.Err)
	}
	want := splitFacts(c.Want)
	return errors.Join(
		c.judgeRule(r),
		compare("results", r.facts(want), want),
		compare("operators", operators(r.Nodes), strings.Fields(c.Ops)),
		compare("plugin", []string{r.Plugin}, strings.Fields(c.Plugin)),
	)
}

func (c Case) judgeRule(r reply) error {
	if c.Rule == "" || c.Err != "" {
		return nil
	}
	var reasons []string
	for _, w := range r.Rewrites {
		switch {
		case w.Rule != c.Rule:
		case w.Declined != "":
			reasons = append(reasons, w.Declined)
		case c.Declined != "":
			return fmt.Errorf("the rule applies, want it to decline with %q", c.Declined)
		default:
			return nil
		}
	}
	if all := strings.Join(reasons, "; "); c.Declined == "" {
		return fmt.Errorf("the rule declines: %s", all)
	} else if !strings.Contains(all, c.Declined) {
		return fmt.Errorf("the rule declines: %s\nwant the reason %q", all, c.Declined)
	}
	return nil
}

func compare(what string, got, want []string) error {
	if len(want) == 0 || slices.Equal(got, want) {
		return nil
	}
	return fmt.Errorf("%s: got %q, want %q", what, strings.Join(got, " "), strings.Join(want, " "))
}

// splitFacts splits at spaces and commas outside brackets, and drops the spaces inside.
func splitFacts(text string) []string {
	open := 0
	return strings.Fields(strings.Map(func(r rune) rune {
		switch {
		case r == '[' || r == '(':
			open++
		case r == ']' || r == ')':
			open--
		case r == ' ' && open > 0:
			return -1
		case r == ',' && open == 0:
			return ' '
		}
		return r
	}, text))
}

// facts lists the results, with their elements only where want has them.
func (r reply) facts(want []string) []string {
	facts := make([]string, len(r.Results))
	for i, result := range r.Results {
		if facts[i] = strings.ReplaceAll(result.Type, " ", ""); i >= len(want) || !strings.Contains(want[i], "=") {
			facts[i], _, _ = strings.Cut(facts[i], "=")
		}
	}
	return facts
}

func operators(nodes []node) (ops []string) {
	for _, n := range nodes {
		ops = append(ops, n.Op)
		for _, sub := range n.Subgraphs {
			ops = append(ops, operators(sub.Nodes)...)
		}
	}
	return ops
}
