package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var convolutions = []sdk.Rule{
	sdk.Lower("aten::conv1d.default", conv),
	sdk.Lower("aten::conv2d.default", conv).Example("aten::conv2d(x: f32[B,3,H,W], w: f32[4,3,3,3])"),
	sdk.Lower("aten::conv3d.default", conv),
	sdk.Lower("aten::conv1d.padding", convNamedPadding),
	sdk.Lower("aten::conv2d.padding", convNamedPadding),
	sdk.Lower("aten::conv3d.padding", convNamedPadding),
	sdk.Lower("aten::_convolution_mode.default", convNamedPadding),
	sdk.Lower("aten::conv_transpose1d.default", convTranspose),
	sdk.Lower("aten::conv_transpose2d.input", convTranspose),
	sdk.Lower("aten::conv_transpose3d.input", convTranspose),
	sdk.Lower("aten::convolution.default", convolution),
	sdk.Lower("aten::_convolution.default", convolution),
	sdk.Lower("aten::_convolution.deprecated", convolution),
	sdk.Lower("aten::conv_tbc.default", convTBC),
}

func convolution(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("benchmark", "deterministic", "cudnn_enabled", "allow_tf32")
	if c.Bool("transposed") {
		return convTranspose(b, c)
	}
	c.Ignore("output_padding")
	return conv(b, c)
}

func conv(b *lower.Builder, c lower.Call) lower.Value {
	padding := perConvAxis(b, c, "padding", 0)
	return convolve(b, c, "Conv", c.Tensor("bias"), lower.Attrs{"pads": slices.Concat(padding, padding)})
}

func convNamedPadding(b *lower.Builder, c lower.Call) lower.Value {
	dilation := perConvAxis(b, c, "dilation", 1)
	pads := make([]int, 2*len(dilation))
	switch mode := c.String("padding"); mode {
	case "valid":
	case "same":
		kernel, ok := sym.Consts(c.Tensor("weight").Dims()[2:])
		if !ok {
			b.Decline("padding \"same\" needs a kernel of constant size")
		}
		for i, k := range kernel {
			total := dilation[i] * int(k-1)
			pads[i], pads[len(kernel)+i] = total/2, total-total/2
		}
	default:
		b.Fail("padding is %q, but must be \"valid\" or \"same\"", mode)
	}
	return convolve(b, c, "Conv", c.Tensor("bias"), lower.Attrs{"pads": pads})
}

func convTranspose(b *lower.Builder, c lower.Call) lower.Value {
	padding, extra := perConvAxis(b, c, "padding", 0), perConvAxis(b, c, "output_padding", 0)
	rank, bias := c.Tensor("input").Rank(), c.Tensor("bias")
	after, grown, grows := slices.Clone(padding), make([]sym.Expr, rank), false
	for i, stride := range perConvAxis(b, c, "stride", 1) {
		// ONNX Runtime takes less output padding than the stride. The rest crops less, and then adds what only the bias reaches.
		excess := max(extra[i]-stride+1, 0)
		extra[i], after[i] = extra[i]-excess, max(padding[i]-excess, 0)
		if at := rank - len(padding) + i; excess > padding[i] && at >= 0 {
			grown[at], grows = sym.Int(int64(excess-padding[i])), true
		}
	}
	attrs := lower.Attrs{"pads": slices.Concat(padding, after), "output_padding": extra}
	if !grows {
		return convolve(b, c, "ConvTranspose", bias, attrs)
	}
	y := b.Pad(convolve(b, c, "ConvTranspose", lower.Value{}, attrs), "constant", make([]sym.Expr, rank), grown, 0)
	if bias.IsNone() {
		return y
	}
	return b.Add(y, b.Unsqueeze(bias, lower.Axes(1, 1+len(padding))...))
}

// perConvAxis reads a list with a value for each spatial axis of the weight.
func perConvAxis(b *lower.Builder, c lower.Call, name string, otherwise int) []int {
	rank := c.Tensor("weight").Rank() - 2
	if rank < 1 {
		b.Fail("the weight has rank %d, and needs at least 3", rank+2)
	}
	if values := c.IntsN(name, rank); len(values) > 0 {
		return values
	}
	return slices.Repeat([]int{otherwise}, rank)
}

func convolve(b *lower.Builder, c lower.Call, op string, bias lower.Value, attrs lower.Attrs) lower.Value {
	x, weight := c.Tensor("input"), c.Tensor("weight")
	if weight.Count().Is(0) {
		b.Decline("%s takes no empty weight", op)
	}
	attrs["strides"], attrs["dilations"] = perConvAxis(b, c, "stride", 1), perConvAxis(b, c, "dilation", 1)
	attrs["group"], attrs["kernel_shape"] = c.Int("groups"), kernelAttribute(weight.Dims()[2:])
	added := missingBatch(b, x, weight.Rank())
	return b.Squeeze(b.Op(op, b.Unsqueeze(x, added...), weight, bias, attrs), added...)
}

// kernelAttribute returns kernel_shape, or nil if the weight alone can tell it.
func kernelAttribute(kernel []sym.Expr) any {
	if _, constant := sym.Consts(kernel); constant {
		return kernel
	}
	return nil
}

// missingBatch returns the axes to insert so that x, which may lack its batch axis, has that rank.
func missingBatch(b *lower.Builder, x lower.Value, rank int) []int {
	if x.Rank() != rank && x.Rank() != rank-1 {
		b.Fail("the input has rank %d, and not %d or %d", x.Rank(), rank-1, rank)
	}
	return lower.Axes(0, rank-x.Rank())
}

// convTBC convolves [time, batch, channels] with a weight of [kernel, in, out].
func convTBC(b *lower.Builder, c lower.Call) lower.Value {
	x, weight := b.Transpose(c.Tensor("self"), 1, 2, 0), b.Transpose(c.Tensor("weight"), 2, 1, 0)
	y := b.Call("aten::conv1d", x, weight, c.Tensor("bias"), lower.Named{"padding": []int{c.Int("pad")}})
	return b.Transpose(y, 2, 0, 1)
}
