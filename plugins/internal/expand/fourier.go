package expand

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var fourier = []sdk.Rule{
	One("STFT", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		window, length := n.Input(2), n.Input(3)
		if length.IsNone() && window.IsNone() {
			b.Decline("it has neither a window nor a frame length")
		} else if !window.IsNone() {
			length = b.Size(window.Dim(0))
		}
		frame, hop := number(b, b.SizeOf(length), "frame length"), number(b, b.SizeOf(n.Input(1)), "frame step")
		return spectra(b, n.Input(0), frame, hop, window, n.Int("onesided") != 0)
	}),
	One("DFT", dft),
}

// spectra returns [batch, frames, bins, 2] for a signal [batch, length], or one with a last axis for its real and imaginary parts.
func spectra(b *lower.Builder, signal lower.Value, frame, hop int, window lower.Value, onesided bool) lower.Value {
	of := func(part lower.Value) lower.Value {
		named := lower.Named{"hop_length": hop, "window": window, "onesided": onesided, "return_complex": false}
		return b.Transpose(b.Call("aten::stft", part, frame, named), 0, 2, 1, 3)
	}
	if signal.Rank() == 2 {
		return of(signal)
	}
	result := of(b.Gather(signal, 2, 0))
	if number(b, signal.Dim(2), "last axis") == 2 { // i times (c + di) is -d + ci
		result = b.Add(result, b.Mul(b.Gather(of(b.Gather(signal, 2, 1)), 3, []int{1, 0}), b.Floats(signal.Type(), -1, 1)))
	}
	return result
}

func dft(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, axis := n.Input(0), n.Int("axis")
	if n.Version() >= 20 {
		if axis = -2; !n.Input(2).IsNone() {
			axis = number(b, b.SizeOf(n.Input(2)), "axis")
		}
	}
	last := x.Rank() - 1
	axis, z := lower.Axis(axis, x.Rank()), b.Gather(x, last, 0)
	if number(b, x.Dim(last), "last axis") == 2 {
		z = b.Complex(z, b.Gather(x, last, 1))
	}
	name, named := "fft", lower.Named{"dim": axis}
	if n.Int("onesided") != 0 {
		name = "r" + name
	}
	if n.Int("inverse") != 0 {
		name = "i" + name
	}
	if !n.Input(1).IsNone() {
		named["n"] = b.SizeOf(n.Input(1))
	}
	y := b.Call("aten::fft_"+name, z, named)
	if name == "irfft" {
		return b.Unsqueeze(y, last)
	}
	re, im := b.Parts(y)
	return b.Concat(last, b.Unsqueeze(re, last), b.Unsqueeze(im, last))
}
