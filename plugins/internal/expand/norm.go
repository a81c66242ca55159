package expand

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var norms = []sdk.Rule{
	Many("LayerNormalization", func(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
		n.Ignore("stash_type") // it is computed in float32 or better
		results := LayerNorm(b, n.Input(0), n.Input(1), n.Input(2), axisOf(n), n.Float("epsilon"), n.Wanted(1) || n.Wanted(2))
		return asOutputs(b, n, results)
	}),
	One("RMSNormalization", rmsNorm),
	One("SimplifiedLayerNormalization", rmsNorm),
	One("GroupNormalization", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		n.Ignore("stash_type")
		return b.Call("aten::group_norm", n.Input(0), n.Int("num_groups"), n.Input(1), n.Input(2), n.Float("epsilon"))
	}),
	One("InstanceNormalization", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x := n.Input(0)
		standard := LayerNorm(b, x, lower.Value{}, lower.Value{}, 2, n.Float("epsilon"), false)[0]
		return b.Add(b.Mul(standard, numeric.Along(b, n.Input(1), 1, x.Rank())), numeric.Along(b, n.Input(2), 1, x.Rank()))
	}),
	Many("BatchNormalization", batchNorm),
	One("MeanVarianceNormalization", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x, axes := numeric.Widen(b, n.Input(0)), axesOf(n)
		x = b.Sub(x, b.Reduce("ReduceMean", x, axes, true))
		deviation := b.Op("Sqrt", b.Reduce("ReduceMean", b.Mul(x, x), axes, true))
		epsilon := 1e-9
		if n.Attr("epsilon") != nil {
			epsilon = n.Float("epsilon")
		}
		return b.Cast(b.Div(x, b.Add(deviation, epsilon)), n.Input(0).Type())
	}),
	One("LpNormalization", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x := n.Input(0)
		length := numeric.Norm(b, x, float64(n.Int("p")), []int{axisOf(n)}, true)
		return b.Div(x, b.Where(b.Equal(length, 0), 1, length))
	}),
}

// asOutputs gives each result the type of the node's output.
func asOutputs(b *lower.Builder, n *lower.MatchedNode, results []lower.Value) []lower.Value {
	for i, result := range results {
		if n.Wanted(i) && !result.IsNone() {
			results[i] = b.Cast(result, cmp.Or(n.Outputs()[i].Type(), result.Type()))
		}
	}
	return results
}

// fits reports whether a weight is as PyTorch's norms take it. ONNX's may also broadcast.
func fits(weight lower.Value, dims []sym.Expr) bool {
	return weight.IsNone() || sym.EqualAll(weight.Dims(), dims)
}

// LayerNorm normalises the axes of x from the given one on. The weight and the bias may be None.
// With statistics, it also returns the mean and the inverse of the deviation.
func LayerNorm(b *lower.Builder, x, weight, bias lower.Value, axis int, epsilon float64, statistics bool) []lower.Value {
	dims := x.Dims()[axis:]
	if !fits(weight, dims) || !fits(bias, dims) {
		results := LayerNorm(b, x, lower.Value{}, lower.Value{}, axis, epsilon, statistics)
		results[0] = Plus(b, b.Mul(results[0], weight), bias)
		return results
	}
	if statistics {
		return b.CallN(3, "aten::native_layer_norm", x, dims, weight, bias, epsilon)
	}
	return []lower.Value{b.Call("aten::layer_norm", x, dims, weight, bias, epsilon)}
}

// RMSNorm is LayerNorm without the mean. The result has the weight's type.
func RMSNorm(b *lower.Builder, x, weight lower.Value, axis int, epsilon float64) lower.Value {
	dims := x.Dims()[axis:]
	if fits(weight, dims) && weight.Type() == x.Type() {
		return b.Call("aten::rms_norm", x, dims, weight, epsilon)
	}
	return b.Mul(b.Cast(b.Call("aten::rms_norm", x, dims, nil, epsilon), weight.Type()), weight)
}

func rmsNorm(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	n.Ignore("stash_type")
	return RMSNorm(b, n.Input(0), n.Input(1), axisOf(n), n.Float("epsilon"))
}

// batchNorm gives the running statistics too, in the training mode of opset 14.
func batchNorm(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	if len(n.Outputs()) > 1 && n.Version() < 14 {
		b.Decline("BatchNormalization is expanded in training only from opset 14")
	}
	x, axis := numeric.Widen(b, n.Input(0)), min(1, n.Input(0).Rank()-1)
	channels := func(i int) lower.Value { return numeric.Along(b, b.Cast(n.Input(i), x.Type()), axis, x.Rank()) }
	mean, variance, momentum, results := channels(3), channels(4), n.Float("momentum"), []lower.Value{{}}
	if n.Int("training_mode") != 0 {
		others := slices.Delete(lower.Axes(0, x.Rank()), axis, axis+1)
		mean = b.Reduce("ReduceMean", x, others, true)
		variance = b.Reduce("ReduceMean", numeric.Square(b, b.Sub(x, mean)), others, true)
		for i, now := range []lower.Value{mean, variance} {
			running := b.Add(b.Mul(channels(3+i), momentum), b.Mul(now, 1-momentum))
			results = append(results, b.Cast(b.Reshape(running, n.Input(3).Dims()...), n.Input(3).Type()))
		}
	}
	scale := b.Div(channels(1), b.Op("Sqrt", b.Add(variance, n.Float("epsilon"))))
	results[0] = b.Cast(b.Add(b.Mul(b.Sub(x, mean), scale), channels(2)), n.Input(0).Type())
	return results
}
