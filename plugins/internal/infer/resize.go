package infer

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Scale multiplies the dims at the given axes as Resize does. Without scales those dims are unknown.
func Scale(n *shape.Node, dims []sym.Expr, axes []int, scales []fact.Real) {
	if len(scales) != 0 && len(scales) != len(axes) {
		n.Invalid("there are %d scales for %d axes", len(scales), len(axes))
	}
	for i, axis := range axes {
		switch {
		case len(scales) == 0:
			dims[axis] = n.Fresh()
		case scales[i].Den == 0 && scales[i].Value <= 0:
			n.Invalid("scale %v is not positive", scales[i].Value)
		default:
			scaled := fold.Scaled(dims[axis], scales[i])
			if size, ok := dims[axis].Const(); ok && scales[i].Den == 0 { // ONNX multiplies in float64
				scaled = Agreed(n, scaled, fold.Truncate(fact.Real{Value: float64(size) * scales[i].Value}))
			}
			dims[axis] = scaled
		}
	}
}

// Upsample is the rule of Upsample, and of Resize at opset 10.
func Upsample(n *shape.Node) {
	scales := fold.Numbers(n.Floats("scales"))
	if n.HasAttr("height_scale") { // below opset 7
		scales = fold.Numbers([]float64{1, 1, n.Float("height_scale"), n.Float("width_scale")})
	} else if n.Has(1) {
		scales = n.In(1).Fact().Reals
	}
	dims := n.In(0).Dims()
	axes := lower.Axes(0, len(dims))
	Scale(n, dims, axes, scales)
	n.Out(0).Set(dims...).SetValue(func() *shape.Value { return fold.Resize(n, dims, axes, scales) })
}
