package fold

import (
	"cmp"
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
)

// Array holds the elements of a small constant, for the operators that visit them in an order of their own.
type Array struct {
	Type dtype.Type
	Dims []int64
	// One of these holds the elements, as Type says.
	Ints   []int64
	Floats []float64
}

// Read returns the elements of input i. If they are no plain numbers, there is no value.
func Read(n *shape.Node, i int) *Array {
	if !n.In(i).Type().Computable() {
		n.Stop()
	}
	data := n.In(i).Data()
	a := &Array{Type: data.Type(), Dims: data.GetDims()}
	a.Ints, _ = data.Ints()
	a.Floats, _ = data.Floats()
	return a
}

// Indices returns the elements of input i, which must be integers.
func Indices(n *shape.Node, i int) *Array {
	if !n.In(i).Type().IsInt() {
		n.Stop()
	}
	return Read(n, i)
}

// Ordered returns the elements of input i. If one is NaN, they have no order and there is no value.
func Ordered(n *shape.Node, i int) *Array {
	a := Read(n, i)
	if slices.ContainsFunc(a.Floats, math.IsNaN) {
		n.Stop()
	}
	return a
}

// Len is the number of elements.
func (a *Array) Len() int64 { return int64(len(a.Ints) + len(a.Floats)) }

// IsSet reports whether element i is other than 0.
func (a *Array) IsSet(i int64) bool {
	if a.Type.IsFloat() {
		return a.Floats[i] != 0
	}
	return a.Ints[i] != 0
}

// Compare orders elements i and j.
func (a *Array) Compare(i, j int64) int {
	switch {
	case a.Type.IsFloat():
		return cmp.Compare(a.Floats[i], a.Floats[j])
	case a.Type == dtype.Uint64:
		return cmp.Compare(uint64(a.Ints[i]), uint64(a.Ints[j]))
	}
	return cmp.Compare(a.Ints[i], a.Ints[j])
}

// Updater returns a function that replaces element i by f of it and element j of another array of that type.
// f must be defined everywhere. Floats are rounded at each step, as in a kernel.
func (a *Array) Updater(f element.Func, other *Array) func(i, j int64) {
	if a.Type.IsFloat() {
		apply, t := f.Floats(a.Type), dtype.Promote(a.Type, dtype.Float32)
		return func(i, j int64) {
			v, _ := apply([]float64{a.Floats[i], other.Floats[j]})
			a.Floats[i] = t.Round(v)
		}
	}
	apply := f.Ints(a.Type)
	return func(i, j int64) { a.Ints[i], _ = apply([]int64{a.Ints[i], other.Ints[j]}) }
}

// Value is the array as a constant.
func (a *Array) Value() *shape.Value {
	if a.Type.IsFloat() {
		return shape.Literal(onnx.FloatTensor(a.Type, a.Dims, a.Floats))
	}
	return shape.Literal(onnx.IntTensor(a.Type, a.Dims, a.Ints))
}

// Cumulative returns the value of CumSum or CumProd, whose totals begin at start.
func Cumulative(f element.Func, start float64) Valued {
	return func(n *shape.Node) *shape.Value {
		a := Read(n, 0)
		axis := n.Wrap(n.Numbers(n.In(1).Scalar())[0], len(a.Dims))
		length, inner, update := a.Dims[axis], Count(n, a.Dims[axis+1:]...), a.Updater(f, a)
		for i := range a.Len() {
			if back := a.Len() - 1 - i; i/inner%length > 0 && n.Bool("reverse") {
				update(back, back+inner)
			} else if i/inner%length > 0 {
				update(i, i-inner)
			}
		}
		totals := a.Value()
		if !n.Bool("exclusive") {
			return totals
		}
		a.Dims[axis] = 1
		first := shape.Scalar(a.Type, start).Broadcast(a.Dims...)
		if n.Bool("reverse") {
			return shape.Concat(axis, totals.Slice(axis, 1, length-1, 1), first)
		}
		return shape.Concat(axis, first, totals.Slice(axis, 0, length-1, 1))
	}
}

// ScatterElements is the value of that operator, and of Scatter.
func ScatterElements(n *shape.Node) *shape.Value {
	dims, indices := n.In(0).Value().Dims(), Indices(n, 1)
	axis := n.Axis("axis", len(indices.Dims))
	var targets []int64
	Each(n, indices.Dims, func(at []int64) {
		at[axis] = indices.Ints[len(targets)]
		targets = append(targets, Offset(n, dims, at))
	})
	return Scatter(n, targets)
}

// Scatter is input 0 with each element of input 2 put at its row-major index in targets, by the node's reduction.
func Scatter(n *shape.Node, targets []int64) *shape.Value {
	x, updates, reduction := n.In(0).Value(), n.In(2).Value(), n.TextOr("reduction", "none")
	f := map[string]element.Func{"add": element.Add, "mul": element.Mul, "min": element.Min, "max": element.Max}[reduction]
	switch {
	case updates.Count() != int64(len(targets)), f == "" && reduction != "none":
		n.Stop()
	case f != "":
		a := Ordered(n, 0)
		update := a.Updater(f, Ordered(n, 2))
		for j, target := range targets {
			update(target, int64(j))
		}
		return a.Value()
	}
	sources := upTo(Count(n, x.Count()))
	for j, target := range targets {
		if sources[target] != target {
			n.Stop() // either of two writes to one place may win
		}
		sources[target] = x.Count() + int64(j)
	}
	return shape.Concat(0, x.Reshape(x.Count()), updates.Reshape(updates.Count())).Gather(0, Ints(sources, x.Dims()...))
}

// Sorted returns the indices below count in an order. Equal ones stay in theirs.
func Sorted(count int64, compare func(i, j int64) int) []int64 {
	order := upTo(count)
	slices.SortFunc(order, func(i, j int64) int { return cmp.Or(compare(i, j), cmp.Compare(i, j)) })
	return order
}
