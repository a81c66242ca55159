// Package fact describes what is known of a value before a model runs: its type, its dims as symbolic
// integers and, for a small tensor, its elements.
package fact

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	// MaxRank is the highest rank that opdock accepts.
	MaxRank = 64
	// MaxInts is the most elements that a fact holds for an integer or bool tensor.
	MaxInts = 128
	// MaxReals is the same for a floating-point tensor. It is low because layers that differ
	// only in their weights should have equal facts.
	MaxReals = 16
)

// Kind tells tensors from ONNX's containers.
type Kind uint8

// The kinds of value.
const (
	KindUnknown Kind = iota
	KindTensor
	KindSequence
	KindOptional
	KindMap
)

// Fact is what is known of one value. Facts are shared, so never change one. The zero Fact knows nothing.
type Fact struct {
	Kind Kind
	// Type is a tensor's element type or a map's key type.
	Type dtype.Type
	// Ranked reports that Dims is known. A dim of a tensor that nobody can tell is a fresh symbol.
	// Inside Elem, and in what a file declares, it is sym.Unknown instead, which equals nothing.
	Ranked bool
	Dims   []sym.Expr
	// Ints holds all the elements of a small integer or bool tensor in row-major order, or none.
	Ints []sym.Expr
	// Reals is the same for a floating-point tensor.
	Reals []Real
	// NoZeros reports that no element is 0, in a tensor of any size.
	NoZeros bool

	// Elem holds for each item of a sequence, the content of an optional, or each value of a map.
	Elem *Fact
	// Length is the number of items in a sequence, or in an optional (0 or 1). It may be sym.Unknown.
	Length sym.Expr
	// Items holds the facts of all the items of a sequence, or none.
	Items []*Fact
}

// Real is an element of a floating-point tensor: Value, or Num/Den if Den is positive.
// The second form follows a size through a cast to float. Its Num is sym.Unknown if nothing is known.
type Real struct {
	Value float64
	Num   sym.Expr
	Den   int64
}

// Tensor returns the fact of a tensor with these dims. None make a scalar.
func Tensor(t dtype.Type, dims ...sym.Expr) *Fact {
	return &Fact{Kind: KindTensor, Type: t, Ranked: true, Dims: dims}
}

// Unranked returns the fact of a tensor of which only the type is known.
func Unranked(t dtype.Type) *Fact {
	return &Fact{Kind: KindTensor, Type: t}
}

// Scalar returns the fact of an int64 scalar with this value.
func Scalar(value sym.Expr) *Fact {
	return &Fact{Kind: KindTensor, Type: dtype.Int64, Ranked: true, Ints: []sym.Expr{value}}
}

// Vector returns the fact of an int64 vector with these elements.
func Vector(values ...sym.Expr) *Fact {
	f := Tensor(dtype.Int64, sym.Int(int64(len(values))))
	f.Ints = values
	return f
}

// Holds reports whether a fact keeps the elements of a tensor of this type and size.
func Holds(t dtype.Type, count int64) bool {
	if t.IsFloat() {
		return count <= MaxReals
	}
	return (t.IsInt() || t == dtype.Bool) && count <= MaxInts
}

// OfTensor returns the fact of a constant, with its elements if it is small and holds its data.
func OfTensor(t *onnx.TensorProto) *Fact {
	f := Tensor(t.Type(), sym.Ints(t.GetDims()...)...)
	if count, ok := t.Count(); !ok || !Holds(f.Type, count) {
		return f
	}
	if f.Type.IsFloat() {
		values, _ := t.Floats()
		for _, v := range values {
			f.Reals = append(f.Reals, Real{Value: v})
		}
		return f
	}
	values, _ := t.Ints()
	for _, v := range values {
		if v < 0 && f.Type == dtype.Uint64 {
			return f
		}
	}
	f.Ints = sym.Ints(values...)
	return f
}

// Count returns the number of elements of a tensor whose dims are all numbers.
func (f *Fact) Count() (int64, bool) {
	if !f.Ranked {
		return 0, false
	}
	return sym.Product(f.Dims...).Const()
}

// HasElements reports whether f holds the elements of a tensor that is not empty. They may be symbolic.
func (f *Fact) HasElements() bool { return len(f.Ints)+len(f.Reals) > 0 }

// Elements returns the elements of an integer or bool tensor, if they are known.
func (f *Fact) Elements() ([]sym.Expr, bool) {
	if len(f.Ints) > 0 {
		return f.Ints, true
	}
	count, ok := f.Count()
	return nil, ok && count == 0
}

// Floats returns the elements of a tensor of any numeric type, if they are all numbers.
func (f *Fact) Floats() ([]float64, bool) {
	var values []float64
	for _, r := range f.Reals {
		if r.Den != 0 {
			return nil, false
		}
		values = append(values, r.Value)
	}
	for _, e := range f.Ints {
		n, ok := e.Const()
		if !ok {
			return nil, false
		}
		values = append(values, float64(n))
	}
	count, ok := f.Count()
	return values, ok && count == int64(len(values))
}

// WithoutElements returns f with only its type and dims.
func (f *Fact) WithoutElements() *Fact {
	if !f.HasElements() && !f.NoZeros {
		return f
	}
	return &Fact{Kind: f.Kind, Type: f.Type, Ranked: f.Ranked, Dims: f.Dims}
}

// Equal reports whether two facts say the same. Either may be nil. Here an unknown integer equals another.
func (f *Fact) Equal(g *Fact) bool {
	if f == nil || g == nil || f == g {
		return f == g
	}
	sameInt := func(a, b sym.Expr) bool { return a.Equal(b) || a.IsUnknown() && b.IsUnknown() }
	sameReal := func(a, b Real) bool {
		return math.Float64bits(a.Value) == math.Float64bits(b.Value) && a.Den == b.Den && (a.Den == 0 || sameInt(a.Num, b.Num))
	}
	return f.Kind == g.Kind && f.Type == g.Type && f.Ranked == g.Ranked && f.NoZeros == g.NoZeros &&
		slices.EqualFunc(f.Dims, g.Dims, sameInt) && slices.EqualFunc(f.Ints, g.Ints, sameInt) && slices.EqualFunc(f.Reals, g.Reals, sameReal) &&
		(f.Kind <= KindTensor || sameInt(f.Length, g.Length) && f.Elem.Equal(g.Elem) && slices.EqualFunc(f.Items, g.Items, (*Fact).Equal))
}
