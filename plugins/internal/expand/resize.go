package expand

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

const transformation = "coordinate_transformation_mode"

// resize is a Resize or an Upsample of any version, in the terms of opset 13. Its lists cover all axes, or are None.
type resize struct {
	x, roi, scales, sizes    lower.Value
	mode, placement, nearest string
}

func readResize(b *lower.Builder, n *lower.MatchedNode) resize {
	r := resize{x: n.Input(0), mode: n.String("mode"), placement: n.String(transformation), nearest: n.String("nearest_mode")}
	if n.Op() == "Upsample" || n.Version() < 11 {
		return readOldResize(b, n, r)
	}
	if r.placement == "tf_half_pixel_for_nn" && r.mode == "nearest" && r.nearest == "floor" {
		r.placement, r.nearest = "half_pixel", "round_prefer_ceil" // the same positions, less a half
	}
	if r.placement == "tf_crop_and_resize" {
		r.roi = n.Input(1)
	}
	if r.sizes = n.Input(3); isAbsent(r.sizes) {
		r.scales, r.sizes = n.Input(2), lower.Value{}
	}
	if len(n.Ints("axes")) > 0 {
		r.coverAllAxes(b, axesOf(n))
	}
	return r
}

// readOldResize follows ONNX Runtime where opset 10 does not say which element is nearest.
func readOldResize(b *lower.Builder, n *lower.MatchedNode, r resize) resize {
	r.placement, r.nearest, r.scales = "asymmetric", "floor", n.Input(1)
	if a := n.Attr("scales"); a != nil {
		var scales []float64
		for _, scale := range a.GetFloats() {
			scales = append(scales, float64(scale))
		}
		r.scales = b.Floats(dtype.Float32, scales...)
	}
	if n.Op() == "Resize" && r.mode == "nearest" {
		scales, known := r.scales.Fact().Floats()
		if !known || slices.Min(scales) < 1 && slices.Max(scales) > 1 {
			b.Decline("at opset 10, Resize rounds up where it shrinks and down where it grows, so it must be known to do only one")
		} else if slices.Min(scales) < 1 {
			r.nearest = "ceil"
		}
	}
	return r
}

func (r *resize) coverAllAxes(b *lower.Builder, axes []int) {
	rank := r.x.Rank()
	// spread picks for each axis either its entry in given, or that in unchanged.
	spread := func(given, unchanged lower.Value, halves int) lower.Value {
		picks := lower.Axes(halves*len(axes), halves*(len(axes)+rank))
		for half := range halves {
			for i, axis := range axes {
				picks[half*rank+axis] = half*len(axes) + i
			}
		}
		return b.Gather(b.Concat(0, given, b.Cast(unchanged, given.Type())), 0, picks)
	}
	ones := slices.Repeat([]float64{1}, rank)
	if r.scales.IsNone() {
		r.sizes = spread(r.sizes, b.Sizes(r.x.Dims()...), 1)
	} else {
		r.scales = spread(r.scales, b.Floats(dtype.Float32, ones...), 1)
	}
	if !r.roi.IsNone() {
		r.roi = spread(r.roi, b.Floats(dtype.Float32, append(make([]float64, rank), ones...)...), 2)
	}
}

func respellResize(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if n.Op() == "Resize" && min(n.Version(), b.Opset()) >= 19 {
		return b.Respell(n, changes)
	}
	r := readResize(b, n)
	needs(b, n, 19, r.placement, r.placement == "half_pixel_symmetric")
	if b.Opset() >= 13 && r.placement == "tf_half_pixel_for_nn" {
		b.Decline("Resize has tf_half_pixel_for_nn only below opset 13")
	}
	if b.Opset() < 11 {
		return []lower.Value{r.asOld(b, n)}
	}
	if n.Op() == "Resize" && min(n.Version(), b.Opset()) >= 18 {
		return b.Respell(n, changes)
	}
	attrs := lower.Attrs{"mode": r.mode, transformation: r.placement, "nearest_mode": r.nearest}
	for _, name := range []string{"cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias", "keep_aspect_ratio_policy"} {
		if a := n.Attr(name); a != nil {
			attrs[name] = a
		}
	}
	for _, list := range []*lower.Value{&r.roi, &r.scales} {
		if list.IsNone() && b.Opset() < 13 { // not yet optional
			*list = b.Floats(dtype.Float32)
		}
	}
	return []lower.Value{b.Op("Resize", r.x, r.roi, r.scales, r.sizes, attrs)}
}

// factors returns the scale of each axis, if it is known.
func (r resize) factors(n *lower.MatchedNode) ([]float64, bool) {
	if !r.scales.IsNone() && len(n.Ints("axes")) == 0 {
		return r.scales.Fact().Floats()
	}
	factors := slices.Repeat([]float64{1}, r.x.Rank())
	if !r.scales.IsNone() {
		given, known := n.Input(2).Fact().Floats()
		if !known || len(given) != len(axesOf(n)) {
			return nil, false
		}
		for i, axis := range axesOf(n) {
			factors[axis] = given[i]
		}
		return factors, true
	}
	for i, in := range r.x.Dims() {
		ratio, _ := n.Result().Dim(i).ExactDiv(in)
		whole, known := ratio.Const()
		if !known {
			return nil, false
		}
		factors[i] = float64(whole)
	}
	return factors, true
}

