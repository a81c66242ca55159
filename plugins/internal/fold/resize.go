package fold

import (
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Resize is the value of Resize and Upsample, with these dims. scales is empty if the node gives sizes.
// It resizes one axis after another, and finds the coordinates in float32 as ONNX Runtime does.
func Resize(n *shape.Node, resized []sym.Expr, axes []int, scales []fact.Real) *shape.Value {
	x, dims := n.In(0).Value(), n.Numbers(resized...)
	from, mode := x.Dims(), n.TextOr("mode", "nearest")
	if slices.Equal(from, dims) {
		return x
	}
	if n.Bool("antialias") || n.TextOr("keep_aspect_ratio_policy", "stretch") != "stretch" || mode != "nearest" && !x.Type().IsFloat() || x.Count() == 0 {
		n.Stop()
	}
	for i, axis := range axes {
		r := resizing{n, from[axis], Count(n, dims[axis]), float32(dims[axis]) / float32(from[axis])}
		if len(scales) > 0 {
			r.scale = float32(scales[i].Value)
		}
		switch {
		case r.scale == 1 && n.TextOr("coordinate_transformation_mode", "") != "tf_crop_and_resize":
		case mode == "nearest":
			x = x.Gather(axis, r.nearest())
		case mode == "linear", mode == "bilinear":
			x = r.interpolate(x, axis, 1, func(d float64) float64 { return 1 - d })
		case mode == "cubic":
			x = r.interpolate(x, axis, 2, cubic(n.Float("cubic_coeff_a")))
		default:
			n.Stop()
		}
	}
	return x.Cast(n.Out(0).Type())
}

// resizing is what happens to one axis.
type resizing struct {
	n        *shape.Node
	from, to int64
	scale    float32
}

// source is the coordinate in the input of an index of the result.
func (r resizing) source(index int64) float64 {
	i, from, to := float32(index), float32(r.from), float32(r.to)
	centre := float32((i + 0.5) / r.scale)
	switch mode := r.n.TextOr("coordinate_transformation_mode", "asymmetric"); {
	case mode == "asymmetric":
		return float64(i / r.scale)
	case r.to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"):
		return 0
	case mode == "align_corners":
		return float64(float32(i*(from-1)) / (to - 1))
	case mode == "half_pixel", mode == "pytorch_half_pixel":
		return float64(centre - 0.5)
	case mode == "half_pixel_symmetric":
		offset := float32(from / 2 * (1 - to/float32(r.scale*from)))
		return float64(float32(float64(offset) + (float64(i)+0.5)/float64(r.scale) - 0.5))
	case mode != "tf_half_pixel_for_nn":
		r.n.Stop()
	}
	return float64(centre)
}

func (r resizing) nearest() *shape.Value {
	mode := "floor"
	if r.scale < 1 { // below opset 11, where there is no attribute
		mode = "ceil"
	}
	mode = r.n.TextOr("nearest_mode", mode)
	indices := make([]int64, r.to)
	for i := range indices {
		at := r.source(int64(i))
		if tie := math.Abs(at - math.Floor(at) - 0.5); strings.HasPrefix(mode, "round") && tie > 0 && tie < 1e-5 {
			r.n.Stop() // runtimes differ on what counts as a tie
		}
		switch mode {
		case "round_prefer_floor":
			at = math.Ceil(at - 0.5)
		case "round_prefer_ceil":
			at = math.Floor(at + 0.5)
		case "ceil":
			at = math.Ceil(at)
		}
		indices[i] = min(max(int64(math.Floor(at)), 0), r.from-1)
	}
	return Ints(indices, r.to)
}

// interpolate mixes the elements within reach of each coordinate, by a weight that depends on their distance.
func (r resizing) interpolate(x *shape.Value, axis int, reach int64, weight func(distance float64) float64) *shape.Value {
	var indices []int64
	var weights []float64
	Count(r.n, r.to, 2*reach)
	for i := range r.to {
		at, total := r.source(i), 0.0
		for k := range 2 * reach {
			index := int64(math.Floor(at)) + k - reach + 1
			w := weight(math.Abs(at - float64(index)))
			if r.n.Bool("exclude_outside") && (index < 0 || index >= r.from) {
				w = 0
			}
			indices, weights, total = append(indices, min(max(index, 0), r.from-1)), append(weights, w), total+w
		}
		for k := range 2 * reach {
			weights[2*reach*i+k] /= total
		}
	}
	dims := x.Dims()
	spread := slices.Insert(Along(len(dims), axis, r.to), axis+1, 2*reach)
	factors := []*shape.Value{x.Gather(axis, Ints(indices, r.to, 2*reach)).Cast(dtype.Float64), shape.Literal(onnx.FloatTensor(dtype.Float64, spread, weights))}
	dims[axis] = r.to
	return Contract(r.n, factors, axis+1).Reshape(dims...)
}

// cubic is Keys's kernel with the coefficient a.
func cubic(a float64) func(float64) float64 {
	return func(d float64) float64 {
		if d <= 1 {
			return ((a+2)*d-(a+3))*d*d + 1
		}
		return a * (((d-5)*d+8)*d - 4)
	}
}
