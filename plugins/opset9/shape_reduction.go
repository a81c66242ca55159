package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var reductionShapes = []sdk.Rule{
	sdk.Shape("ReduceL1", fold.With(infer.Reduce, reduced(func(r reducedInput) *shape.Value { return r.sum(r.floats().Map(element.Abs)) }))),
	sdk.Shape("ReduceL2", fold.With(infer.Reduce, reduced(func(r reducedInput) *shape.Value { return r.sum(r.squares()).Map(element.Sqrt) }))),
	sdk.Shape("ReduceLogSum", fold.With(infer.Reduce, reduced(func(r reducedInput) *shape.Value { return r.sum(r.x).Map(element.Log) }))),
	sdk.Shape("ReduceLogSumExp", fold.With(infer.Reduce, reduced(reducedInput.logSumExp))),
	sdk.Shape("ReduceMean", fold.With(infer.Reduce, reduced(reducedInput.mean))),
	sdk.Shape("ReduceSumSquare", fold.With(infer.Reduce, reduced(func(r reducedInput) *shape.Value { return r.sum(r.squares()) }))),
	sdk.Shape("ReduceMax", reduceShape(fold.Greatest(), func(r reducedInput) *shape.Value { return extremum(r.x, element.Max, r.axes...) })),
	sdk.Shape("ReduceMin", reduceShape(fold.Least(), func(r reducedInput) *shape.Value { return extremum(r.x, element.Min, r.axes...) })),
	sdk.Shape("ReduceProd", reduceShape(fold.Product(), func(r reducedInput) *shape.Value { return r.total(r.x, element.Mul, 1) })),
	sdk.Shape("ReduceSum", reduceShape(fold.Sum(), func(r reducedInput) *shape.Value { return r.sum(r.x) })),
	sdk.Shape("ArgMax", argExtremumShape(element.Max)),
	sdk.Shape("ArgMin", argExtremumShape(element.Min)),
	sdk.Shape("TopK", topKShape),
}

// reduceShape also follows the elements where they all reduce to one, as in the product of a shape.
func reduceShape(op fold.Binary, value func(reducedInput) *shape.Value) shape.Func {
	return fold.With(func(n *shape.Node) {
		infer.Reduce(n)
		op.Reduce(n.Out(0), n.In(0).Fact())
	}, reduced(value))
}

// reducedInput is the input of a reduction, and the axes that it reduces.
type reducedInput struct {
	n    *shape.Node
	x    *shape.Value
	axes []int
}

func reduced(value func(reducedInput) *shape.Value) fold.Valued {
	return func(n *shape.Node) *shape.Value {
		r := reducedInput{n: n, x: n.In(0).Value()}
		axes, known := infer.Axes(n, 1)
		if !known {
			n.Stop()
		} else if len(axes) > 0 || !n.Bool("noop_with_empty_axes") {
			r.axes = infer.AxesOrAll(n, axes, n.In(0).Rank())
		}
		return value(r).Cast(n.Out(0).Type())
	}
}

// total is in float64. It is start where there are no elements. ONNX Runtime totals integers in float64 too and other
// runtimes do not, so they have a total only where that is exact.
func (r reducedInput) total(x *shape.Value, f element.Func, start float64) *shape.Value {
	if dims := x.Dims(); x.Count() == 0 {
		for _, axis := range r.axes {
			dims[axis] = 1
		}
		return fold.Number(start).Broadcast(dims...)
	} else if r.x.Type().IsFloat() {
		return x.Reduce(f, dtype.Float64, r.axes...)
	}
	x = x.Cast(dtype.Float64)
	exact := fold.Test(element.Less, x.Map(element.Abs).Reduce(f, dtype.Float64, r.axes...), fold.Number(fold.ExactInDouble))
	return x.Reduce(f, dtype.Float64, r.axes...).Map(element.Given, exact)
}

func (r reducedInput) sum(x *shape.Value) *shape.Value { return r.total(x, element.Add, 0) }

// floats is the input, in float64 if it holds integers.
func (r reducedInput) floats() *shape.Value {
	if r.x.Type().IsFloat() {
		return r.x
	}
	return r.x.Cast(dtype.Float64)
}

