package lowering

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/sym"
)

// bodyOutputs hides the dims of a loop body's outputs that hold a symbol made inside it. Such a dim may change in
// each iteration, but the loop's shape rule would take the symbol for one from outside.
func (a *assembly) bodyOutputs(opened openGraph, outputs []*graph.Value) []*graph.Value {
	if len(opened.inputs) == 0 || !slices.ContainsFunc(outputs, func(v *graph.Value) bool { return v.Fact.Any(sym.Expr.HasFresh) }) {
		return outputs
	}
	outer := map[string]bool{}
	for _, v := range a.values[:opened.first] {
		for _, s := range factOf(v).Symbols() {
			outer[s.Name] = true
		}
	}
	varies := func(e sym.Expr) bool {
		return slices.ContainsFunc(e.Symbols(), func(s sym.Symbol) bool { return s.Fresh() && !outer[s.Name] })
	}
	for i, v := range outputs {
		if !slices.ContainsFunc(v.Fact.Dims, varies) {
			continue
		}
		outputs[i] = &graph.Value{Fact: v.Fact.Map(func(e sym.Expr) sym.Expr {
			if varies(e) {
				return sym.Unknown()
			}
			return e
		})}
		a.nodes = append(a.nodes, &graph.Node{Op: "Identity", Inputs: []*graph.Value{v}, Outputs: []*graph.Value{outputs[i]}})
	}
	return outputs
}
