// Package fold computes the elements of small tensors for shape rules. The exporter replaces nodes by these
// elements, so each is exactly what a run gives, or else unknown.
package fold

import (
	"slices"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Known reports whether f holds elements.
func Known(f *fact.Fact) bool { return len(f.Ints)+len(f.Reals) > 0 }

// NoZeros reports whether no element of f is 0.
func NoZeros(f *fact.Fact) bool {
	values, known := f.Floats()
	return f.NoZeros || known && len(values) > 0 && !slices.Contains(values, 0)
}

// Small returns dims as numbers if a fact could hold that many elements, and there is at least one.
func Small(dims []sym.Expr) (sizes []int64, count int, ok bool) {
	total, ok := sym.Product(dims...).Const()
	if !ok || total <= 0 || total > fact.MaxInts {
		return nil, 0, false
	}
	sizes, ok = sym.Consts(dims)
	return sizes, int(total), ok
}

// Copy gives out the elements of from, in the same order.
func Copy(out shape.Output, from *fact.Fact) {
	out.SetInts(from.Ints...)
	out.SetReals(from.Reals...)
}

// Move gives out, which has these dims, elements of from. For each place in out, source returns the place
// in from. It may change and return its argument.
func Move(out shape.Output, dims []sym.Expr, from *fact.Fact, source func(at []int64) []int64) {
	if Known(from) {
		Collect(out, dims, func(at []int64) (*fact.Fact, []int64) { return from, source(at) })
	}
}

// Collect is like Move, for elements that come from several tensors.
func Collect(out shape.Output, dims []sym.Expr, source func(at []int64) (*fact.Fact, []int64)) {
	var ints []sym.Expr
	var reals []fact.Real
	each(dims, func(at []int64) {
		from, place := source(at)
		if out.Type().IsFloat() {
			reals = append(reals, pick(from.Reals, offset(from, place), unknownReal()))
		} else {
			ints = append(ints, pick(from.Ints, offset(from, place), sym.Unknown()))
		}
	})
	out.SetInts(ints...)
	out.SetReals(reals...)
}

// each visits the places of a small tensor in row-major order.
func each(dims []sym.Expr, visit func(at []int64)) {
	sizes, count, _ := Small(dims)
	at := make([]int64, len(sizes))
	for i := range count {
		rest := int64(i)
		for axis := len(sizes) - 1; axis >= 0; axis-- {
			at[axis], rest = rest%sizes[axis], rest/sizes[axis]
		}
		visit(at)
	}
}

// offset is the row-major index of a place in f, or -1 if f holds no element there.
func offset(f *fact.Fact, at []int64) int {
	if !Known(f) || len(at) != len(f.Dims) {
		return -1
	}
	index := int64(0)
	for axis, d := range f.Dims {
		size, _ := d.Const()
		if at[axis] < 0 || at[axis] >= size {
			return -1
		}
		index = index*size + at[axis]
	}
	return int(index)
}

func pick[T any](elements []T, i int, unknown T) T {
	if i < 0 || i >= len(elements) {
		return unknown
	}
	return elements[i]
}

// Unbroadcast returns the place in f that broadcasting repeats at a place of the result.
func Unbroadcast(f *fact.Fact, at []int64) []int64 {
	place := make([]int64, len(f.Dims))
	for axis, d := range f.Dims {
		if !d.Is(1) {
			place[axis] = at[len(at)-len(f.Dims)+axis]
		}
	}
	return place
}

// Index returns the element at a place in indices, counted from the front of a dim of this size.
// If it is no number, the result is out of range, and so names an unknown element.
func Index(indices *fact.Fact, at []int64, size int64) int64 {
	index, ok := pick(indices.Ints, offset(indices, at), sym.Unknown()).Const()
	switch {
	case !ok:
		return -1
	case index < 0:
		return index + size
	}
	return index
}
