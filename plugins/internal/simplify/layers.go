package simplify

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

var (
	bias, shift, scale, mean, variance = pattern.Constant(), pattern.Constant(), pattern.Constant(), pattern.Constant(), pattern.Constant()

	// weighted is a layer whose weight and bias can absorb a factor and an offset for each of its output channels.
	weighted = pattern.Op("Conv|ConvTranspose|Gemm", operand, weight, pattern.OrAbsent(bias))
	padded   = pattern.Op("Pad", operand, pattern.Rest).Shared()
	product  = pattern.Op("MatMul", operand, weight)
	swapped  = pattern.Op("Transpose", pattern.Any()).Shared()
)

var layerRewrites = []sdk.Rule{
	sdk.Simplify("norm_into_weights", pattern.Op("BatchNormalization", weighted, scale, shift, mean, variance), foldNorm).Since(broadcastingOpset).
		Example("BatchNormalization(Conv(x: f32[B,3,H,W], f32[4,3,3,3]=...), f32[4]=..., f32[4]=..., f32[4]=..., f32[4]=...)"),
	sdk.Simplify("scale_into_weights", pattern.Op("Mul", weighted, scale), foldScale).Since(broadcastingOpset).
		Example("Mul(ConvTranspose(x: f16[B,4,L], f16[4,3,2]=..., group=2), f16[6,1]=...)"),
	sdk.Simplify("shift_into_bias", pattern.Op("Add", weighted, shift), foldShift).Since(broadcastingOpset).
		Example("Add(Gemm(x: f32[B,3], f32[3,4]=..., f32[4]=...), f32[4]=...)"),
	sdk.Simplify("pad_into_window", pattern.Op("Conv", padded, pattern.Rest), foldPad).Since(broadcastingOpset).
		Example("Conv(Pad(x: f32[B,3,L], pads=[0,0,1,0,0,2]), w: f32[4,3,3])"),
	sdk.Simplify("matmul_with_bias", pattern.Op("Add", product, shift), matMulAsGemm).Since(broadcastingOpset).
		Example("Add(MatMul(x: f32[B,3], f32[3,4]=...), f32[4]=...)"),
	sdk.Simplify("transpose_into_gemm", pattern.Op("Gemm", swapped, pattern.Rest).Commutative(), foldTranspose).Since(broadcastingOpset).
		Example("Gemm(x: f32[B,3], Transpose(w: f32[4,3]), c: f32[4])"),
}

// weightedLayer is a match of weighted.
type weightedLayer struct {
	b            *lower.Builder
	node         lower.Node
	weight, bias lower.Value
	channels     sym.Expr
	// grouped views the weight so that perChannel, which holds the output channels, broadcasts over it.
	grouped, perChannel []sym.Expr
}

func readLayer(b *lower.Builder, m lower.Match) *weightedLayer {
	n, one := m.Node(weighted), sym.Int(1)
	l := &weightedLayer{b: b, node: n.Copy(), weight: m.Value(weight), bias: m.Value(bias)}
	dims, count := l.weight.Dims(), l.weight.Count()
	if t := l.weight.Type(); !t.IsFloat() || !t.Computable() || len(dims) < 2 || count.Is(0) {
		b.Decline("its weight is no matrix of floats")
	}
	switch groups := sym.Int(int64(n.Int("group"))); {
	case n.Op() == "ConvTranspose":
		l.grouped = []sym.Expr{groups, dims[0].FloorDiv(groups), dims[1], sym.Product(dims[2:]...)}
		l.perChannel = []sym.Expr{groups, one, dims[1], one}
	case n.Op() == "Gemm" && n.Int("transB") == 0:
		l.grouped, l.perChannel = dims, []sym.Expr{one, dims[1]}
	default:
		l.grouped, l.perChannel = []sym.Expr{dims[0], sym.Product(dims[1:]...)}, []sym.Expr{dims[0], one}
	}
	l.channels = sym.Product(l.perChannel...)
	if !sym.Product(l.grouped...).Equal(count) || n.Op() == "Gemm" && n.Float("beta") != 1 {
		b.Decline("its groups do not fit its weight, or it scales its bias")
	}
	if !l.bias.IsNone() {
		l.vector(l.bias, 1, 0)
	}
	return l
}

