package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var adaptivePooling = []sdk.Rule{
	sdk.Lower("aten::adaptive_avg_pool1d.default", adaptiveAvgPool(1)),
	sdk.Lower("aten::adaptive_avg_pool2d.default", adaptiveAvgPool(2)),
	sdk.Lower("aten::adaptive_avg_pool3d.default", adaptiveAvgPool(3)),
	sdk.Lower("aten::_adaptive_avg_pool2d.default", adaptiveAvgPool(2)),
	sdk.Lower("aten::_adaptive_avg_pool3d.default", adaptiveAvgPool(3)),
	sdk.Lower("aten::adaptive_max_pool1d.default", adaptiveMaxPool(1)),
	sdk.Lower("aten::adaptive_max_pool2d.default", adaptiveMaxPool(2)),
	sdk.Lower("aten::adaptive_max_pool3d.default", adaptiveMaxPool(3)),
}

func pooledSizes(b *lower.Builder, c lower.Call, rank int) []sym.Expr {
	out := c.Sizes("output_size")
	if len(out) == 1 {
		return slices.Repeat(out, rank)
	}
	if len(out) != rank {
		b.Fail("output_size has %d values and not %d", len(out), rank)
	}
	return out
}

// evenWindow returns the ordinary pool that an adaptive one amounts to, if its windows are alike and evenly spaced.
func evenWindow(in, out []sym.Expr) (poolWindow, bool) {
	none := make([]int, len(in))
	w := poolWindow{in: in, dilation: slices.Repeat([]int{1}, len(in)), before: none, after: none}
	for i := range in {
		ratio, _ := in[i].ExactDiv(out[i])
		stride, even := ratio.Const()
		kernel := stride
		if sizes, fixed := sym.Consts([]sym.Expr{in[i], out[i]}); fixed {
			// With a remainder of 1, each window reaches one element into the next.
			stride, kernel, even = sizes[0]/sizes[1], (sizes[0]+sizes[1]-1)/sizes[1], sizes[0]%sizes[1] <= 1
		}
		if !even || stride < 1 {
			return w, false
		}
		w.kernel, w.stride = append(w.kernel, int(kernel)), append(w.stride, int(stride))
	}
	return w, true
}

// adaptiveWindows also returns the length of each window, with dims [out, 1].
func adaptiveWindows(b *lower.Builder, in, out sym.Expr) (w gatheredWindows, lengths lower.Value) {
	// A window starts less than one element before its exact place.
	width := sym.Min(in, in.AddInt(-2).FloorDiv(out).AddInt(2))
	exact := b.Mul(b.Unsqueeze(b.Iota(out), 1), in)
	first, last := b.Div(exact, out), b.Div(b.Add(exact, in.AddInt(-1)), out)
	return gatheredWindows{b.Min(b.Add(first, b.Iota(width)), last), out, width}, b.Add(b.Sub(last, first), 1)
}

func adaptiveAvgPool(rank int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, out := c.Tensor("self"), pooledSizes(b, c, rank)
		first := x.Rank() - rank
		if first < 0 {
			b.Fail("cannot pool %d axes of a tensor of rank %d", rank, x.Rank())
		}
		in, dims := x.Dims()[first:], slices.Concat(x.Dims()[:first], out)
		switch {
		case sym.EqualAll(in, out):
			return x
		case sym.Product(dims...).Is(0):
			return b.Full(x.Type(), 0, dims...)
		case first == 2 && b.Supports("AveragePool", x.Type()):
			if allOne(out) {
				return b.Op("GlobalAveragePool", x)
			}
			if w, ok := evenWindow(in, out); ok {
				return b.Op("AveragePool", x, w.attrs())
			}
		}
		t := lower.ComputeType(x.Type())
		y := b.Cast(x, t)
		for i := range in {
			y = averageAdaptively(b, y, first+i, rank-1-i, in[i], out[i])
		}
		return b.Declare(b.Cast(y, x.Type()), x.Type(), dims...)
	}
}

// averageAdaptively pools one axis, which has so many after it.
func averageAdaptively(b *lower.Builder, x lower.Value, axis, after int, in, out sym.Expr) lower.Value {
	switch {
	case in.Equal(out):
		return x
	case out.Is(1):
		return b.Reduce("ReduceMean", x, []int{axis}, true)
	}
	w, lengths := adaptiveWindows(b, in, out)
	sums := sumGathered(b, x, axis, after, w.positions, b.Less(b.Iota(w.width), lengths))
	return b.Div(sums, b.Reshape(b.Cast(lengths, x.Type()), beforeOnes(out, after)...))
}

func adaptiveMaxPool(rank int) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		x, added, in := poolInput(b, c, rank)
		out := pooledSizes(b, c, rank)
		if dims := slices.Concat(x.Dims()[:x.Rank()-rank], out); sym.Product(dims...).Is(0) {
			return []lower.Value{b.Full(x.Type(), 0, dims...), b.Full(dtype.Int64, 0, dims...)}
		}
		if allOne(out) && !c.Wanted(1) && x.Type() == dtype.Float32 {
			return []lower.Value{b.Squeeze(b.Op("GlobalMaxPool", b.Unsqueeze(x, added...)), added...), {}}
		}
		if w, ok := evenWindow(in, out); ok {
			return maxOverWindow(b, c, x, added, w)
		}
		windows := make([]gatheredWindows, rank)
		for i := range in {
			windows[i], _ = adaptiveWindows(b, in[i], out[i])
		}
		return maxOverGathered(b, c, x, windows, lower.Value{})
	}
}
