package infer

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk/fact"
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
			dims[axis] = fold.Scaled(dims[axis], scales[i])
		}
	}
}

// Upsample is the rule of Upsample, and of Resize at opset 10.
func Upsample(n *shape.Node) {
	var scales []fact.Real
	if n.Has(1) {
		scales = n.In(1).Fact().Reals
	}
	for _, v := range n.Floats("scales") {
		scales = append(scales, fact.Real{Value: v})
	}
	dims := n.In(0).Dims()
	Scale(n, dims, AxesOrAll(n, nil, len(dims)), scales)
	n.Out(0).Set(dims...)
}
