package tidy

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
)

// foldBatchNorm turns a BatchNormalization into the convolution before it, with other weights.
func foldBatchNorm(s *simplifier, n *graph.Node) outcome {
	if n.Op != "BatchNormalization" || len(n.Outputs) != 1 || n.Attr("training_mode").GetI() != 0 {
		return unchanged
	}
	conv := s.producer(n.Inputs[0], "Conv", "ConvTranspose")
	if conv == nil || s.state(n.Inputs[0]).uses > 1 {
		return unchanged
	}
	operands := append([]*graph.Value{conv.Inputs[1], input(conv, 2)}, n.Inputs[1:]...)
	if slices.ContainsFunc(operands, func(v *graph.Value) bool { return v != nil && v.Data == nil }) {
		return unchanged
	}
	epsilon, groups := n.Attr("epsilon").GetF(), conv.Attr("group").GetI()
	// A pair that is applied to several inputs keeps one set of weights.
	key := string(s.appendIDs(fmt.Append(nil, conv.Op, " ", epsilon, groups, " "), operands))
	folded := s.norms[key]
	if folded == nil {
		if folded = s.normalized(conv.Op == "ConvTranspose", groups, float64(epsilon), operands); folded == nil {
			return unchanged
		}
		s.norms[key] = folded
	}
	n.Op, n.Attrs, n.Origin = conv.Op, conv.Attrs, conv.Origin
	return s.reread(n, conv.Inputs[0], folded[0], folded[1])
}

// normalized returns the new weight and bias, given the old ones and the scale, shift, mean and variance.
// It returns nil if their dims do not agree.
func (s *simplifier) normalized(transposed bool, groups int64, epsilon float64, operands []*graph.Value) []*graph.Value {
	weight, bias := operands[0], operands[1]
	w, dims := weight.Data, weight.Data.Dims()
	if len(dims) < 3 || w.Count() == 0 || groups < 1 || dims[0]%groups != 0 {
		return nil
	}
	// grouped views the weight so that perChannel, which holds the output channels, broadcasts over it.
	grouped, perChannel := []int64{dims[0], w.Count() / dims[0]}, []int64{dims[0], 1}
	channels := []int64{dims[0]}
	if transposed {
		grouped, perChannel = []int64{groups, dims[0] / groups, dims[1], grouped[1] / dims[1]}, []int64{groups, 1, dims[1], 1}
		channels[0] = groups * dims[1]
	}
	if slices.ContainsFunc(operands[1:], func(v *graph.Value) bool { return v != nil && !slices.Equal(v.Data.Dims(), channels) }) {
		return nil
	}
	scale, shift, mean, variance := operands[2].Data, operands[3].Data, operands[4].Data, operands[5].Data
	factor := weights.MapFloats(dtype.Float64, channels, func(x []float64) float64 {
		return x[0] / math.Sqrt(x[1]+epsilon)
	}, scale, variance)

	oldBias, biasName := weights.FromFloats(w.Type(), nil, []float64{0}), ""
	if bias != nil {
		oldBias, biasName = bias.Data, bias.Name
	} else if weight.Name != "" {
		biasName = strings.TrimSuffix(weight.Name, ".weight") + ".bias"
	}
	wide := dtype.Promote(w.Type(), dtype.Float32)
	newBias := weights.MapFloats(wide, channels, func(x []float64) float64 {
		return float64((x[0]-x[1])*x[2]) + x[3] // the conversion forbids a fused operation, which rounds differently
	}, oldBias, mean, factor, shift)

	factor, err := factor.Cast(wide).Load()
	if err != nil {
		s.fail(err)
		return nil
	}
	newWeight := w.Reshape(grouped).Cast(wide).Scale(factor.Reshape(perChannel))
	if !s.fits(newBias, w.Type(), nil) || !s.fits(newWeight, w.Type(), perChannel) {
		return nil
	}
	return []*graph.Value{s.derive(newWeight.Cast(w.Type()).Reshape(dims), weight.Name), s.derive(newBias.Cast(w.Type()), biasName)}
}

// fits reports whether t keeps its range in float16, if that is the type: no element overflows, and no channel
// sinks among the subnormal numbers. channels is t's dims with 1 for the other axes, or nil.
func (s *simplifier) fits(t *weights.Tensor, typ dtype.Type, channels []int64) bool {
	if typ != dtype.Float16 {
		return true
	}
	least := 0.0
	if channels != nil {
		t, least = t.Reduce(channels, weights.Reduction{Step: func(peak, x float64) float64 { return max(peak, math.Abs(x)) }}), 0x1p-14
	}
	p, err := t.Proto()
	if err != nil {
		s.fail(err)
	}
	peaks, _ := p.Floats()
	_, most := typ.Limits()
	return !slices.ContainsFunc(peaks, func(x float64) bool { return math.Abs(x) > most || x != 0 && math.Abs(x) < least })
}
