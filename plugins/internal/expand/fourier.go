package expand

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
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

// dft is a short-time transform with one frame. The inverse is the conjugate of the transform of the conjugate, over the length.
func dft(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, axis := n.Input(0), n.Int("axis")
	if n.Version() >= 20 {
		if axis = -2; !n.Input(2).IsNone() {
			axis = number(b, b.SizeOf(n.Input(2)), "axis")
		}
	}
	inverse, onesided := n.Int("inverse") != 0, n.Int("onesided") != 0
	if inverse && onesided {
		b.Decline("the inverse of a one-sided transform is not expanded")
	}
	axis = lower.Axis(axis, x.Rank())
	given := number(b, x.Dim(axis), "length")
	length := given
	if !n.Input(1).IsNone() {
		length = number(b, b.SizeOf(n.Input(1)), "length")
	}
	x = b.MoveAxis(x, axis, -2)
	dims, last := x.Dims(), x.Rank()-2
	x = b.Narrow(surround(b, x, last, dims, size(0), size(max(length-given, 0)), nil), last, 0, length)
	conjugate := b.Floats(x.Type(), 1, -1)
	if inverse && dims[last+1].Is(2) {
		x = b.Mul(x, conjugate)
	}
	y := spectra(b, b.Reshape(x, sym.Product(dims[:last]...), size(length), dims[last+1]), length, length, lower.Value{}, onesided)
	if inverse {
		y = b.Div(b.Mul(y, conjugate), length)
	}
	return b.MoveAxis(b.Reshape(y, slices.Concat(dims[:last], y.Dims()[2:])...), -2, axis)
}
