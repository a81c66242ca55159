package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var fractionalPooling = []sdk.Rule{
	sdk.Lower("aten::fractional_max_pool2d.default", fractionalMaxPool(2)),
	sdk.Lower("aten::fractional_max_pool3d.default", fractionalMaxPool(3)),
}

// fractionalMaxPool pools windows whose places differ from channel to channel, by the random samples that it is given.
func fractionalMaxPool(rank int) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		x, _, in := poolInput(b, c, rank)
		outer, out, kernel := x.Dims()[:x.Rank()-rank], pooledSizes(b, c, rank), c.IntsN("kernel_size", rank)
		if x.Type().Bits() < 32 || len(kernel) == 0 {
			b.Decline("the windows are placed only for a kernel on float32 or float64")
		}
		planes, samples := sym.Product(outer...), c.Tensor("random_samples")
		samples = b.Reshape(b.Narrow(samples, 0, 0, sym.Product(outer[:len(outer)-1]...)), planes, sym.Int(int64(rank)))
		// The flat position of each window's corner, and of each element from its corner.
		corners, steps := b.Full(dtype.Int64, 0, planes), b.Ints(0)
		for i := range in {
			column := i
			if rank == 2 {
				column = 1 - i // the width's sample comes first here
			}
			starts := fractionalStarts(b, b.Narrow(samples, 1, column, 1), in[i].AddInt(int64(-kernel[i])), out[i])
			corners = b.Add(b.Unsqueeze(b.Mul(corners, in[i]), i+1), b.Unsqueeze(starts, lower.Axes(1, 1+i)...))
			steps = b.Reshape(b.Add(b.Unsqueeze(b.Mul(steps, in[i]), 1), b.Iota(kernel[i])), sym.Int(-1))
		}
		dims := slices.Concat(outer, out)
		bases := b.Reshape(b.Mul(b.Iota(planes), sym.Product(in...)), beforeOnes(planes, rank)...)
		table := b.Add(b.Unsqueeze(b.Reshape(b.Add(bases, corners), dims...), len(dims)), steps)
		best := b.CallN(2, "aten::max.dim", b.Gather(raveled(b, x), 0, table), -1)
		return []lower.Value{best[0], b.Add(b.Reshape(corners, dims...), b.Gather(steps, 0, best[1]))}
	}
}

// fractionalStarts returns where count windows start, for each of the samples [planes, 1]. The last starts at last.
func fractionalStarts(b *lower.Builder, samples lower.Value, last, count sym.Expr) lower.Value {
	t, i := samples.Type(), b.Iota(count)
	spacing := b.Div(b.Const(t, last), b.Const(t, sym.Max(count.AddInt(-1), sym.Int(1))))
	place := func(at lower.Value) lower.Value { return b.Cast(b.Mul(at, spacing), dtype.Int64) }
	return b.Where(b.Less(i, count.AddInt(-1)), b.Sub(place(b.Add(b.Cast(i, t), samples)), place(samples)), last)
}
