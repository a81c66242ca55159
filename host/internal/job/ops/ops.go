// Package ops owns the job that lists who serves which operator, and explains which rule wins.
package ops

import (
	"cmp"
	"context"
	"fmt"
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
	// Operator is the name of a rewrite rule.
	Operator string `json:"operator"`
	// Kind is "lower", "shape", "view", or for a rewrite rule "simplify" or "fuse".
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

func isOnlyComplex(rule *registry.Rule) bool {
	return rule.GetNumbers() == wire.Numbers_NUMBERS_COMPLEX
}

func tooNew(rule *registry.Rule, opset int) bool {
	return (rule.GetKind() == wire.RuleKind_RULE_KIND_LOWER || rule.IsRewrite()) && int(rule.GetSince()) > opset
}

// resolve finds what a name stands for: "aten::max.dim", "aten.max.dim", "torch.ops.aten.max", "max" or "Concat".
// It leaves the rewrite rules to rewritesFor.
func resolve(all []*registry.Rule, name string) []subject {
	all = slices.DeleteFunc(slices.Clone(all), (*registry.Rule).IsRewrite)
	name = strings.TrimPrefix(strings.TrimPrefix(name, "torch.ops."), "ai.onnx::")
	spellings := []string{name}
	if !strings.Contains(name, "::") {
		spellings = append(spellings, strings.Replace(name, ".", "::", 1), "aten::"+name)
	}
	for _, op := range spellings {
		base := registry.WithoutOverload(op)
		found := subjects(all, func(r *registry.Rule) bool {
			return r.GetOp() == op || r.GetKind() != wire.RuleKind_RULE_KIND_SHAPE && (r.GetOp() == base || registry.WithoutOverload(r.GetOp()) == op)
		})
		if base != op {
			for i := range found {
				found[i].op = op
			}
		}
		if len(found) > 0 {
			return sorted(found)
		}
	}
	return subjects(all, func(r *registry.Rule) bool { return strings.HasSuffix(registry.WithoutOverload(r.GetOp()), "::"+name) })
}

func explain(session *registry.Session, all []*registry.Rule, name string, opset int) (*Result, error) {
	found := resolve(all, name)
	rewrites, err := rewritesFor(session, all, name, found, opset)
	if err != nil {
		return nil, err
	} else if len(found)+len(rewrites) == 0 {
		return nil, diag.Errorf("no plugin has a rule for %s", name).Tryf("opdock ops for the list, or add a rule of your own (opdock plugin new)")
	}
	result := &Result{Opset: opset}
	for _, s := range found {
		line, err := session.Ranked(s.kind, s.op, opset)
		if err != nil {
			return nil, err
		}
		line = slices.DeleteFunc(slices.Clone(line), isOnlyComplex)
		candidates, _ := session.Candidates(s.kind, s.op)
		var passedOver []Rule
		for _, rule := range candidates {
			described := describe(s.op, rule)
			if place := slices.Index(line, rule); place >= 0 {
				described.Wins, described.Why = place == 0, whyPlaced(line, place)
				result.Rules = append(result.Rules, described)
				continue
			}
			if described.Why = "not asked: " + whyPassedOver(session, rule, opset); isOnlyComplex(rule) && session.Enabled(rule) && !tooNew(rule, opset) {
				described.Why = "asked only about complex numbers"
			}
			passedOver = append(passedOver, described)
		}
		result.Rules = append(result.Rules, passedOver...)
	}
	result.Rules = append(result.Rules, rewrites...)
	return result, nil
}

// rewritesFor lists the rewrite rules that have a name, or whose root is the operator that it stands for.
// Those that are asked come first, in their order.
func rewritesFor(session *registry.Session, all []*registry.Rule, name string, operators []subject, opset int) ([]Rule, error) {
	isNamed := func(op string) bool {
		return op == name || slices.Contains(operators, subject{op, wire.RuleKind_RULE_KIND_SHAPE})
	}
	all = slices.DeleteFunc(slices.Clone(all), func(r *registry.Rule) bool {
		return !r.IsRewrite() || r.GetOp() != name && !slices.ContainsFunc(r.Roots(), isNamed)
	})
	if len(all) == 0 {
		return nil, nil
	}
	var rules []Rule
	for _, kind := range rewrite.Kinds() {
		line, err := session.Rewrites(kind, opset)
		if err != nil {
			return nil, err
		}
		why := "asked first where it matches"
		for _, rule := range line {
			if at := slices.Index(all, rule); at >= 0 {
				described := describe(rule.GetOp(), rule)
				described.Why, why = why, "asked if those above do not apply"
				rules, all = append(rules, described), slices.Delete(all, at, at+1)
			}
		}
	}
	for _, rule := range all {
		described := describe(rule.GetOp(), rule)
		described.Why = "not asked: " + whyPassedOver(session, rule, opset)
		rules = append(rules, described)
	}
	return rules, nil
}

func whyPassedOver(session *registry.Session, rule *registry.Rule, opset int) string {
	switch {
	case !session.Enabled(rule):
		return fmt.Sprintf("the setting %s of %s is not true", rule.GetSetting(), rule.Plugin)
	case tooNew(rule, opset):
		return fmt.Sprintf("it needs opset %d", rule.GetSince())
	}
	return "it is for all overloads, and this one writes to an argument"
}

func whyPlaced(line []*registry.Rule, place int) string {
	switch {
	case len(line) == 1:
		return "wins: it is the only eligible rule"
	case place == 0:
		return "wins: " + advantage(line[0], line[1])
	case line[place].GetKind() == wire.RuleKind_RULE_KIND_LOWER:
		return "asked if those above decline"
	}
	return "overridden by " + line[0].Plugin
}

// advantage says why the registry put a before b.
func advantage(a, b *registry.Rule) string {
	switch {
	case a.Priority != b.Priority:
		return fmt.Sprintf("its priority %d is above the %d of %s", a.Priority, b.Priority, b.Plugin)
	case a.GetSetting() != "" && b.GetSetting() == "":
		return fmt.Sprintf("the setting %s asks for it", a.GetSetting())
	case a.GetSince() != b.GetSince():
		return "it is for the newest opset"
	case a.GetOp() != b.GetOp():
		return "it is for this overload alone"
	}
	return "its plugin declares it first"
}
