// Package fourier lowers the discrete Fourier transforms and the short-time ones.
package fourier

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// The values of the argument normalization of aten::_fft_c2c and its kin.
const (
	unscaled = iota
	overRootOfLength
	overLength
)

// Rules returns the rules that need only opset 9.
func Rules() []sdk.Rule {
	rules := append(primitives(false),
		sdk.Lower("aten::stft", shortTime).Complex().Example("aten::stft(x: f32[B,64], n_fft=16, return_complex=True)"),
		sdk.Lower("aten::istft", inverseShortTime).Complex(),
		sdk.Lower("aten::fft_fftfreq", frequencies),
		sdk.Lower("aten::fft_rfftfreq", frequencies),
	)
	for _, f := range []function{
		{name: "fft"}, {name: "ifft", inverse: true},
		{name: "rfft", fromReal: true}, {name: "ihfft", fromReal: true, inverse: true},
		{name: "hfft", toReal: true}, {name: "irfft", toReal: true, inverse: true},
	} {
		for _, axes := range []string{"", "2", "n"} {
			rules = append(rules, sdk.Lower("aten::fft_"+f.name+axes, f.build).Complex())
		}
	}
	return rules
}

// OperatorRules returns the rules that use DFT and STFT. They decline where products are faster.
func OperatorRules() []sdk.Rule {
	return numeric.Since(17, append(primitives(true), sdk.Lower("aten::stft", shortTimeByOperator)))
}

// function is one of the transforms in torch.fft, over any number of axes.
type function struct {
	name string
	// Along the last of the axes, one side is real and the other holds half of a symmetric spectrum.
	fromReal, toReal bool
	inverse          bool
}

// build cuts or pads the input, and calls the operator that PyTorch does.
func (f function) build(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axes, lengths := f.readAxes(b, c, x)
	z := cplx.As(b, lower.FloatType(x.Type()), x)
	if len(axes) == 0 {
		c.Ignore("norm")
		return z.Complex().Value()
	}
	last := len(axes) - 1
	for i, axis := range axes {
		length := lengths[i]
		if f.toReal && i == last {
			length = halfSpectrum(length)
		}
		z = resized(b, z, axis, length)
	}
	switch scaling := f.readScaling(b, c); {
	case f.toReal && !f.inverse:
		z = z.Conj()
		fallthrough
	case f.toReal:
		return b.Call("aten::_fft_c2r", z.Value(), axes, scaling, lengths[last])
	case f.fromReal:
		spectrum := b.Call("aten::_fft_r2c", z.Value(), axes, scaling, true)
		if f.inverse {
			return cplx.Of(b, spectrum).Conj().Value()
		}
		return spectrum
	default:
		return b.Call("aten::_fft_c2c", z.Value(), axes, scaling, !f.inverse)
	}
}

// readAxes returns the axes to transform, and the length of the signal along each.
func (f function) readAxes(b *lower.Builder, c lower.Call, x lower.Value) (axes []int, lengths []sym.Expr) {
	lengths = c.Sizes(c.Arg(1))
	switch {
	case c.Has("dim"):
		axes = c.Axes("dim", x.Rank())
	case c.Has(c.Arg(1)):
		axes = lower.Axes(max(x.Rank()-len(lengths), 0), x.Rank())
	default:
		axes = lower.Axes(0, x.Rank())
	}
	if !c.Has(c.Arg(1)) {
		lengths = slices.Repeat(sym.Ints(-1), len(axes))
	}
	if len(lengths) != len(axes) {
		b.Fail("%d lengths do not fit %d axes", len(lengths), len(axes))
	}
	for i, axis := range axes {
		if !lengths[i].Is(-1) {
			continue
		}
		if lengths[i] = x.Dim(axis); f.toReal && i == len(axes)-1 {
			lengths[i] = lengths[i].AddInt(-1).MulInt(2)
		}
	}
	return axes, lengths
}

