package fact

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

// Any reports whether test holds for some symbolic integer in f.
func (f *Fact) Any(test func(sym.Expr) bool) bool {
	if f == nil {
		return false
	}
	return slices.ContainsFunc(f.Dims, test) || slices.ContainsFunc(f.Ints, test) ||
		slices.ContainsFunc(f.Reals, func(r Real) bool { return r.Den != 0 && test(r.Num) }) ||
		f.counted() && test(f.Length) || f.Elem.Any(test) ||
		slices.ContainsFunc(f.Items, func(item *Fact) bool { return item.Any(test) })
}

// Map returns a copy of f with change applied to each symbolic integer.
func (f *Fact) Map(change func(sym.Expr) sym.Expr) *Fact {
	if f == nil {
		return nil
	}
	g := *f
	g.Dims, g.Ints = mapped(f.Dims, change), mapped(f.Ints, change)
	g.Reals = mapped(f.Reals, func(r Real) Real {
		if r.Den != 0 {
			r.Num = change(r.Num)
		}
		return r
	})
	if f.counted() {
		g.Length = change(f.Length)
	}
	g.Elem = f.Elem.Map(change)
	g.Items = mapped(f.Items, func(item *Fact) *Fact { return item.Map(change) })
	return &g
}

func (f *Fact) counted() bool { return f.Kind == KindSequence || f.Kind == KindOptional }

func mapped[T any](in []T, change func(T) T) []T {
	out := slices.Clone(in)
	for i, v := range out {
		out[i] = change(v)
	}
	return out
}

// Fill returns the inferred fact f, completed from a declared one wherever inference found nothing:
// the kind, the type, the rank, a dim that holds a symbol for which isNew is true, the elements.
// A declared fact of another kind or rank adds nothing. Declared dims may be sym.Unknown.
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
			open := d.IsUnknown() || d.HasFresh() && slices.ContainsFunc(d.Symbols(), isNew)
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
