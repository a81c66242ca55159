package expand

import (
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var reductions = []sdk.Rule{
	reduction("ReduceMean", func(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
		needFloat(b, x)
		return b.Div(b.Reduce("ReduceSum", x, axes, keep), sym.Max(numeric.Count(x, axes), size(1)))
	}),
	reduction("ReduceSum", sumByProduct),
	reduction("ReduceMax", maxByPool),
	reduction("ReduceMax", byOpposite("ReduceMin")),
	reduction("ReduceMin", byOpposite("ReduceMax")),
	reduction("ReduceL1", sumBetween(numeric.Operator("Abs"), nil)),
	reduction("ReduceL2", sumBetween(numeric.Square, numeric.Sqrt)),
	reduction("ReduceSumSquare", sumBetween(numeric.Square, nil)),
	reduction("ReduceLogSum", sumBetween(nil, numeric.Log)),
	reduction("ReduceLogSumExp", func(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
		needFloat(b, x)
		peak := b.Reduce("ReduceMax", x, axes, true)
		peak = b.Where(numeric.IsFinite(b, peak), peak, 0)
		return numeric.Drop(b, b.Add(b.Op("Log", b.Reduce("ReduceSum", b.Op("Exp", b.Sub(x, peak)), axes, true)), peak), axes, keep)
	}),
	One("GlobalAveragePool", globalPool("ReduceMean")),
	One("GlobalMaxPool", globalPool("ReduceMax")),
	One("ArgMax", lastPosition),
	One("ArgMin", lastPosition),
	One("ArgMax", positionByOpposite("ArgMin")),
	One("ArgMin", positionByOpposite("ArgMax")),
	One("CumSum", cumulative("aten::cumsum", 0)),
	One("CumProd", cumulative("aten::cumprod", 1)),
	One("LogCumSumExp", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Call("aten::logcumsumexp", n.Input(0), axisOf(n))
	}),
}

func reduction(op string, f numeric.Reduction) sdk.Rule {
	return One(op, func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x, axes, keep := numeric.Widen(b, n.Input(0)), axesOf(n), n.Int("keepdims") != 0
		if n.Int("noop_with_empty_axes") != 0 && len(n.Ints("axes")) == 0 || len(axes) == 0 {
			x, axes, keep = b.Unsqueeze(x, 0), []int{0}, false
		}
		return b.Cast(f(b, x, axes, keep), n.Input(0).Type())
	})
}

// sumBetween returns the reduction that sums between two functions, either of which may be nil.
func sumBetween(before, after numeric.Unary) numeric.Reduction {
	return func(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
		if before != nil {
			x = before(b, x)
		}
		if x = b.Reduce("ReduceSum", x, axes, keep); after != nil {
			needFloat(b, x)
			x = after(b, x)
		}
		return x
	}
}

func sumByProduct(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	dims := x.Dims()
	for _, axis := range axes {
		column := b.Full(x.Type(), 1, dims[axis], size(1))
		x = b.MoveAxis(b.Op("MatMul", b.MoveAxis(x, axis, -1), column), -1, axis)
	}
	return numeric.Drop(b, x, axes, keep)
}

// maxByPool pools each axis whole, as the height of an image or, if it is the last, as the width.
func maxByPool(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	needFloat(b, x)
	dims, one := x.Dims(), size(1)
	if number(b, x.Count(), "sizes") == 0 {
		b.Decline("a pool takes no empty tensor")
	}
	for _, axis := range axes {
		height, width := dims[axis], sym.Product(dims[axis+1:]...)
		kernel := []int{number(b, height, "sizes"), 1}
		if width.Is(1) {
			height, width, kernel = one, height, []int{1, kernel[0]}
		}
		x, dims[axis] = b.Op("MaxPool", b.Reshape(x, one, sym.Product(dims[:axis]...), height, width), lower.Attrs{"kernel_shape": kernel}), one
	}
	return numeric.Drop(b, b.Reshape(x, dims...), axes, keep)
}

func byOpposite(op string) numeric.Reduction {
	return func(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
		return reversed(b, b.Reduce(op, reversed(b, x), axes, keep))
	}
}

// reversed maps values so that their order is the opposite. Twice, it gives them back.
func reversed(b *lower.Builder, x lower.Value) lower.Value {
	switch t := x.Type(); {
	case t == dtype.Bool:
		return b.Not(x)
	case t.IsInt():
		return numeric.BitNot(b, x)
	}
	return b.Neg(x)
}

func globalPool(op string) func(*lower.Builder, *lower.MatchedNode) lower.Value {
	return func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		axes := lower.Axes(2, n.Input(0).Rank())
		if b.Opset() < negativeSince || len(axes) == 0 {
			return b.Reduce(op, n.Input(0), axes, true)
		}
		for i := range axes { // as PyTorch's exporter spells them, which is what compilers are tuned to
			axes[i] = -1 - i
		}
		return b.Op(op, n.Input(0), lower.Attrs{"axes": axes, "keepdims": true})
	}
}

// lastPosition does without select_last_index.
func lastPosition(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	if n.Int("select_last_index") == 0 {
		b.Decline("")
	}
	x, axis := n.Input(0), axisOf(n)
	first := b.Op(n.Op(), b.Call("aten::flip", x, []int{axis}), lower.Attrs{"axis": axis, "keepdims": n.Int("keepdims")})
	return b.Sub(x.Dim(axis).AddInt(-1), first)
}

func positionByOpposite(op string) func(*lower.Builder, *lower.MatchedNode) lower.Value {
	return func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		attrs := lower.Attrs{"axis": axisOf(n), "keepdims": n.Int("keepdims"), "select_last_index": n.Int("select_last_index")}
		return b.Op(op, reversed(b, n.Input(0)), attrs)
	}
}

func cumulative(torch string, neutral int) func(*lower.Builder, *lower.MatchedNode) lower.Value {
	return func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x := n.Input(0)
		axis, dims := lower.Axis(number(b, b.SizeOf(n.Input(1)), "axis"), x.Rank()), x.Dims()
		flipped := func(v lower.Value) lower.Value {
			if n.Int("reverse") == 0 {
				return v
			}
			return b.Call("aten::flip", v, []int{axis})
		}
		x = flipped(x)
		if n.Int("exclusive") != 0 {
			length := dims[axis]
			dims[axis] = size(1)
			x = b.Narrow(b.Concat(axis, b.Full(x.Type(), neutral, dims...), x), axis, 0, length)
		}
		return flipped(b.Call(torch, x, axis, lower.Named{"dtype": n.Input(0).Type()}))
	}
}
