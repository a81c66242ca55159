package fact

import (
	"slices"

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

// Symbols lists the symbols in f. One may come more than once.
func (f *Fact) Symbols() (symbols []sym.Symbol) {
	f.Any(func(e sym.Expr) bool {
		symbols = append(symbols, e.Symbols()...)
		return false
	})
	return symbols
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
