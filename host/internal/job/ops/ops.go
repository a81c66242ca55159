// Package ops owns the job that lists who serves which operator, and explains which rule wins.
package ops

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/wire"
)

// Options is the query of GET /v1/ops.
type Options struct {
	// Name is one operator to explain. Empty lists them all.
	Name string `json:"name,omitempty"`
	// Opset is the target. With 0 a list holds the rules of every opset, and an explanation is for the default one.
	Opset int `json:"opset,omitempty"`
	// Contrib ranks the rules as an export with that option would.
	Contrib bool `json:"contrib,omitempty"`
}

// Result is the rules by operator and kind, each operator's best first.
type Result struct {
	Opset       int       `json:"opset,omitempty"`
	Rules       []Rule    `json:"rules"`
	Diagnostics diag.List `json:"diagnostics,omitempty"`
}

// Rule is one rule in its place in line.
type Rule struct {
	// Operator is what the rule is for or, for a rewrite rule, its name.
	Operator string `json:"operator"`
	// Kind is "lower", "shape", "view", or for a rewrite rule "simplify", "fuse", "store" or "expand".
	Kind   string `json:"kind"`
	Plugin string `json:"plugin"`
	// Pattern is what a rewrite rule matches, as text.
	Pattern string `json:"pattern,omitempty"`
	// Since is the lowest opset at which a lowering rule or a rewrite rule is asked.
	Since    int    `json:"since,omitempty"`
	Priority int    `json:"priority"`
	Setting  string `json:"setting,omitempty"`
	// Writes names the arguments that the operator writes to.
	Writes []string `json:"writes,omitempty"`
	// Complex is "also" for a rule that takes complex numbers too, and "only" for one that takes no real call.
	Complex string `json:"complex,omitempty"`
	// Wins and Why are set when one operator is explained.
	Wins bool   `json:"wins,omitempty"`
	Why  string `json:"why,omitempty"`
}

type subject struct {
	op   string
	kind wire.RuleKind
}

// Run lists or explains.
func Run(_ context.Context, session *registry.Session, options Options) (*Result, error) {
	if options.Opset != 0 {
		if problem := target.CheckOpset(options.Opset); problem != "" {
			return nil, diag.Errorf("the opset %s", problem)
		}
	}
	all, err := session.Rules()
	if err != nil {
		return nil, err
	}
	if options.Name != "" {
		return explain(session, all, options.Name, cmp.Or(options.Opset, session.DefaultOpset()))
	}
	opset := cmp.Or(options.Opset, onnx.LatestOpset)
	result := &Result{Opset: options.Opset, Rules: []Rule{}, Diagnostics: asWarnings(session.Ties(opset))}
	for _, s := range subjects(all, func(*registry.Rule) bool { return true }) {
		rules, _ := session.Candidates(s.kind, s.op) // the plugins have loaded
		for _, rule := range rules {
			if rule.GetOp() == s.op && !tooNew(rule, opset) {
				result.Rules = append(result.Rules, describe(s.op, rule))
			}
		}
	}
	return result, nil
}

func asWarnings(list diag.List) diag.List {
	for _, d := range list {
		d.Severity = diag.SeverityWarning
	}
	return list
}

// subjects returns the distinct operators and kinds of the rules that match, PyTorch's, then ONNX's,
// then the rewrite rules.
func subjects(rules []*registry.Rule, match func(*registry.Rule) bool) []subject {
	var found []subject
	for _, rule := range rules {
		if match(rule) {
			found = append(found, subject{rule.GetOp(), rule.GetKind()})
		}
	}
	return sorted(found)
}

func sorted(list []subject) []subject {
	side := func(s subject) int {
		return map[wire.RuleKind]int{wire.RuleKind_RULE_KIND_SHAPE: 1, rewrite.Simplify: 2, rewrite.Fuse: 3, rewrite.Store: 4, rewrite.Expand: 5}[s.kind]
	}
	slices.SortFunc(list, func(a, b subject) int {
		return cmp.Or(cmp.Compare(side(a), side(b)), cmp.Compare(a.op, b.op), cmp.Compare(a.kind, b.kind))
	})
	return slices.Compact(list)
}

func describe(op string, rule *registry.Rule) Rule {
	described := Rule{
		Operator: op, Kind: strings.ToLower(strings.TrimPrefix(rule.GetKind().String(), "RULE_KIND_")),
		Plugin: rule.Plugin, Priority: rule.Priority, Setting: rule.GetSetting(), Writes: rule.GetWrites(),
		Complex: map[wire.Numbers]string{wire.Numbers_NUMBERS_BOTH: "also", wire.Numbers_NUMBERS_COMPLEX: "only"}[rule.GetNumbers()],
	}
	if rule.GetKind() == wire.RuleKind_RULE_KIND_LOWER {
		described.Since = max(lower.FirstOpset, int(rule.GetSince()))
	} else if rule.IsRewrite() {
		described.Since, described.Pattern = max(1, int(rule.GetSince())), pattern.Format(rule.GetPattern())
	}
	return described
}

func tooNew(rule *registry.Rule, opset int) bool {
	return (rule.GetKind() == wire.RuleKind_RULE_KIND_LOWER || rule.IsRewrite()) && int(rule.GetSince()) > opset
}
