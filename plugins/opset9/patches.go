package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var patches = []sdk.Rule{
	sdk.Lower("aten::im2col.default", im2col),
	sdk.Lower("aten::col2im.default", col2im),
}

func im2col(b *lower.Builder, c lower.Call) lower.Value {
	x, _, in := poolInput(b, c, 2)
	w, first := readPoolWindow(b, c, in), x.Rank()-2
	y := padLastAxes(b, x, x.Rank(), w.before)
	for i := 1; i >= 0; i-- {
		inKernel := b.Unsqueeze(b.Mul(b.Iota(w.kernel[i]), w.dilation[i]), 1)
		y = b.Gather(y, first+i, b.Add(inKernel, b.Mul(b.Iota(w.count(i)), w.stride[i])))
	}
	rows := x.Dim(first - 1).MulInt(int64(w.kernel[0] * w.kernel[1]))
	return b.Reshape(swapKernelAndWindow(b, y, first), append(x.Dims()[:first-1], rows, w.count(0).Mul(w.count(1)))...)
}

// swapKernelAndWindow turns the last four axes from [kernel, window, kernel, window] into [kernel, kernel, window, window], or back.
func swapKernelAndWindow(b *lower.Builder, x lower.Value, first int) lower.Value {
	return b.Transpose(x, append(lower.Axes(0, first), first, first+2, first+1, first+3)...)
}

// col2im has each element of the image fetch from the windows that cover it, since a scatter that adds needs opset 16.
func col2im(b *lower.Builder, c lower.Call) lower.Value {
	x, out := c.Tensor("self"), pooledSizes(b, c, 2)
	w, first := readPoolWindow(b, c, out), 2-len(missingBatch(b, x, 3))
	kernel := sym.Ints(int64(w.kernel[0]), int64(w.kernel[1]))
	outer := slices.Concat(x.Dims()[:first-1], []sym.Expr{x.Dim(-2).FloorDiv(sym.Product(kernel...))})
	y := b.Reshape(numeric.Widen(b, x), slices.Concat(outer, kernel, []sym.Expr{w.count(0), w.count(1)})...)
	y = b.Reshape(swapKernelAndWindow(b, y, first), append(slices.Clip(outer), kernel[0].Mul(w.count(0)), kernel[1].Mul(w.count(1)))...)
	for i := range out {
		k := b.Iota(w.kernel[i])
		start := b.Sub(b.Unsqueeze(b.Add(b.Iota(out[i]), w.before[i]), 1), b.Mul(k, w.dilation[i]))
		window := b.Div(start, w.stride[i])
		covers := b.And(b.Equal(b.Mul(window, w.stride[i]), start), b.And(b.Greater(start, -1), b.Less(window, w.count(i))))
		y = sumGathered(b, y, first+i, 1-i, b.Where(covers, b.Add(b.Mul(k, w.count(i)), window), 0), covers)
	}
	return b.Declare(b.Cast(y, x.Type()), x.Type(), slices.Concat(outer, out)...)
}
