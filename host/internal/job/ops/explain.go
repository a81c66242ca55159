package ops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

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

func isOnlyComplex(rule *registry.Rule) bool {
	return rule.GetNumbers() == wire.Numbers_NUMBERS_COMPLEX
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
