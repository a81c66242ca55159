package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var pooling = []sdk.Rule{
	sdk.Lower("aten::avg_pool1d.default", avgPool(1)),
	sdk.Lower("aten::avg_pool2d.default", avgPool(2)).Example("aten::avg_pool2d(x: f32[B,3,8,8], kernel_size=[2,2])"),
	sdk.Lower("aten::avg_pool3d.default", avgPool(3)),
	sdk.Lower("aten::max_pool1d.default", maxPool(1)),
	sdk.Lower("aten::max_pool2d.default", maxPool(2)),
	sdk.Lower("aten::max_pool3d.default", maxPool(3)),
	sdk.Lower("aten::max_pool1d_with_indices.default", maxPool(1)),
	sdk.Lower("aten::max_pool2d_with_indices.default", maxPool(2)),
	sdk.Lower("aten::max_pool3d_with_indices.default", maxPool(3)),
	sdk.Lower("aten::max_unpool2d.default", maxUnpool),
	sdk.Lower("aten::max_unpool3d.default", maxUnpool),
}

// poolWindow is how a kernel slides over the last axes of a tensor.
type poolWindow struct {
	in                       []sym.Expr
	kernel, stride, dilation []int
	// after includes what ceil_mode adds. ONNX's own ceil_mode counts windows differently from one opset to the next.
	before, after []int
}

func readPoolWindow(b *lower.Builder, c lower.Call, in []sym.Expr) poolWindow {
	rank := len(in)
	w := poolWindow{
		in: in, kernel: c.IntsN("kernel_size", rank), stride: c.IntsN("stride", rank), before: c.IntsN("padding", rank),
		dilation: slices.Repeat([]int{1}, rank),
	}
	if len(w.stride) == 0 {
		w.stride = w.kernel
	}
	if c.Has("dilation") {
		w.dilation = c.IntsN("dilation", rank)
	}
	if sizes := slices.Concat(w.kernel, w.stride, w.dilation); len(sizes) != 3*rank || len(w.before) != rank || slices.Min(sizes) < 1 {
		b.Fail("each of %d axes needs a padding, and a positive kernel size, stride and dilation", rank)
	}
	w.after = slices.Clone(w.before)
	if !c.Has("ceil_mode") || !c.Bool("ceil_mode") {
		return w
	}
	for i := range in {
		// This much lets in one window that overhangs, but none that starts past the input, at any size.
		w.after[i] = min(w.before[i]+w.stride[i], w.extent(i)) - 1
		if unused, ok := w.slack(i).ModInt(int64(w.stride[i])).Const(); ok {
			w.after[i] = max(w.before[i], w.after[i]-int(unused))
		}
	}
	return w
}

func (w poolWindow) extent(i int) int { return (w.kernel[i]-1)*w.dilation[i] + 1 }

// slack is how far the window can move along a padded axis.
func (w poolWindow) slack(i int) sym.Expr {
	return w.in[i].AddInt(int64(w.before[i] + w.after[i] - w.extent(i)))
}

// count is the number of windows along an axis.
func (w poolWindow) count(i int) sym.Expr { return w.slack(i).DivInt(int64(w.stride[i])).AddInt(1) }

func (w poolWindow) attrs() lower.Attrs {
	return lower.Attrs{"kernel_shape": w.kernel, "strides": w.stride, "pads": slices.Concat(w.before, w.after)}
}

// poolInput returns the tensor to pool, the axes that ONNX needs added to it, and the dims that are pooled.
func poolInput(b *lower.Builder, c lower.Call, rank int) (x lower.Value, added []int, in []sym.Expr) {
	x = c.Tensor("self")
	added = missingBatch(b, x, rank+2)
	return x, added, x.Dims()[x.Rank()-rank:]
}

// padLastAxes adds zeros at both ends of the last axes of a tensor of that rank.
func padLastAxes(b *lower.Builder, x lower.Value, rank int, amounts []int) lower.Value {
	pads := make([]sym.Expr, rank)
	for i, amount := range amounts {
		pads[rank-len(amounts)+i] = sym.Int(int64(amount))
	}
	return b.Pad(x, "constant", pads, pads, 0)
}

func avgPool(rank int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, added, in := poolInput(b, c, rank)
		if !x.Type().IsFloat() {
			b.Decline("AveragePool does not take %s", x.Type())
		}
		w, countPadding, override := readPoolWindow(b, c, in), c.Bool("count_include_pad"), c.Has("divisor_override")
		x = b.Unsqueeze(x, added...)
		if countPadding || override {
			// The padding becomes input. It counts where an overhang does not, and some runtimes ignore count_include_pad.
			x = padLastAxes(b, x, rank+2, w.before)
			for i := range rank {
				w.before[i], w.after[i] = 0, w.after[i]-w.before[i]
			}
		}
		y := b.Op("AveragePool", x, w.attrs(), lower.Attrs{"count_include_pad": override})
		if override {
			factor := 1 / c.Float("divisor_override")
			for _, k := range w.kernel {
				factor *= float64(k)
			}
			y = b.Mul(y, factor)
		}
		return b.Squeeze(y, added...)
	}
}

func maxPool(rank int) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		x, added, in := poolInput(b, c, rank)
		return maxOverWindow(b, c, x, added, readPoolWindow(b, c, in))
	}
}

// maxOverWindow returns the maxima, and their positions in the pooled axes if the call has a second result.
func maxOverWindow(b *lower.Builder, c lower.Call, x lower.Value, added []int, w poolWindow) []lower.Value {
	fits := x.Type().IsFloat() || b.Supports("MaxPool", x.Type())
	for i, d := range w.dilation {
		// ONNX Runtime compares the padding with the kernel before dilation, and has no -inf for a window of padding alone.
		fits = fits && w.after[i] < w.kernel[i] && (d == 1 || b.Opset() >= 10) && w.canMiss(i) == sym.No
	}
	if !fits {
		return maxOverGatheredWindow(b, c, x, w)
	}
	results := make([]lower.Value, c.Results())
	attrs := w.attrs()
	if b.Opset() >= 10 {
		attrs["dilations"] = w.dilation
	}
	if x = b.Unsqueeze(x, added...); !c.Wanted(1) {
		results[0] = b.Squeeze(b.Op("MaxPool", x, attrs), added...)
		return results
	}
	// ONNX counts positions through the whole tensor, and PyTorch within a channel.
	pooled, plane := b.OpN(2, "MaxPool", x, attrs), sym.Product(w.in...)
	positions := b.Sub(pooled[1], b.Mul(b.Div(pooled[1], plane), plane))
	return []lower.Value{b.Squeeze(pooled[0], added...), b.Squeeze(positions, added...)}
}

// canMiss tells whether an axis is so short that a dilated window can step over all of it.
func (w poolWindow) canMiss(i int) sym.Truth {
	if w.before[i] == 0 || w.dilation[i] == 1 {
		return sym.No
	}
	return w.in[i].Less(sym.Int(int64(w.dilation[i])))
}

func maxUnpool(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("stride", "padding") // they only served to work out the size
	out := c.Sizes("output_size")
	x, _, in := poolInput(b, c, len(out))
	outer := x.Dims()[:x.Rank()-len(out)]
	flat := func(dims []sym.Expr) []sym.Expr { return append(slices.Clip(outer), sym.Product(dims...)) }
	zeros := b.Full(x.Type(), 0, flat(out)...)
	y := b.Call("aten::scatter.src", zeros, len(outer), b.Reshape(c.Tensor("indices"), flat(in)...), b.Reshape(x, flat(in)...))
	return b.Reshape(y, slices.Concat(outer, out)...)
}
