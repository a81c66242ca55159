package main

import (
	"math"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

var fourier = []sdk.Rule{
	sdk.Lower("aten::stft", shortTimeFourier),
	sdk.Lower("aten::fft_fftshift", spectrumShift(1)),
	sdk.Lower("aten::fft_ifftshift", spectrumShift(-1)),
}

// maxFourierSize is the longest frame whose basis is stored, which takes its square in elements.
const maxFourierSize = 4096

// shortTimeFourier is a convolution with the windowed Fourier basis, which every opset and every chip has.
func shortTimeFourier(b *lower.Builder, c lower.Call) lower.Value {
	x, size := c.Tensor("self"), c.Int("n_fft")
	if c.Bool("return_complex") || c.Bool("align_to_window") || size > maxFourierSize {
		b.Decline("it needs return_complex=False, no align_to_window and an n_fft of at most %d", maxFourierSize)
	}
	t, batch := lower.ComputeType(x.Type()), x.Dims()[:x.Rank()-1]
	hop, width, bins, scale := size/4, size, size/2+1, 1.0
	if c.Has("hop_length") {
		hop = c.Int("hop_length")
	}
	if c.Has("win_length") {
		width = c.Int("win_length")
	}
	if c.Has("onesided") && !c.Bool("onesided") {
		bins = size
	}
	if c.Bool("normalized") {
		scale /= math.Sqrt(float64(size))
	}
	signal := b.Reshape(b.Cast(x, t), sym.Product(batch...), sym.Int(1), x.Dim(-1))
	if c.Has("center") && c.Bool("center") {
		signal = b.Call("aten::pad", signal, []int{size / 2, size / 2}, c.String("pad_mode"))
	}
	c.Ignore("pad_mode")

	window := b.Full(t, 1, sym.Int(int64(width)))
	if c.Has("window") {
		window = b.Cast(c.Tensor("window"), t)
	}
	margin := int64(size - width)
	window = constantPadded(b, window, sym.Ints(margin/2), sym.Ints(margin-margin/2), 0)
	basis := make([]float64, 0, 2*bins*size)
	for bin := range bins {
		for _, part := range []func(float64) float64{math.Cos, math.Sin} {
			for n := range size {
				basis = append(basis, scale*part(-2*math.Pi*float64(bin*n%size)/float64(size)))
			}
		}
	}
	kernels := b.Mul(b.Tensor(onnx.FloatTensor(t, []int64{int64(2 * bins), 1, int64(size)}, basis)), window)
	spectrum := b.Call("aten::conv1d", signal, kernels, nil, []int{hop})
	spectrum = b.Reshape(spectrum, append(batch, sym.Int(int64(bins)), sym.Int(2), spectrum.Dim(2))...)
	return b.Cast(swappedAxes(b, spectrum, len(batch)+1, len(batch)+2), x.Type())
}

func spectrumShift(direction int64) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		axes, shifted := lower.Axes(0, x.Rank()), x
		if c.Has("dim") {
			axes = c.Axes("dim", x.Rank())
		}
		for _, axis := range axes {
			shifted = rolled(b, shifted, axis, x.Dim(axis), x.Dim(axis).DivInt(2).MulInt(direction))
		}
		return shifted
	}
}
