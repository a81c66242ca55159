package convert

import (
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// declare turns the facts of g's values into what the file is to say of them. A dim that does not follow from the
// inputs' declared names is left open. Where inference stopped at an operator without a rule, the file's own
// declaration stays.
func declare(g *graph.Graph, report *infer.Report) {
	declared := map[string]bool{}
	for _, in := range g.Inputs {
		in.Declared.Any(func(d sym.Expr) bool {
			declared[d.String()] = true
			for _, s := range report.Inputs.Parse(d.String()).Symbols() {
				declared[s.Name] = true
			}
			return false
		})
	}
	written := map[*fact.Fact]*fact.Fact{}
	rewrite := func(values []*graph.Value) {
		for _, v := range values {
			switch {
			case v == nil || v.Fact == nil:
			case !v.Fact.Ranked && v.Fact.Elem == nil && v.Declared != nil && report.Refuted == nil:
				v.Fact = nil
			default:
				if written[v.Fact] == nil {
					written[v.Fact] = v.Fact.WithoutElements().Map(func(d sym.Expr) sym.Expr {
						for _, s := range d.Symbols() {
							if !declared[s.Name] {
								return sym.Unknown()
							}
						}
						return d
					})
				}
				v.Fact = written[v.Fact]
			}
		}
	}
	for n := range g.All() {
		rewrite(n.Outputs)
		for _, sub := range n.Subgraphs {
			rewrite(sub.Graph.Inputs)
		}
	}
}