// vector returns, in float64, a constant with one element for each channel. It broadcasts to a tensor of that rank
// whose channels are on that axis.
func (l *weightedLayer) vector(v lower.Value, rank, axis int) lower.Value {
	dims := slices.Concat(sym.Ones(rank-v.Rank()), v.Dims())
	if len(dims) != rank || !v.Count().Equal(dims[axis]) || !dims[axis].Is(1) && !dims[axis].Equal(l.channels) {
		l.b.Decline("it is not one number for each channel")
	}
	return l.b.Reshape(l.b.Cast(v, dtype.Float64), dims[axis])
}

// then returns the layer followed by (y - before) * factor + after, of which any may be None.
func (l *weightedLayer) then(before, factor, after lower.Value) lower.Value {
	b, t := l.b, l.weight.Type()
	l.node.Inputs = l.node.Inputs[:2]
	if !factor.IsNone() {
		wide := dtype.Promote(t, dtype.Float32)
		spread := b.Reshape(b.Cast(l.forEachChannel(factor), wide), l.perChannel...)
		// An infinite factor would meet each product, and not only their sum.
		b.Require(b.Less(b.Op("ReduceSum", b.Op("Abs", spread)), math.Inf(1)))
		scaled := b.Mul(b.Cast(b.Reshape(l.weight, l.grouped...), wide), spread)
		l.keepRange(scaled, l.perChannel)
		l.node.Inputs[1] = b.FoldAs(b.Reshape(b.Cast(scaled, t), l.weight.Dims()...), l.weight, "")
	}
	if l.bias.IsNone() && before.IsNone() && after.IsNone() {
		return b.Emit(l.node)[0]
	}
	sum, namesake, part := b.Const(dtype.Float64, 0), l.weight, "bias"
	if !l.bias.IsNone() {
		sum, namesake, part = l.vector(l.bias, 1, 0), l.bias, ""
	}
	for i, step := range []func(x, y any) lower.Value{b.Sub, b.Mul, b.Add} {
		if by := []lower.Value{before, factor, after}[i]; !by.IsNone() {
			sum = step(sum, by)
		}
	}
	l.keepRange(sum, nil)
	l.node.Inputs = append(l.node.Inputs, b.FoldAs(b.Cast(l.forEachChannel(sum), t), namesake, part))
	return b.Emit(l.node)[0]
}

func (l *weightedLayer) forEachChannel(v lower.Value) lower.Value {
	count, _ := l.channels.Const()
	ones := l.b.Floats(dtype.Float64, slices.Repeat([]float64{1}, int(count))...) // opset 7 has no node that makes them
	return l.b.Declare(l.b.Mul(v, ones), dtype.Float64, l.channels)
}

// keepRange requires that new weights fit float16, if that is their type: none overflows and, where perChannel is
// given, no channel sinks among the subnormal numbers.
func (l *weightedLayer) keepRange(v lower.Value, perChannel []sym.Expr) {
	const leastNormal = 0x1p-14
	b := l.b
	if l.weight.Type() != dtype.Float16 {
		return
	}
	_, most := dtype.Float16.Limits()
	peaks := b.Cast(b.Op("Abs", v), dtype.Float32)
	if perChannel != nil {
		peaks = b.Reduce("ReduceMax", peaks, slices.DeleteFunc(lower.Axes(0, len(perChannel)), func(axis int) bool { return !perChannel[axis].Is(1) }), true)
		// A channel of zeros loses nothing.
		sunk := b.Cast(b.And(b.Greater(peaks, 0), b.Less(peaks, leastNormal)), dtype.Float32)
		b.Require(b.Less(b.Op("ReduceMax", sunk), 0.5))
	}
	b.Require(b.Less(b.Op("ReduceMax", peaks), most))
}

