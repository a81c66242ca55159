package infer

import (
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// A shape that a file declares may be stale, or be that of one run. So it is used only where no rule could
// have done better: for a value whose rank is unknown because a rule is missing.

// doubt tells how a value's fact depends on what no rule or input has stated.
type doubt uint8

const (
	proven doubt = iota
	// mayBeDeclared is for a value downstream of a missing rule, whose fact may rest on a declared shape.
	mayBeDeclared
	// rankMissing is for one of those whose rank is unknown for that reason.
	rankMissing
)

// doubtOf returns the greatest doubt about some values.
func (p *pass) doubtOf(values []*graph.Value) doubt {
	most := proven
	if len(p.unproven) > 0 {
		for _, v := range values {
			most = max(most, p.unproven[v])
		}
	}
	return most
}

// complete adds to f what can be used of the declaration of v. Inherited is the doubt about what v is computed from.
func (p *pass) complete(v *graph.Value, f *fact.Fact, inherited doubt) *fact.Fact {
	if inherited == rankMissing && !hasRank(f) && p.job.useDeclared && hasRank(v.Declared) {
		p.job.usedDeclared = true
		return f.Fill(p.declared(v.Declared), never)
	}
	return f.Fill(typeOf(v.Declared), never)
}

// noteDoubt records the doubt about a value that has its final fact.
func (p *pass) noteDoubt(v *graph.Value, inherited doubt) {
	switch {
	case p.lowered:
	case inherited == proven:
		delete(p.unproven, v)
	case hasRank(v.Fact):
		p.unproven[v] = mayBeDeclared
	default:
		p.unproven[v] = inherited
	}
}

// declared turns the texts in a declared fact into expressions over the inputs' dims.
func (p *pass) declared(f *fact.Fact) *fact.Fact {
	return f.Map(func(d sym.Expr) sym.Expr {
		if d.IsUnknown() || !isSymbolic(d) {
			return d
		}
		if d = p.sizes.apply(p.job.inputs.Parse(d.String())); d.Less(sym.Int(0)) == sym.Yes {
			return sym.Unknown()
		}
		return d
	})
}

// noteUndetermined records the symbols of f that were made under prefix.
func (r *Report) noteUndetermined(f *fact.Fact, prefix string) {
	f.Any(func(e sym.Expr) bool {
		for _, s := range e.Symbols() {
			if startsWith(prefix)(s) {
				r.Undetermined[s] = true
			}
		}
		return false
	})
}