func (r reducedInput) squares() *shape.Value {
	x := r.floats()
	return shape.Map(element.Mul, dtype.Promote(x.Type(), dtype.Float32), x, x)
}

func (r reducedInput) mean() *shape.Value {
	if r.x.Count() == 0 {
		r.n.Stop()
	}
	sum := r.sum(r.x)
	return sum.Map(element.Div, fold.Number(float64(r.x.Count()/sum.Count())))
}

func (r reducedInput) logSumExp() *shape.Value {
	if !r.x.Type().IsFloat() { // kernels round each step
		r.n.Stop()
	}
	x := r.x.Cast(dtype.Float64)
	peak := extremum(x, element.Max, r.axes...)
	return r.sum(x.Map(element.Sub, peak).Map(element.Exp)).Map(element.Log).Map(element.Add, peak).Map(element.Number)
}

// extremum has no value if x holds a NaN, since kernels differ on whether it spreads.
func extremum(x *shape.Value, f element.Func, axes ...int) *shape.Value {
	return x.Reduce(f, x.Type(), axes...).Map(element.Number)
}

func argExtremumShape(f element.Func) shape.Func {
	return func(n *shape.Node) {
		dims := n.In(0).Dims()
		axis := n.Axis("axis", max(len(dims), 1))
		n.Out(0).Set(infer.Reduced(dims, []int{axis}, n.Bool("keepdims"))...).SetValue(func() *shape.Value {
			return argExtremum(n, n.In(0).Value(), f, axis, n.Bool("select_last_index"))
		})
	}
}

// argExtremum gives the first or the last index on an axis at which x has its least or its greatest element.
func argExtremum(n *shape.Node, x *shape.Value, f element.Func, axis int, last bool) *shape.Value {
	found := fold.Test(element.Equal, x, extremum(x, f, axis))
	none, pick := x.Dims()[axis], element.Min
	if last {
		none, pick = -1, element.Max
	}
	return fold.Choose(found, fold.Iota(n, x.Dims(), axis), fold.Ints([]int64{none})).Reduce(pick, dtype.Int64, axis)
}

func topKShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axis := n.Axis("axis", len(dims))
	var k sym.Expr
	if n.Opset() < 10 {
		k = sym.Int(n.Int("k"))
	} else {
		k = infer.Size(n, n.In(1))
	}
	if k.Greater(dims[axis]) == sym.Yes {
		n.Invalid("k is %s, but axis %d has only %s elements", k, axis, dims[axis])
	}
	dims[axis] = k
	n.Out(0).Set(dims...).SetValue(func() *shape.Value {
		x := n.In(0).Value()
		return x.Reshape(x.Count()).Gather(0, topOffsets(n, axis))
	})
	n.Out(1).Set(dims...).SetValue(func() *shape.Value {
		from := n.In(0).Value().Dims()
		return topOffsets(n, axis).Map(element.Div, fold.Ints([]int64{fold.Count(n, from[axis+1:]...)})).Map(element.Mod, fold.Ints(from[axis:axis+1]))
	})
}

// topOffsets gives the row-major indices in the input of the elements that TopK takes.
func topOffsets(n *shape.Node, axis int) *shape.Value {
	a, dims := fold.Ordered(n, 0), n.Numbers(n.In(0).Dims()...)
	length, inner, direction := dims[axis], fold.Count(n, dims[axis+1:]...), 1
	if n.IntOr("sorted", 1) == 0 || a.Len() == 0 { // the order is then the runtime's
		n.Stop()
	} else if n.IntOr("largest", 1) != 0 {
		direction = -1
	}
	offsets := make([]int64, a.Len())
	for line := range a.Len() / length {
		first := line/inner*length*inner + line%inner
		for i, from := range fold.Sorted(length, func(i, j int64) int { return direction * a.Compare(first+i*inner, first+j*inner) }) {
			offsets[first+int64(i)*inner] = first + from*inner
		}
	}
	k := n.IntOr("k", 0)
	if n.Has(1) {
		k = n.Numbers(n.In(1).Scalar())[0]
	}
	return fold.Ints(offsets, dims...).Slice(axis, 0, k, 1)
}