func foldNorm(b *lower.Builder, m lower.Match) []lower.Value {
	norm, l := m.Root(), readLayer(b, m)
	norm.Ignore("momentum")
	if len(norm.Outputs()) > 1 || norm.Int("training_mode") != 0 || norm.Attr("spatial") != nil && norm.Int("spatial") != 1 {
		b.Decline("it is training, or has statistics for each position")
	}
	vector := func(p *pattern.Pattern) lower.Value { return l.vector(m.Value(p), 1, 0) }
	factor := b.Div(vector(scale), b.Op("Sqrt", b.Add(vector(variance), norm.Float("epsilon"))))
	return []lower.Value{l.then(vector(mean), factor, vector(shift))}
}

func foldScale(b *lower.Builder, m lower.Match) lower.Value {
	l := readLayer(b, m)
	factor := l.vector(m.Value(scale), l.weight.Rank(), 1)
	return l.then(lower.Value{}, factor, lower.Value{})
}

func foldShift(b *lower.Builder, m lower.Match) lower.Value {
	l := readLayer(b, m)
	return l.then(lower.Value{}, lower.Value{}, l.vector(m.Value(shift), l.weight.Rank(), 1))
}

// foldPad adds zeros around the spatial axes to the padding of the convolution that reads them.
// An AveragePool keeps its Pad, since some runtimes ignore count_include_pad.
func foldPad(b *lower.Builder, m lower.Match) lower.Value {
	pad, n, rank := m.Node(padded), m.Root(), m.Value(operand).Rank()
	if dilations := n.Ints("dilations"); rank < 3 || dilations != nil && len(dilations) != rank-2 {
		b.Fail("the window of %s does not fit rank %d", n.Op(), rank)
	}
	fill := pad.Input(2)
	if pad.String("mode") != "constant" || pad.Float("value") != 0 || !fill.IsNone() && !fill.Is(0) {
		b.Decline("it does not pad with zeros")
	}
	given, axes := pad.Ints("pads"), allFromFront(pad.Ints("axes"), rank)
	if axes == nil {
		axes = lower.Axes(0, rank)
	}
	pads, layer := n.Ints("pads"), n.Copy()
	if mode := n.String("auto_pad"); mode != "NOTSET" && mode != "VALID" || len(given) != 2*len(axes) || len(pads) != 2*(rank-2) {
		b.Decline("its padding depends on the size")
	}
	for i, amount := range given {
		axis := axes[i%len(axes)] - 2
		if amount < 0 || amount > 0 && axis < 0 {
			b.Decline("it crops, or pads the batch or the channels")
		} else if amount > 0 {
			pads[axis+i/len(axes)*(rank-2)] += amount
		}
	}
	delete(layer.Attrs, "auto_pad")
	layer.Inputs[0], layer.Attrs["pads"] = m.Value(operand), pads
	return b.Emit(layer)[0]
}

func matMulAsGemm(b *lower.Builder, m lower.Match) lower.Value {
	x, w, c := m.Value(operand), m.Value(weight), m.Value(shift)
	if x.Rank() != 2 || w.Rank() != 2 || c.Rank() != 1 || !c.Dim(0).Equal(w.Dim(1)) || !b.Supports("Gemm", x.Type()) {
		b.Decline("it is no product of matrices with a bias for each column")
	}
	return b.Op("Gemm", x, w, c)
}

func foldTranspose(b *lower.Builder, m lower.Match) lower.Value {
	gemm, at := m.Root().Copy(), slices.Index(m.Root().Inputs(), m.Value(swapped))
	if at > 1 || !slices.Equal(m.Node(swapped).Ints("perm"), []int{1, 0}) {
		b.Decline("it does not swap the axes of a factor")
	}
	flag := []string{"transA", "transB"}[at]
	gemm.Inputs[at], gemm.Attrs[flag] = m.Node(swapped).Input(0), m.Root().Int(flag) == 0
	return b.Emit(gemm)[0]
}
