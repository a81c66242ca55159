package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var visionShapes = []sdk.Rule{
	sdk.Shape("NonMaxSuppression", func(n *shape.Node) { n.Out(0).Set(n.Fresh(), sym.Int(3)) }),
	sdk.Shape("Resize", resizeShape),
	sdk.Shape("RoiAlign", roiAlignShape),
}

func resizeShape(n *shape.Node) {
	if n.Opset() < 11 {
		infer.Upsample(n)
		return
	}
	given := func(i int) bool { return n.Has(i) && !n.In(i).Dim(0).Is(0) }
	if !n.In(0).Ranked() && given(3) && !n.HasAttr("axes") {
		n.Out(0).Set(n.FreshDims(len(n.In(3).Elements()))...)
	}
	dims := n.In(0).Dims()
	axes := infer.AxesOrAll(n, n.Ints("axes"), len(dims))
	var scales []fact.Real
	switch {
	case given(3) && len(n.In(3).Fact().Ints) > 0:
		sizes := infer.SizesOf(n, n.In(3), len(axes))
		keepAspect(n, dims, axes, sizes)
		for i, axis := range axes {
			dims[axis] = sizes[i]
		}
	case given(2):
		scales = n.In(2).Fact().Reals
		infer.Scale(n, dims, axes, scales)
	case given(3):
		infer.Scale(n, dims, axes, nil)
	default:
		n.Invalid("neither scales nor sizes are given")
	}
	n.Out(0).Set(dims...).SetValue(func() *shape.Value { return fold.Resize(n, dims, axes, scales) })
}

// keepAspect changes sizes to those that one scale for all axes gives, if the policy asks for that.
func keepAspect(n *shape.Node, dims []sym.Expr, axes []int, sizes []sym.Expr) {
	pick := slices.Min[[]float32]
	switch n.TextOr("keep_aspect_ratio_policy", "stretch") {
	case "stretch":
		return
	case "not_smaller":
		pick = slices.Max
	}
	var from, scales []float32
	for i, axis := range axes {
		pair, ok := sym.Consts([]sym.Expr{sizes[i], dims[axis]})
		if !ok || pair[1] == 0 {
			copy(sizes, n.FreshDims(len(sizes)))
			return
		}
		from, scales = append(from, float32(pair[1])), append(scales, float32(pair[0])/float32(pair[1]))
	}
	for i, size := range from {
		sizes[i] = sym.Int(int64(math.Round(float64(float32(size * pick(scales))))))
	}
}

func roiAlignShape(n *shape.Node) {
	rois := n.Same(n.In(1).OfRank(2)[0], n.In(2).OfRank(1)[0])
	n.Out(0).Set(rois, n.In(0).OfRank(4)[1], sym.Int(n.Int("output_height")), sym.Int(n.Int("output_width")))
}