func (f function) readScaling(b *lower.Builder, c lower.Call) int {
	switch norm := cmp.Or(c.String("norm"), "backward"); {
	case norm == "ortho":
		return overRootOfLength
	case norm != "forward" && norm != "backward":
		b.Fail("the norm is %q, and not forward, backward or ortho", norm)
	case f.inverse == (norm == "backward"):
		return overLength
	}
	return unscaled
}

func frequencies(b *lower.Builder, c lower.Call) lower.Value {
	c.IgnorePlacement()
	n, t := c.Size("n"), c.Type("dtype", dtype.Float32)
	turns := b.Iota(halfSpectrum(n))
	if c.Name() == "aten::fft_fftfreq" {
		turns = b.Iota(n)
		turns = b.Where(b.Less(turns, n.AddInt(1).DivInt(2)), turns, b.Sub(turns, n))
	}
	wide := lower.ComputeType(t)
	return b.Cast(b.Div(b.Cast(turns, wide), b.Mul(b.Const(wide, n), c.Tensor("d"))), t)
}

// halfSpectrum counts the frequencies of a real signal that are not conjugates of others.
func halfSpectrum(length sym.Expr) sym.Expr { return length.DivInt(2).AddInt(1) }

// resized cuts an axis to a length, or pads it with zeros.
func resized(b *lower.Builder, z cplx.Tensor, axis int, length sym.Expr) cplx.Tensor {
	dims := z.Re.Dims()
	if dims[axis].Equal(length) {
		return z
	}
	missing := length.Sub(dims[axis])
	dims[axis] = length
	return z.Map(func(part lower.Value) lower.Value {
		return b.Declare(padded(b, part, axis, sym.Int(0), missing), z.Re.Type(), dims...)
	})
}

// padded adds zeros before and after an axis. A negative amount takes elements off.
func padded(b *lower.Builder, x lower.Value, axis int, before, after sym.Expr) lower.Value {
	if before.Is(0) && after.Is(0) {
		return x
	}
	return b.Call("aten::constant_pad_nd", x, append(make([]sym.Expr, 2*(x.Rank()-1-axis)), before, after))
}

// primitives returns the rules for the three operators that all the others are made of.
func primitives(withOperator bool) []sdk.Rule {
	build := func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		steps := readTransforms(c, x)
		if withOperator && !slices.ContainsFunc(steps, transform.suitsOperator) {
			b.Decline("products are faster than DFT at this length")
		}
		if x.Type().Real().Bits() < 32 {
			b.Decline("it is computed in complex32")
		}
		z, scaling := cplx.Of(b, x), c.Int("normalization")
		for _, t := range steps {
			t.scaling, t.byOperator = scaling, withOperator && t.suitsOperator()
			z = t.apply(b, z)
		}
		if c.Name() == "aten::_fft_c2r" {
			return z.Re
		}
		return z.Complex().Value()
	}
	return []sdk.Rule{
		sdk.Lower("aten::_fft_c2c", build).Complex(), sdk.Lower("aten::_fft_r2c", build), sdk.Lower("aten::_fft_c2r", build).Complex(),
	}
}

// readTransforms returns one transform for each axis of a primitive's call, in the order to apply them.
func readTransforms(c lower.Call, x lower.Value) (steps []transform) {
	toReal := c.Name() == "aten::_fft_c2r"
	inverse := toReal || c.Has("forward") && !c.Bool("forward")
	onesided := c.Has("onesided") && c.Bool("onesided")
	for _, axis := range c.Axes("dim", x.Rank()) {
		steps = append(steps, transform{axis: axis, length: x.Dim(axis), bins: x.Dim(axis), inverse: inverse})
	}
	if len(steps) == 0 {
		return nil
	}
	last := &steps[len(steps)-1]
	if toReal {
		last.length, last.bins, last.toReal = c.Size("last_dim_size"), c.Size("last_dim_size"), true
		return steps
	}
	if onesided {
		last.bins = halfSpectrum(last.length)
	}
	slices.Reverse(steps)
	return steps
}
