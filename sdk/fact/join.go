package fact

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

// Join returns what holds for a value that is either a or b. The function either tells what each pair of dims,
// elements or lengths becomes.
func Join(a, b *Fact, either func(x, y sym.Expr) sym.Expr) *Fact {
	if a.Kind == KindOptional && (b.Kind == KindTensor || b.Kind == KindSequence) {
		b = &Fact{Kind: KindOptional, Elem: b, Length: sym.Int(1)} // a loop may fill an optional that it carries
	}
	if a.Kind != b.Kind || a.Kind == KindUnknown {
		return &Fact{}
	}
	f := &Fact{Kind: a.Kind, Type: a.Type}
	if a.Type == dtype.Unknown {
		f.Type = b.Type // ONNX requires them to be equal
	}
	if a.Kind != KindTensor {
		f.Elem, f.Length = joinElems(a, b, either), either(a.Length, b.Length)
		if len(a.Items) == len(b.Items) {
			f.Items = pairwise(a.Items, b.Items, func(x, y *Fact) *Fact { return Join(x, y, either) })
		}
		return f
	}
	if f.Ranked = a.Ranked && b.Ranked && len(a.Dims) == len(b.Dims); f.Ranked {
		f.Dims = pairwise(a.Dims, b.Dims, either)
	}
	if f.Ranked && sym.EqualAll(a.Dims, b.Dims) && len(a.Ints) == len(b.Ints) {
		if ints := pairwise(a.Ints, b.Ints, either); !slices.ContainsFunc(ints, sym.Expr.IsUnknown) {
			f.Ints = ints
		}
	}
	return f
}

// joinElems lets an empty sequence or optional say nothing about the items.
func joinElems(a, b *Fact, either func(x, y sym.Expr) sym.Expr) *Fact {
	switch counted := a.Kind != KindMap; {
	case counted && a.Length.Is(0):
		return b.Elem
	case counted && b.Length.Is(0):
		return a.Elem
	}
	return Join(a.Elem, b.Elem, either)
}

func pairwise[T any](a, b []T, combine func(T, T) T) []T {
	var out []T
	for i := range a {
		out = append(out, combine(a[i], b[i]))
	}
	return out
}
