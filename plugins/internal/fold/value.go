// Package fold holds the parts of shape rules that say what an operator computes: the values of constant nodes, and the
// elements of small tensors. Where those are symbolic, the functions here extend those of package element. The exporter
// replaces nodes by these elements, so each is exactly what a run gives, or else unknown.
package fold

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// maxListed bounds the elements of a tensor that a rule lists one by one.
const maxListed = 1 << 20

// Valued is a function that gives the value of a node's first output.
type Valued func(n *shape.Node) *shape.Value

// With returns a shape rule that also gives the value of the first output.
func With(rule shape.Func, value Valued) shape.Func {
	return func(n *shape.Node) {
		rule(n)
		n.Out(0).SetValue(func() *shape.Value { return value(n) })
	}
}

// LikeInput returns the rule of an operator whose output has the dims of its first input, and this value.
func LikeInput(op string, value Valued) sdk.Rule {
	return sdk.Shape(op, With(shape.LikeInput, value)).Passes()
}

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

// Count is the number of elements of a tensor that is to be listed. If there are too many, there is no value.
func Count(n *shape.Node, dims ...int64) int64 {
	count, ok := sym.Product(sym.Ints(dims...)...).Const()
	if !ok || count < 0 || count > maxListed {
		n.Stop()
	}
	return count
}

// Each visits the places of a tensor in row-major order. visit may change its argument.
func Each(n *shape.Node, dims []int64, visit func(at []int64)) {
	at := make([]int64, len(dims))
	for i := range Count(n, dims...) {
		for axis, size := range slices.Backward(dims) {
			at[axis], i = i%size, i/size
		}
		visit(at)
	}
}

// Offset is the row-major index of a place, whose negative coordinates count from the back. If the place lies outside
// the dims, there is no value.
func Offset(n *shape.Node, dims, at []int64) int64 {
	var offset int64
	for axis, size := range dims {
		if len(at) != len(dims) || at[axis] < -size || at[axis] >= size {
			n.Stop()
		}
		offset = offset*size + (at[axis]+size)%size
	}
	return offset
}

// Ints is an int64 tensor with these elements.
func Ints(values []int64, dims ...int64) *shape.Value {
	return shape.Literal(onnx.IntTensor(dtype.Int64, dims, values))
}

// Iota counts along one axis of a tensor with these dims, and has a size of 1 on the others.
func Iota(n *shape.Node, dims []int64, axis int) *shape.Value {
	return Ints(upTo(Count(n, dims[axis])), Along(len(dims), axis, dims[axis])...)
}

// upTo lists 0 to count-1.
func upTo(count int64) []int64 {
	values := make([]int64, count)
	for i := range values {
		values[i] = int64(i)
	}
	return values
}

// Along returns the dims of a vector that lies along one of rank axes.
func Along(rank, axis int, size int64) []int64 {
	dims := slices.Repeat([]int64{1}, rank)
	dims[axis] = size
	return dims
}

// Take gives a tensor with these dims. For each of its places, source returns a place in x.
func Take(n *shape.Node, x *shape.Value, dims []int64, source func(at []int64) []int64) *shape.Value {
	var offsets []int64
	from := x.Dims()
	Each(n, dims, func(at []int64) { offsets = append(offsets, Offset(n, from, source(at))) })
	return x.Reshape(x.Count()).Gather(0, Ints(offsets, dims...))
}

// Choose is a where cond is true, and b elsewhere.
func Choose(cond, a, b *shape.Value) *shape.Value {
	return shape.Map(element.Select, a.Type(), cond, a, b)
}

// Test compares two tensors.
func Test(f element.Func, a, b *shape.Value) *shape.Value { return shape.Map(f, dtype.Bool, a, b) }

// Number is a float64 scalar.
func Number(v float64) *shape.Value { return shape.Scalar(dtype.Float64, v) }

// Precisely returns the value of an operator that a formula of several steps computes from the first input.
// The steps work in float64, so the result is rounded once.
func Precisely(formula func(n *shape.Node, x *shape.Value) *shape.Value) Valued {
	return func(n *shape.Node) *shape.Value {
		return formula(n, n.In(0).Value().Cast(dtype.Float64)).Cast(n.Out(0).Type())
	}
}

// HardSigmoid is alpha*x + beta, clipped to the range from 0 to 1.
func HardSigmoid(x *shape.Value, alpha, beta float64) *shape.Value {
	return x.Map(element.Mul, Number(alpha)).Map(element.Add, Number(beta)).Map(element.Min, Number(1)).Map(element.Max, Number(0))
}

// Elementary returns the rule of an operator that applies a function whose last digit depends on the kernel,
// so that facts never hold its results.
func Elementary(op string, f element.Func) sdk.Rule {
	return LikeInput(op, func(n *shape.Node) *shape.Value { return shape.Map(f, n.Out(0).Type(), n.In(0).Value()) })
}

// Diagonals gives each place in the last two axes of input 0 its column less its row.
func Diagonals(n *shape.Node) *shape.Value {
	dims := n.Numbers(n.In(0).AtLeast(2)...)
	return Iota(n, dims, len(dims)-1).Map(element.Sub, Iota(n, dims, len(dims)-2))
}
