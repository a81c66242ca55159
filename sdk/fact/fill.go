package fact

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

// Fill returns the inferred fact f, completed from a declared one wherever inference found nothing:
// the kind, the type, the rank, a dim that holds a symbol for which isNew is true, the elements.
// A declared fact of another kind or rank adds nothing. Declared dims may be sym.Unknown, and isNew may be nil.
func (f *Fact) Fill(declared *Fact, isNew func(sym.Symbol) bool) *Fact {
	switch {
	case declared == nil || declared.Kind == KindUnknown:
		return f
	case f.Kind == KindUnknown:
		return declared
	case f.Kind != declared.Kind:
		return f
	}
	g := *f
	if g.Type == dtype.Unknown {
		g.Type = declared.Type
	}
	switch {
	case f.Elem == nil:
		g.Elem = declared.Elem
	case f.Kind == KindSequence && f.Elem.Kind == KindTensor && declared.Elem != nil:
		// An open rank or dim may mean that the items differ, which no declaration can mend.
		g.Elem = f.Elem.Fill(Unranked(declared.Elem.Type), isNew)
	default:
		g.Elem = f.Elem.Fill(declared.Elem, isNew)
	}
	if !f.Ranked {
		g.Ranked, g.Dims = declared.Ranked, declared.Dims
	} else if declared.Ranked && len(declared.Dims) == len(f.Dims) {
		g.Dims = slices.Clone(f.Dims)
		for i, d := range f.Dims {
			open := d.IsUnknown() || isNew != nil && d.HasFresh() && slices.ContainsFunc(d.Symbols(), isNew)
			if open && !declared.Dims[i].IsUnknown() {
				g.Dims[i] = declared.Dims[i]
			}
		}
	}
	if count, ok := g.Count(); ok && len(g.Ints) == 0 && g.Type == declared.Type && count == int64(len(declared.Ints)) {
		g.Ints = declared.Ints
	}
	return &g
}
