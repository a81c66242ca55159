package convert

import (
	"slices"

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
			return false
		})
	}
	numbered := map[*graph.Value]*fact.Fact{}
	for _, out := range g.Outputs {
		if f := withFixedNames(out, report); f != nil {
			numbered[out] = f
		}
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
						// A runtime takes dims of one text to be equal, so n+1 must not pass for an input's "n+1".
						_, lone := d.Symbol()
						for _, s := range d.Symbols() {
							if !declared[s.Name] || !lone && (declared[d.String()] || infer.IsExpression(s.Name)) {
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
	for out, f := range numbered {
		out.Fact = f
	}
}

// withFixedNames returns the fact of an output, with a number for each dim that inference could not determine and
// that the file gives the name of a fixed dim. It is nil if there is no such dim.
func withFixedNames(out *graph.Value, report *infer.Report) (numbered *fact.Fact) {
	f := out.Fact
	if f == nil || out.Declared == nil || f.Ranked && len(f.Dims) != len(out.Declared.Dims) {
		return nil
	}
	dims := slices.Clone(f.Dims)
	if !f.Ranked {
		dims = slices.Repeat([]sym.Expr{sym.Unknown()}, len(out.Declared.Dims))
	}
	undetermined := func(s sym.Symbol) bool { return report.Undetermined[s] }
	for axis, d := range out.Declared.Dims {
		size := report.Inputs.Parse(d.String())
		_, fixed := size.Const()
		if fixed && report.Inputs.Has(d.String()) && (dims[axis].IsUnknown() || slices.ContainsFunc(dims[axis].Symbols(), undetermined)) {
			dims[axis] = size
			numbered = fact.Tensor(out.Declared.Type, dims...)
		}
	}
	return numbered
}
