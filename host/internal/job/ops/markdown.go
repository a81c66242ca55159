package ops

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
)

// Markdown gives tables of the PyTorch operators that can be lowered, the ONNX operators that have a shape rule, the rewrite rules and the expansions.
func (r *Result) Markdown() string {
	var out strings.Builder
	out.WriteString("## PyTorch operators\n\nThe in-place and `out=` forms of these are left out; `opdock ops` lists them.\n\n")
	out.WriteString("| Operator | Lowest opset | Plugins | Takes complex tensors |\n|---|---|---|---|\n")
	functional := map[string]bool{}
	for _, rule := range r.Rules {
		if rule.Kind == "lower" && len(rule.Writes) == 0 {
			functional[registry.WithoutOverload(rule.Operator)] = true
		}
	}
	for _, rules := range r.byOperator("lower") {
		if len(rules[0].Writes) > 0 && functional[strings.TrimSuffix(registry.WithoutOverload(rules[0].Operator), "_")] {
			continue
		}
		takesComplex := ""
		if slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Complex != "" }) {
			takesComplex = "yes"
		}
		fmt.Fprintf(&out, "| `%s` | %s | %s | %s |\n", cell(rules[0].Operator), lowest(rules), plugins(rules), takesComplex)
	}
	out.WriteString("\n## ONNX operators\n\n")
	out.WriteString("A rule of the contrib plugin is tested against runs in ONNX Runtime where that has a CPU kernel.\n\n")
	out.WriteString("| Operator | Plugins | Contrib rule tested against |\n|---|---|---|\n")
	for _, rules := range r.byOperator("shape") {
		fmt.Fprintf(&out, "| `%s` | %s | %s |\n", cell(rules[0].Operator), plugins(rules), proof(rules))
	}
	out.WriteString("\n## Rewrite rules\n\n| Rule | Kind | Pattern | Lowest opset | Plugin |\n|---|---|---|---|---|\n")
	for _, rule := range r.Rules {
		if rule.Pattern != "" && rule.Kind != "expand" {
			fmt.Fprintf(&out, "| `%s` | %s | `%s` | %d | %s |\n", cell(rule.Operator), rule.Kind, cell(rule.Pattern), rule.Since, plugins([]Rule{rule}))
		}
	}
	out.WriteString("\n## Expansions\n\nThese replace a node that the target cannot run. `respell` keeps the operator, and changes its opset.\n\n")
	out.WriteString("| Operator | Rules | Plugins |\n|---|---|---|\n")
	for _, rules := range r.byOperator("expand") {
		fmt.Fprintf(&out, "| `%s` | %d | %s |\n", cell(rules[0].Operator), len(rules), plugins(rules))
	}
	return out.String()
}

func (r *Result) byOperator(kind string) (groups [][]Rule) {
	for _, rule := range r.Rules {
		switch last := len(groups) - 1; {
		case rule.Kind != kind:
		case last >= 0 && groups[last][0].Operator == rule.Operator:
			groups[last] = append(groups[last], rule)
		default:
			groups = append(groups, []Rule{rule})
		}
	}
	return groups
}

// proof tells what the contrib plugin's rule is tested against. Its tests fail if this is untrue of any.
func proof(rules []Rule) string {
	if !slices.ContainsFunc(rules, func(r Rule) bool { return r.Plugin == "contrib" }) {
		return ""
	}
	domain, op := graph.SplitOp(rules[0].Operator)
	// Some have been deprecated since the first opset, and some came later.
	if schema.HasKernel(domain, op, 1) || schema.HasKernel(domain, op, onnx.LatestOpset) {
		return "real runs"
	}
	return "its specification"
}

// lowest counts a rule that needs a setting only if there is no other.
func lowest(rules []Rule) string {
	if plain := slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return r.Setting != "" }); len(plain) > 0 {
		rules = plain
	}
	return strconv.Itoa(slices.MinFunc(rules, func(a, b Rule) int { return a.Since - b.Since }).Since)
}

func plugins(rules []Rule) string {
	var names []string
	for _, rule := range slices.Backward(rules) {
		name := cell(rule.Plugin)
		if rule.Setting != "" {
			name += " (with `" + cell(rule.Setting) + "`)"
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

func cell(text string) string {
	return strings.NewReplacer("|", `\|`, "`", "'", "<", "&lt;").Replace(diag.Printable(text))
}
