package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var reductions = slices.Concat(
	numeric.Rules(accumulating(numeric.Sum), "aten::sum"),
	numeric.Rules(accumulating(sumWithoutNaN), "aten::nansum"),
	numeric.Rules(accumulating(productAlong), "aten::prod"),
	numeric.Rules(accumulating(meanAlong), "aten::mean"),
	numeric.Rules(accumulating(meanWithoutNaN), "aten::nanmean"),
	numeric.Rules(logSumExp, "aten::logsumexp", "aten::special_logsumexp"),
	numeric.Rules(countNonzero, "aten::count_nonzero"),
	numeric.Rules(quantifier(numeric.Any), "aten::any", "aten::_is_any_true"),
	numeric.Rules(quantifier(numeric.All), "aten::all", "aten::_is_all_true"),

	numeric.Rules(reducing(numeric.Max), "aten::amax", "aten::max.default"),
	numeric.Rules(reducing(numeric.Min), "aten::amin", "aten::min.default"),
	numeric.Rules(leastAndGreatest, "aten::aminmax", "aten::_aminmax"),
	numeric.Rules(reducing(positionOf("ArgMax")), "aten::argmax"),
	numeric.Rules(reducing(positionOf("ArgMin")), "aten::argmin"),
	numeric.Rules(extremeWithPosition(numeric.Max, "ArgMax"), "aten::max.dim"),
	numeric.Rules(extremeWithPosition(numeric.Min, "ArgMin"), "aten::min.dim"),

	numeric.Rules(primitiveReduction(numeric.Sum), "prims::sum"),
	numeric.Rules(primitiveReduction(productAlong), "prims::prod"),
	numeric.Rules(primitiveReduction(numeric.Max), "prims::amax"),
	numeric.Rules(primitiveReduction(numeric.Min), "prims::amin"),
)

// reducedAxes reads "dim", where None or no axes mean all of them, and "keepdim". An overload may lack either.
func reducedAxes(c lower.Call, rank int) (axes []int, keep bool) {
	if c.Has("dim") {
		axes = c.Axes("dim", rank)
	}
	if len(axes) == 0 {
		axes = lower.Axes(0, rank)
	}
	return slices.Sorted(slices.Values(axes)), c.Has("keepdim") && c.Bool("keepdim")
}

// floatOr reads a number by the first of its names that the call has, or else returns otherwise.
func floatOr(c lower.Call, otherwise float64, names ...string) float64 {
	for _, name := range names {
		if c.Has(name) {
			return c.Float(name)
		}
	}
	return otherwise
}

func reducing(reduce numeric.Reduction) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		axes, keep := reducedAxes(c, x.Rank())
		return reduce(b, x, axes, keep)
	}
}

func accumulating(reduce numeric.Reduction) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := numeric.Accumulated(b, c)
		axes, keep := reducedAxes(c, x.Rank())
		return reduce(b, x, axes, keep)
	}
}

func primitiveReduction(reduce numeric.Reduction) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("inp")
		return reduce(b, b.Cast(x, c.Type("output_dtype", x.Type())), c.Axes("dims", x.Rank()), false)
	}
}

func sumWithoutNaN(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	return numeric.Sum(b, numeric.ReplaceNaN(b, x, 0), axes, keep)
}

func meanAlong(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	return numeric.Mean(b, x, numeric.Count(x, axes), axes, keep)
}

func meanWithoutNaN(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	wide := numeric.Widen(b, x)
	count := numeric.CountTrue(b, b.Not(numeric.IsNaN(b, x)), wide.Type(), axes, keep)
	return b.Cast(b.Div(sumWithoutNaN(b, wide, axes, keep), count), x.Type())
}

func productAlong(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	t := x.Type()
	switch {
	case len(axes) == 0:
		return x
	case t == dtype.Bool:
		return numeric.All(b, x, axes, keep)
	case t.IsFloat() || numeric.Count(x, axes).Is(0):
		return b.Reduce("ReduceProd", x, axes, keep)
	case len(axes) == 1 && x.Rank() == 1 && x.Fact().Ints != nil:
		return b.Reduce("ReduceProd", x, axes, keep) // of sizes, which stay symbolic this way
	}
	// ONNX Runtime's ReduceProd rounds integers to float64 and saturates. The last running product is exact.
	dims := x.Dims()
	for _, axis := range axes {
		length := dims[axis]
		dims[axis] = sym.Int(1)
		if length.Greater(sym.Int(0)) != sym.Yes {
			x = b.Concat(axis, b.Full(t, 1, dims...), x)
		}
		x = stretch(b, b.Call("aten::cumprod", x, axis, lower.Named{"dtype": t}), axis, -1, 0)
	}
	return numeric.Drop(b, x, axes, keep)
}

func logSumExp(b *lower.Builder, c lower.Call) lower.Value {
	x := numeric.FloatOperand(b, c)
	axes, keep := reducedAxes(c, x.Rank())
	return numeric.LogSumExp(b, x, axes, keep)
}

func countNonzero(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axes, _ := reducedAxes(c, x.Rank())
	return numeric.CountTrue(b, b.Cast(x, dtype.Bool), dtype.Int64, axes, false)
}

func quantifier(reduce numeric.Reduction) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		axes, keep := reducedAxes(c, x.Rank())
		if c.Has("dim") && len(c.Ints("dim")) == 0 {
			axes = nil // here, unlike elsewhere, no axes mean none
		}
		holds := reduce(b, b.Cast(x, dtype.Bool), axes, keep)
		if x.Type() == dtype.Uint8 {
			return b.Cast(holds, dtype.Uint8)
		}
		return holds
	}
}

func leastAndGreatest(b *lower.Builder, c lower.Call) []lower.Value {
	return []lower.Value{reducing(numeric.Min)(b, c), reducing(numeric.Max)(b, c)}
}

// positionOf returns the reduction to an index along one axis, or along all of them laid end to end.
func positionOf(op string) numeric.Reduction {
	return func(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
		switch len(axes) {
		case 0:
			return b.Const(dtype.Int64, 0)
		case 1:
			return numeric.Position(b, op, x, axes[0], keep)
		}
		position := numeric.Position(b, op, raveled(b, x), 0, false)
		if keep {
			return b.Unsqueeze(position, axes...)
		}
		return position
	}
}

func extremeWithPosition(extreme numeric.Reduction, op string) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		results := []lower.Value{reducing(extreme)(b, c), {}}
		if c.Wanted(1) {
			results[1] = reducing(positionOf(op))(b, c)
		}
		return results
	}
}

// longest returns the greatest of a vector of lengths, or 1 if that is more.
func longest(b *lower.Builder, lengths lower.Value) sym.Expr {
	lengths = b.Concat(0, b.Cast(lengths, dtype.Int32), b.Cast(b.Ints(1), dtype.Int32))
	return sym.Max(b.SizeOf(b.Reduce("ReduceMax", lengths, []int{0}, false)), sym.Int(1))
}
