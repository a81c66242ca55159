package layer

import (
	"math"
	"strconv"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Filter is how a resize weighs the input around a position.
type Filter int

// The filters. Those from SmoothLinear on are antialiased: they widen as the image shrinks.
const (
	Nearest Filter = iota
	NearestExact
	Linear
	Cubic
	SmoothLinear
	SmoothCubic
	SmoothLanczos
	Area
)

// Resize is a call of one of PyTorch's upsample operators.
type Resize struct {
	Input        lower.Value
	Filter       Filter
	AlignCorners bool
	// Axes describes the axes after batch and channels.
	Axes []ResizeAxis
}

// ResizeAxis is what happens to one axis.
type ResizeAxis struct {
	In, Out sym.Expr
	// Scale is the factor that places the samples, which Out/In only comes near. It is 0 where the sizes place them.
	Scale float64
}

// ResizeRules returns the rules of all upsample operators, made from one function.
func ResizeRules(since int, build func(*lower.Builder, Resize) lower.Value) []sdk.Rule {
	var rules []sdk.Rule
	add := func(name string, filter Filter) {
		rule := func(b *lower.Builder, c lower.Call) lower.Value { return build(b, readResize(b, c, filter)) }
		for _, overload := range []string{".default", ".vec"} {
			rules = append(rules, sdk.Lower("aten::"+name+overload, rule).Since(since))
		}
	}
	for i, linear := range []string{"linear", "bilinear", "trilinear"} {
		rank := strconv.Itoa(i+1) + "d"
		add("upsample_nearest"+rank, Nearest)
		add("_upsample_nearest_exact"+rank, NearestExact)
		add("upsample_"+linear+rank, Linear)
	}
	add("upsample_bicubic2d", Cubic)
	add("_upsample_bilinear2d_aa", SmoothLinear)
	add("_upsample_bicubic2d_aa", SmoothCubic)
	add("_upsample_lanczos2d_aa", SmoothLanczos)
	add("_upsample_inter_area2d", Area)
	return rules
}

func readResize(b *lower.Builder, c lower.Call, filter Filter) Resize {
	r := Resize{Input: c.Tensor(c.Arg(0)), Filter: filter}
	r.AlignCorners = c.Has("align_corners") && c.Bool("align_corners")
	if filter > NearestExact && !r.Input.Type().IsFloat() {
		b.Decline("PyTorch interpolates %s in fixed point, which ONNX cannot match; convert to float first", r.Input.Type())
	}
	rank, sizes := r.Input.Rank()-2, c.Sizes("output_size")
	if rank < 1 || rank > 3 {
		b.Fail("cannot resize a tensor of rank %d", r.Input.Rank())
	}
	scales := readScales(c, rank)
	if len(scales) != rank || len(sizes) != rank && (len(sizes) > 0 || !c.Has("scale_factors")) {
		b.Fail("a size or a scale factor is needed for each of %d axes", rank)
	}
	for i, in := range r.Input.Dims()[2:] {
		a := ResizeAxis{In: in, Scale: max(scales[i], 0)}
		if len(sizes) > 0 {
			a.Out = sizes[i]
		} else {
			a.Out = scaledSize(b, in, a.Scale)
		}
		if r.AlignCorners || a.Scale == 1 && a.In.Equal(a.Out) || a.sizesGiveScale() {
			a.Scale = 0
		}
		r.Axes = append(r.Axes, a)
	}
	return r
}

// sizesGiveScale reports whether fixed sizes place the samples just as the scale does. They are then the safer thing to
// write, since tools differ on the size that a scale such as 0.7 gives.
func (a ResizeAxis) sizesGiveScale() bool {
	in, fixedIn := a.In.Const()
	out, fixedOut := a.Out.Const()
	return fixedIn && fixedOut && a.Scale != 0 && float32(1/a.Scale) == float32(in)/float32(out)
}

func readScales(c lower.Call, rank int) []float64 {
	if c.Has("scale_factors") {
		return c.Floats("scale_factors")
	}
	scales := make([]float64, rank)
	for i, name := range [][]string{{"scales"}, {"scales_h", "scales_w"}, {"scales_d", "scales_h", "scales_w"}}[rank-1] {
		if c.Has(name) {
			scales[i] = c.Float(name)
		}
	}
	return scales
}

// scaleSteps is the denominator of the scales whose product with a size is exact in float32.
const scaleSteps = 256

func isExactScale(scale float64) bool {
	return scale > 0 && scale < 1<<16 && scale*scaleSteps == math.Floor(scale*scaleSteps)
}

// scaledSize multiplies in float64 and rounds down, as PyTorch does.
func scaledSize(b *lower.Builder, in sym.Expr, scale float64) sym.Expr {
	if n, ok := in.Const(); ok {
		return sym.Int(int64(float64(n) * scale))
	}
	if isExactScale(scale) {
		return in.MulInt(int64(scale * scaleSteps)).DivInt(scaleSteps)
	}
	return b.SizeOf(b.Mul(b.Const(dtype.Float64, in), scale))
}

// Factor returns the constant by which ONNX's Resize gets both this axis's size and the places of its samples, if there is one.
func (a ResizeAxis) Factor() (float64, bool) {
	in, fixedIn := a.In.Const()
	out, fixedOut := a.Out.Const()
	switch {
	case a.Scale == 0 && fixedIn && fixedOut:
		factor := float64(out) / float64(in)
		return factor, isExactScale(factor)
	case a.Scale == 0:
		ratio, _ := a.Out.ExactDiv(a.In)
		factor, fixed := ratio.Const()
		return float64(factor), fixed && factor > 0
	case fixedIn && fixedOut:
		// ONNX Runtime multiplies in float32, and onnx's checker in float64.
		return a.Scale, int64(float32(in)*float32(a.Scale)) == out && int64(float64(in)*float64(float32(a.Scale))) == out
	default:
		return a.Scale, isExactScale(a.Scale) && a.In.MulInt(int64(a.Scale*scaleSteps)).DivInt(scaleSteps).Equal(a.Out)
	}
}

// Factors returns the Factor of every axis of the input, if all have one.
func (r Resize) Factors() ([]float64, bool) {
	factors := []float64{1, 1}
	for _, a := range r.Axes {
		factor, ok := a.Factor()
		if !ok {
			return nil, false
		}
		factors = append(factors, factor)
	}
	return factors, true
}

// Dims returns the dims of the result.
func (r Resize) Dims() []sym.Expr {
	dims := r.Input.Dims()
	for i, a := range r.Axes {
		dims[2+i] = a.Out
	}
	return dims
}

// MayRoundTo reports whether a scale a little above a whole factor may give just the size that the factor gives.
// Some kernels then go by the factor.
func (a ResizeAxis) MayRoundTo(factor int64) bool {
	excess := a.Scale - float64(factor)
	return factor > 0 && excess > 0 && excess < 0.5 && a.In.MulInt(factor).Eq(a.Out) != sym.No
}

// NearestAgrees reports whether Resize picks the elements that PyTorch does. One divides by the scale and the other
// multiplies by its inverse, both in float32, so a position on the border of two elements can fall either way.
func (r Resize) NearestAgrees() bool {
	// Rounding errors depend only on the mantissa, so this many positions stand for an axis of any length.
	const positions = 1 << 13
	var offset float32
	if r.Filter == NearestExact {
		offset = 0.5
	}
	for _, a := range r.Axes {
		factor, constant := a.Factor()
		in, fixedIn := a.In.Const()
		out, fixedOut := a.Out.Const()
		scale, step := float32(factor), float32(1/factor)
		wide := float64(scale) // as onnx's reference evaluator has it
		if a.Scale == 0 && fixedIn && fixedOut {
			scale, step, wide = float32(out)/float32(in), float32(in)/float32(out), float64(out)/float64(in)
		} else if !constant {
			return false
		}
		if !fixedOut {
			out = positions
		}
		for i := range min(out, 1<<24) {
			if at := float32(i) + offset; int64(at*step) != int64(at/scale) || int64(at*step) != int64(float64(at)/wide) {
				return false
			}
		}
	}
	return true
}

// Repeats returns the Factors of a resize that only repeats each element, which is all that opsets 9 and 10 define well.
func (r Resize) Repeats() ([]float64, bool) {
	factors, ok := r.Factors()
	for _, factor := range factors {
		ok = ok && factor == math.Floor(factor)
	}
	return factors, ok && r.Filter <= NearestExact && r.NearestAgrees()
}