// repeats reports whether the resize only repeats each element, by these factors.
func (r resize) repeats(factors []float64) bool {
	whole := !slices.ContainsFunc(factors, func(f float64) bool { return f < 1 || f != math.Floor(f) })
	centred := (r.placement == "half_pixel" || r.placement == "pytorch_half_pixel") && r.nearest != "floor" && r.nearest != "ceil"
	return r.mode == "nearest" && whole && (centred || r.placement == "asymmetric" && r.nearest == "floor")
}

func (r resize) ignoreUnused(n *lower.MatchedNode) {
	n.Ignore("extrapolation_value")
	if r.mode != "cubic" {
		n.Ignore("cubic_coeff_a")
	}
}

// asOld builds the operator of opset 9 or 10, which places its samples in one way only.
func (r resize) asOld(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	r.ignoreUnused(n)
	factors, known := r.factors(n)
	grows := n.Op() == "Upsample" || known && slices.Min(factors) >= 1
	old := r.placement == "asymmetric" && (r.mode == "linear" && (grows || b.Opset() == 10) || r.mode == "nearest" && r.nearest == "floor" && grows)
	if r.scales.IsNone() && known {
		r.scales = b.Floats(dtype.Float32, factors...)
	}
	if r.scales.IsNone() || !old && (!known || !r.repeats(factors)) {
		b.Decline("Resize places its samples in this way only from opset 11")
	}
	op := "Resize"
	if b.Opset() < 10 {
		op = "Upsample"
	}
	return b.Op(op, r.x, r.scales, lower.Attrs{"mode": r.mode})
}

// maxTable is the most elements of a matrix that resizes an axis.
const maxTable = 1 << 20

// ResizeByTables resizes one fixed axis after another. It has the host resize a table as the node does: the positions,
// which then pick the nearest elements, or the identity matrix, which then weighs them.
func ResizeByTables(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	r, node := readResize(b, n), sameOperator(b, n)
	if b.Opset() < 11 || !r.roi.IsNone() || n.Int("antialias") != 0 || !slices.Contains([]string{"", "stretch"}, n.String("keep_aspect_ratio_policy")) {
		b.Decline("")
	}
	delete(node.Attrs, "axes")
	x, none := r.x, b.Floats(dtype.Float32)
	if sym.EqualAll(x.Dims(), n.Result().Dims()) {
		return x // as ONNX Runtime has it, whatever the scales
	}
	factors, known := r.factors(n)
	for axis, in := range r.x.Dims() {
		out := n.Result().Dim(axis)
		if in.Equal(out) && (r.scales.IsNone() || known && factors[axis] == 1) {
			continue
		}
		length := number(b, in, "sizes")
		table := b.Unsqueeze(b.Cast(b.Iota(in), dtype.Float32), 0)
		if r.mode != "nearest" {
			if needFloat(b, x); length*max(length, number(b, out, "sizes")) > maxTable {
				b.Decline("its axes are too long for a matrix")
			}
			table = b.Cast(b.Equal(b.Unsqueeze(b.Iota(in), 1), b.Iota(in)), dtype.Float32)
		}
		if r.scales.IsNone() {
			node.Inputs = []lower.Value{table, none, none, b.Sizes(table.Dim(0), out)}
			table = b.Emit(node)[0]
		} else {
			// A scale may move the samples of an axis that keeps its size. Another axis grows, so that the table is not just copied.
			node.Inputs = []lower.Value{b.Unsqueeze(table, 0), none, b.Concat(0, b.Floats(dtype.Float32, 2, 1), b.Gather(r.scales, 0, []int{axis}))}
			table = b.Gather(b.Emit(node)[0], 0, 0)
		}
		if r.mode == "nearest" {
			x = b.Gather(x, axis, b.Fold(b.Cast(b.Squeeze(table, 0), dtype.Int64)))
		} else {
			x = b.MoveAxis(b.Op("MatMul", b.MoveAxis(x, axis, -1), b.Fold(b.Cast(table, x.Type()))), -1, axis)
		}
	}
	return x
}

// resizeAsTorch serves the resizes of images that PyTorch has too.
func resizeAsTorch(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	r := readResize(b, n)
	r.ignoreUnused(n)
	in, out := r.x.Dims(), n.Result().Dims()
	factors, known := r.factors(n)
	if known && r.repeats(factors) {
		x := r.x
		for axis, factor := range factors {
			if factor > 1 {
				x = b.Gather(x, axis, b.Div(b.Iota(out[axis]), int(factor)))
			}
		}
		return x
	}
	whole := r.scales.IsNone() || known && !slices.ContainsFunc(factors, func(f float64) bool { return f != math.Floor(f) })
	centred := r.placement == "half_pixel" || r.placement == "pytorch_half_pixel" && !slices.ContainsFunc(out[min(2, len(out)):], mayBeOne)
	if r.mode != "linear" || !whole || !centred && r.placement != "align_corners" || len(in) < 3 || len(in) > 5 || !sym.EqualAll(in[:2], out[:2]) {
		b.Decline("only a resize that repeats elements, or a linear one of an image to whole sizes, is built from other operators")
	}
	op := []string{"linear1d", "bilinear2d", "trilinear3d"}[len(in)-3]
	return b.Call("aten::upsample_"+op+".vec", r.x, out[2:], !centred, nil)
}

func mayBeOne(d sym.Expr) bool { return d.Eq(sym.Int(1)) != sym.No }
