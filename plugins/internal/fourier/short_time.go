package fourier

import (
	"cmp"
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// maxKernel is the longest frame whose windowed basis is stored, which takes its square in elements.
const maxKernel = 2048

// framing is how a short-time transform cuts a signal.
type framing struct {
	size, hop, width int
	// window has the size of a frame.
	window  cplx.Tensor
	scaling int
}

func readFraming(b *lower.Builder, c lower.Call, t dtype.Type) framing {
	f := framing{size: c.Int("n_fft")}
	f.hop, f.width = f.size/4, f.size
	if c.Has("hop_length") {
		f.hop = c.Int("hop_length")
	}
	if c.Has("win_length") {
		f.width = c.Int("win_length")
	}
	if f.hop < 1 || f.width < 1 || f.width > f.size {
		b.Fail("a hop of %d and a window of %d do not fit frames of %d", f.hop, f.width, f.size)
	}
	if c.Bool("normalized") {
		f.scaling = overRootOfLength
	}
	f.window = cplx.Of(b, b.Full(t.Real(), 1, size(f.width)))
	if c.Has("window") {
		f.window = cplx.As(b, t, c.Tensor("window"))
	}
	margin := f.size - f.width
	f.window = f.window.Map(func(part lower.Value) lower.Value { return padded(b, part, 0, size(margin/2), size(margin-margin/2)) })
	return f
}

func size(n int) sym.Expr { return sym.Int(int64(n)) }

// analysis is a call of aten::stft.
type analysis struct {
	framing
	// signal is [batch, samples], with its padding.
	signal cplx.Tensor
	bins   int
}

func readAnalysis(b *lower.Builder, c lower.Call) analysis {
	x := c.Tensor("self")
	t := lower.ComputeType(lower.ResultType(x, c.Tensor("window")))
	a := analysis{framing: readFraming(b, c, t)}
	mode, padding := "constant", 0
	if c.Has("pad_mode") {
		mode = c.String("pad_mode")
	}
	if align := c.Bool("align_to_window"); c.Has("center") && c.Bool("center") {
		padding = a.size / 2
	} else if align {
		padding = (a.size - a.width) / 2
	}
	batch := sym.Product(x.Dims()[:x.Rank()-1]...)
	a.signal = cplx.As(b, t, x).Map(func(part lower.Value) lower.Value {
		if padding > 0 {
			part = b.Call("aten::pad", b.Reshape(part, batch, size(1), x.Dim(-1)), []int{padding, padding}, mode)
		}
		return b.Reshape(part, batch, x.Dim(-1).Add(size(2*padding)))
	})
	onesided := !t.IsComplex()
	if c.Has("onesided") {
		onesided = c.Bool("onesided")
	}
	if a.bins = a.size; onesided {
		a.bins = a.size/2 + 1
	}
	return a
}

// result returns spectra [batch, bins, frames] as the call asks for them.
func (a analysis) result(b *lower.Builder, c lower.Call, spectra cplx.Tensor) lower.Value {
	x := c.Tensor("self")
	spectra = spectra.Reshape(append(x.Dims()[:x.Rank()-1], size(a.bins), spectra.Re.Dim(2))...)
	if c.Has("return_complex") && !c.Bool("return_complex") {
		return b.Cast(spectra.Pairs(), lower.ResultType(x, c.Tensor("window")).Real())
	}
	return spectra.Value()
}

// shortTime is a convolution with the windowed Fourier basis, which every opset and every chip has.
// Long frames, and those of a type that Conv lacks, are cut out and transformed.
func shortTime(b *lower.Builder, c lower.Call) lower.Value {
	a := readAnalysis(b, c)
	t := a.signal.Re.Type()
	if a.size > maxKernel || !b.Supports("Conv", t) || !a.signal.IsReal() || !a.window.IsReal() {
		frames := cplx.Of(b, b.Call("aten::unfold", a.signal.Value(), 1, a.size, a.hop)).Mul(a.window)
		spectra := cplx.Of(b, b.Call("aten::_fft_c2c", frames.Value(), []int{2}, a.scaling, true))
		return a.result(b, c, resized(b, spectra, 2, size(a.bins)).Transpose(0, 2, 1))
	}
	scale := 1.0
	if a.scaling == overRootOfLength {
		scale /= math.Sqrt(float64(a.size))
	}
	basis := slices.Concat(powers(int64(a.bins), int64(a.size), int64(a.size), -1, scale))
	kernels := b.Mul(b.Tensor(onnx.FloatTensor(t, []int64{int64(2 * a.bins), 1, int64(a.size)}, basis)), a.window.Re)
	parts := b.Split(b.Call("aten::conv1d", b.Unsqueeze(a.signal.Re, 1), kernels, nil, []int{a.hop}), 1, size(a.bins), size(a.bins))
	return a.result(b, c, cplx.New(b, parts[0], parts[1]))
}

func shortTimeByOperator(b *lower.Builder, c lower.Call) lower.Value {
	if !isLongPowerOfTwo(int64(c.Int("n_fft"))) {
		b.Decline("a convolution is faster than STFT at this length")
	}
	a := readAnalysis(b, c)
	window := a.window.Re
	if a.scaling == overRootOfLength {
		window = b.Div(window, math.Sqrt(float64(a.size)))
	}
	pairs := b.Op("STFT", b.Unsqueeze(a.signal.Re, 2), a.hop, window, lower.Attrs{"onesided": a.bins < a.size})
	return a.result(b, c, cplx.FromPairs(b, pairs).Transpose(0, 2, 1))
}

func inverseShortTime(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	if !x.Type().IsComplex() {
		b.Fail("the spectrogram is not complex")
	}
	f := readFraming(b, c, x.Type())
	c.Ignore("onesided") // of a real signal, only the first half of the frequencies is read either way
	batch, count, scaling := x.Dims()[:x.Rank()-2], x.Dim(-1), cmp.Or(f.scaling, overLength)
	spectra := cplx.Of(b, x).Reshape(sym.Product(batch...), x.Dim(-2), count).Transpose(0, 2, 1).Value()
	var frames lower.Value
	if c.Bool("return_complex") {
		frames = b.Call("aten::_fft_c2c", spectra, []int{2}, scaling, false)
	} else {
		frames = b.Call("aten::_fft_c2r", spectra, []int{2}, scaling, f.size)
	}

	start, length := 0, count.AddInt(-1).Mul(size(f.hop)).Add(size(f.size))
	available := length
	if c.Bool("center") {
		start = f.size / 2
		available, length = length.Sub(size(start)), length.Sub(size(2*start))
	}
	if c.Has("length") {
		length = c.Size("length")
	}
	join := func(frames lower.Value) lower.Value {
		return b.Narrow(f.overlapAdd(b, frames), 1, start, sym.Min(length, available))
	}
	envelope := f.window.Mul(f.window).Map(func(part lower.Value) lower.Value { return join(b.Expand(part, size(1), count, size(f.size))) })
	signal := cplx.Of(b, frames).Mul(f.window).Map(join).Div(envelope)
	return resized(b, signal, 1, length).Reshape(append(batch, length)...).Value()
}

// overlapAdd adds frames [batch, count, size], each a hop after the last. The result may end in zeros.
func (f framing) overlapAdd(b *lower.Builder, frames lower.Value) lower.Value {
	batch, count, hop, hops := frames.Dim(0), frames.Dim(1), size(f.hop), size((f.size+f.hop-1)/f.hop)
	frames = padded(b, frames, 2, size(0), hops.Mul(hop).Sub(size(f.size)))
	// Row i holds hop i of each frame. Reading the rows one hop shorter than they are shifts it by i.
	rows := padded(b, b.Transpose(b.Reshape(frames, batch, count, hops, hop), 0, 2, 1, 3), 2, size(0), hops)
	length := count.Add(hops).AddInt(-1).Mul(hop)
	flat := b.Narrow(b.Reshape(rows, batch, hops.Mul(length.Add(hop))), 1, 0, hops.Mul(length))
	return b.Reduce("ReduceSum", b.Reshape(flat, batch, hops, length), []int{1}, false)
}
