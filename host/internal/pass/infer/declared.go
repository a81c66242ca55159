package infer

import (
	"slices"
	"strings"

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

// sizingInputs lists the inputs whose elements set the dims of a standard operator's results. Where another input has
// no rank, a rule's answer has no dims that could show this.
var sizingInputs = map[string][]int{
	"AffineGrid": {1}, "CenterCropPad": {1}, "Col2Im": {1, 2}, "Compress": {1}, "ConstantOfShape": {0}, "DFT": {1, 2},
	"Expand": {1}, "If": {0}, "Loop": {0, 1}, "MaxUnpool": {2}, "OneHot": {1}, "Pad": {1, 3}, "Reshape": {1},
	"Resize": {1, 2, 3}, "STFT": {1, 3}, "SequenceAt": {1}, "Slice": {1, 2, 3, 4}, "Split": {1}, "SplitToSequence": {1},
	"Squeeze": {1}, "StringNormalizer": {0}, "StringSplit": {0}, "Tile": {1}, "TopK": {1}, "Unique": {0},
	"Unsqueeze": {1}, "Upsample": {1},
}

// sizedByData reports whether the dims of a node's results depend on elements that are not known.
func sizedByData(n *graph.Node) bool {
	positions := sizingInputs[n.QualifiedOp()]
	if strings.HasPrefix(n.QualifiedOp(), "Reduce") {
		positions = []int{1}
	}
	return slices.ContainsFunc(positions, func(k int) bool {
		if k >= len(n.Inputs) || n.Inputs[k] == nil || n.Inputs[k].Data != nil {
			return false
		}
		f := factOf(n.Inputs[k])
		if slices.ContainsFunc(f.Dims, func(d sym.Expr) bool { return d.Is(0) }) {
			return false
		}
		return !f.HasElements() || slices.ContainsFunc(f.Ints, sym.Expr.HasFresh) ||
			slices.ContainsFunc(f.Reals, func(r fact.Real) bool { return r.Den > 0 && (r.Num.IsUnknown() || r.Num.HasFresh()) })
	})
}

// complete adds to f what can be used of the declaration of v. Inherited is the doubt about what v is computed from.
func (p *pass) complete(v *graph.Value, f *fact.Fact, inherited doubt) *fact.Fact {
	if inherited == rankMissing && !hasRank(f) && p.job.useDeclared && hasRank(v.Declared) {
		p.job.usedDeclared = true
		return f.Fill(p.declared(v.Declared), nil)
	}
	return f.Fill(typeOf(v.Declared), nil)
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
	for _, s := range f.Symbols() {
		if strings.HasPrefix(s.Name, prefix) {
			r.Undetermined[s] = true
		}
	}
}
