package annotate

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/fact"
)

// blame follows what each operator without a rule leaves unknown through the graph.
func blame(g *graph.Graph, report *infer.Report) []MissingRule {
	b := blamer{report: report, rules: []MissingRule{}, index: map[string]int{}, cause: map[*graph.Value]string{}}
	if len(report.Unruled) > 0 {
		b.graph(g, "")
	}
	return b.rules
}

type blamer struct {
	report *infer.Report
	rules  []MissingRule
	index  map[string]int
	cause  map[*graph.Value]string
}

// graph returns the cause for the outputs of g, given that for its inputs. It is empty if there is none.
func (b *blamer) graph(g *graph.Graph, cause string) string {
	for _, in := range g.Inputs {
		if !isExact(in.Fact) {
			b.cause[in] = cause
		}
	}
	for _, n := range g.Nodes {
		b.node(n)
	}
	return b.first(g.Outputs)
}

func (b *blamer) node(n *graph.Node) {
	cause := b.first(n.Inputs)
	for _, op := range slices.Backward(b.report.Unruled[n]) {
		if _, ok := b.index[op]; !ok {
			b.index[op], b.rules = len(b.rules), append(b.rules, MissingRule{Op: op})
		}
		b.rules[b.index[op]].Nodes++
		cause = op
	}
	for _, sub := range n.Subgraphs {
		if inner := b.graph(sub.Graph, cause); cause == "" {
			cause = inner
		}
	}
	for _, v := range n.Outputs {
		switch {
		case v == nil || cause == "":
		case !isExact(v.Fact):
			b.cause[v] = cause
			b.rules[b.index[cause]].Values++
		case v.Fact.Type.IsInt() && (len(v.Fact.Ints) == 0 || v.Fact.Any(isOpen)):
			b.cause[v] = cause // its elements may be the dims of a later value
		}
	}
}

func (b *blamer) first(values []*graph.Value) string {
	for _, v := range values {
		if cause := b.cause[v]; cause != "" {
			return cause
		}
	}
	return ""
}

func missingRules(rules []MissingRule, start func(string, ...any) *diag.Diagnostic) diag.List {
	var list diag.List
	for _, rule := range rules {
		d := start("no shape rule for %s (%s), which left %s unknown", rule.Op, diag.Counted(rule.Nodes, "node"), diag.Counted(rule.Values, "value"))
		d.Operator, d.Count = rule.Op, rule.Nodes
		list = append(list, d)
	}
	if len(list) > 0 {
		list[len(list)-1].Tryf("add a rule of your own (opdock plugin new), or declare the node's outputs in the model's value_info")
	}
	return list
}

// overridableSizes names the inputs with a default whose elements, were they constant, might have given some dim.
func overridableSizes(g *graph.Graph) []string {
	isSmall := func(v *graph.Value) bool {
		if !isExact(v.Fact) {
			return false
		}
		count, ok := v.Fact.Count()
		return ok && fact.Holds(v.Fact.Type, count)
	}
	// origin gives the input that a small tensor is computed from.
	origin := map[*graph.Value]*graph.Value{}
	for _, in := range g.Inputs {
		if in.Source != nil && in.Source.Tensor != nil && isSmall(in) {
			origin[in] = in
		}
	}
	if len(origin) == 0 {
		return nil
	}
	var names []string
	for n := range g.All() {
		first := slices.IndexFunc(n.Inputs, func(in *graph.Value) bool { return origin[in] != nil })
		if first < 0 || slices.ContainsFunc(n.Inputs, func(in *graph.Value) bool { return in != nil && !isExact(in.Fact) }) {
			continue
		}
		for _, out := range n.Outputs {
			switch from := origin[n.Inputs[first]]; {
			case out == nil:
			case isSmall(out):
				origin[out] = from
			case !isExact(out.Fact):
				names = append(names, from.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
