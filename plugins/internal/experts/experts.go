// Package experts makes one MoE node of a mixture of experts: a router picks k experts for each token, each runs a gated
// feed-forward block on it, and their results are summed by the router's shares.
package experts

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/store"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// Fusions returns the rules that give MoE.
func Fusions(setting string) []sdk.Rule {
	return []sdk.Rule{
		sdk.Fuse("sorted_experts", sortedExperts.root.Traced("MatMul|Slice"), func(b *lower.Builder, m lower.Match) lower.Value {
			return sortedExperts.fuse(b, m, readSorted)
		}).If(setting),
		sdk.Fuse("gathered_experts", gatheredExperts.root, func(b *lower.Builder, m lower.Match) lower.Value {
			return gatheredExperts.fuse(b, m, readGathered)
		}).If(setting),
	}
}

// shared is Op for a node that others may read too, with any further inputs.
func shared(op string, operands ...any) *pattern.Pattern {
	return pattern.Op(op, append(operands, pattern.Rest)...).Shared()
}

// widened matches p, or p as another type. The rule checks that both are floats.
func widened(p *pattern.Pattern) *pattern.Pattern { return pattern.Either(p, shared("Cast", p)) }

// The router takes a softmax before it picks the best, or after.
var (
	logits, perToken = pattern.Any(), pattern.Scalar()
	softmaxFirst     = shared("Softmax", widened(logits))
	best             = shared("TopK", pattern.Either(widened(softmaxFirst), logits), perToken)
	softmaxLast      = shared("Softmax", widened(best))
	bestTotal        = shared("ReduceSum", best)
	routerGain       = pattern.Scalar()
	plainShares      = pattern.Either(shared("Div", best, bestTotal), softmaxLast, best)
	shares           = widened(pattern.Either(plainShares, shared("Mul", plainShares, routerGain)))
	// choices lists the experts of the first token, then those of the second, and so on.
	choices = shared("Reshape", best.Output(1))
)

// need declines unless an integer attribute of a node, which may be nil, has a value.
func need(b *lower.Builder, n *lower.MatchedNode, attribute string, value int) {
	if n != nil && n.Int(attribute) != value {
		b.Decline("the %s of %s is not %d", attribute, n.Op(), value)
	}
}

// needAxis is need for the one axis of its first input that a node works on.
func needAxis(b *lower.Builder, n *lower.MatchedNode, axis int) {
	if n == nil {
		return
	}
	axes := n.Ints("axes")
	if n.Attr("axis") != nil {
		axes = []int{n.Int("axis")}
	}
	if len(axes) != 1 || lower.Axis(axes[0], n.Input(0).Rank()) != axis {
		b.Decline("%s is not along axis %d", n.Op(), axis)
	}
}

// needDims declines unless a value has a first axis, and then these.
func needDims(b *lower.Builder, v lower.Value, dims ...sym.Expr) {
	if v.Rank() == 0 || !sym.EqualAll(v.Dims()[1:], dims) {
		b.Decline("a value has other dims than in a mixture of experts")
	}
}

// readRouter returns k, and whether the shares of a token add up to 1.
func readRouter(b *lower.Builder, m lower.Match) (k sym.Expr, normalized bool) {
	first, last, total := m.Node(softmaxFirst), m.Node(softmaxLast), m.Node(bestTotal)
	if m.Value(logits).Rank() != 2 || (first == nil) == (last == nil) {
		b.Decline("the router has not one softmax")
	}
	for _, n := range []*lower.MatchedNode{first, last, total, m.Node(best)} {
		needAxis(b, n, 1)
	}
	need(b, total, "keepdims", 1)
	need(b, m.Node(best), "largest", 1)
	m.Node(best).Ignore("sorted")
	needDims(b, m.Value(choices))
	return b.SizeOf(m.Value(perToken)), last != nil || total != nil
}

// gating matches SwiGLU. Its input holds the gates and then the values, or both in turns and clamped.
type gating struct {
	result, halves, gates, values, swish *pattern.Pattern
	alpha, beta, limit, low, high        *pattern.Pattern
}

func gatingOf(x *pattern.Pattern) gating {
	g := gating{halves: shared("Split", x), gates: shared("Slice", x), values: shared("Slice", x)}
	g.alpha, g.beta, g.limit, g.low, g.high = pattern.Scalar(), pattern.Scalar(), pattern.Scalar(), pattern.Scalar(), pattern.Scalar()
	gate := pattern.Op("Min", g.gates, g.limit)
	g.swish = pattern.Either(pattern.Op("Mul", gate, pattern.Op("Sigmoid", pattern.Op("Mul", gate, g.alpha))), pattern.Op("com.microsoft::QuickGelu", gate))
	g.result = pattern.Either(
		pattern.Op("Mul", pattern.Op("Mul", g.halves, pattern.Op("Sigmoid", g.halves)), g.halves.Output(1)).Shared(),
		pattern.Op("Mul", g.swish, pattern.Op("Add", pattern.Op("Clip", g.values, g.low, g.high), g.beta)).Shared(),
	)
	return g
}

// read returns the attributes of MoE for the activation, and whether its input has the gates and the values in turns.
func (g gating) read(b *lower.Builder, m lower.Match) (attrs lower.Attrs, inTurns bool) {
	attrs = lower.Attrs{"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.0, "activation_beta": 0.0}
	if split := m.Node(g.halves); split != nil {
		needAxis(b, split, 1)
		if split.Ignore("split", "num_outputs"); len(split.Outputs()) != 2 || !split.Result().Dim(1).MulInt(2).Equal(split.Input(0).Dim(1)) {
			b.Decline("the gates are not half of the first layer")
		}
		return attrs, false
	}
	for start, p := range []*pattern.Pattern{g.gates, g.values} {
		n := m.Node(p)
		needAxis(b, n, 1)
		if !slices.Equal(n.Ints("starts"), []int{start}) || !slices.Equal(n.Ints("steps"), []int{2}) || !n.Result().Dim(1).MulInt(2).Equal(n.Input(0).Dim(1)) {
			b.Decline("the gates and the values do not take turns")
		}
	}
	number := func(p *pattern.Pattern) float64 {
		x, _ := m.Value(p).Const()
		return x
	}
	limit := number(g.limit)
	if !(limit > 0) || math.IsInf(limit, 0) || number(g.high) != limit || number(g.low) != -limit {
		b.Decline("the gates and the values have different limits")
	}
	attrs["swiglu_limit"], attrs["activation_beta"] = limit, number(g.beta)
	if m.Value(g.alpha).IsNone() {
		attrs["activation_alpha"] = m.Producer(m.Value(g.swish)).Float("alpha")
	} else {
		attrs["activation_alpha"] = number(g.alpha)
	}
	return attrs, true
}

// mixture matches the whole of it, for one way of taking the tokens to their experts.
type mixture struct {
	gating
	root, grouped, spread *pattern.Pattern
}

// mixtureOf takes the pattern of the experts' results, in the order of choices.
func mixtureOf(g gating, results *pattern.Pattern) mixture {
	x := mixture{gating: g, grouped: pattern.Op("Reshape|Unsqueeze", results, pattern.Rest), spread: pattern.Op("Unsqueeze|Reshape", shares, pattern.Rest)}
	x.root = pattern.Op("ReduceSum", widened(pattern.Op("Mul", widened(x.grouped), widened(x.spread))), pattern.Rest)
	return x
}

// expertLayer has the weights [experts, outputs, inputs], and the biases [experts, outputs] or None.
type expertLayer struct {
	// weights are the parts of the first axis.
	weights        []lower.Value
	bias, namesake lower.Value
}

type routingReader func(b *lower.Builder, m lower.Match, k, count sym.Expr) (tokens lower.Value, first, second expertLayer)

func (x mixture) fuse(b *lower.Builder, m lower.Match, readRouting routingReader) lower.Value {
	k, normalized := readRouter(b, m)
	count := m.Value(logits).Dim(1)
	tokens, first, second := readRouting(b, m, k, count)
	t, width := tokens.Type(), tokens.Dim(-1)
	if t != dtype.Float32 && t != dtype.Float16 || !tokens.Count().Equal(m.Value(logits).Dim(0).Mul(width)) {
		b.Decline("MoE is not run on %s, or the router has other tokens", t)
	}
	for _, n := range m.Nodes() {
		// The dims tell what a Reshape does. A Cast must not round to integers, except in the routing, which has vectors.
		if n.Ignore("allowzero", "to"); n.Op() == "Cast" && n.Input(0).Type().IsFloat() && !n.Result().Type().IsFloat() && n.Result().Rank() > 1 {
			b.Decline("it rounds to integers")
		}
	}
	needAxis(b, m.Root(), 1)
	need(b, m.Root(), "keepdims", 0)
	needDims(b, m.Value(x.grouped), k, width)
	needDims(b, m.Value(x.spread), k, sym.Int(1))
	attrs, inTurns := x.read(b, m)
	attrs["k"], attrs["normalize_routing_weights"] = store.Size(k), normalized
	if !inTurns { // the CPU's kernel takes no other order
		first.bias = interleaved(b, first.bias)
		for i, w := range first.weights {
			first.weights[i] = interleaved(b, w)
		}
	}
	args := []any{b.Reshape(tokens, m.Value(logits).Dim(0), width), b.Cast(m.Value(logits), t), attrs}
	for _, layer := range []expertLayer{first, second} {
		if !layer.bias.IsNone() {
			layer.bias = b.FoldAs(layer.bias, layer.namesake, "bias")
		}
		args = append(args, b.FoldAs(b.Concat(0, layer.weights...), layer.namesake, ""), layer.bias)
	}
	y := b.Cast(b.Op("com.microsoft::MoE", args...), m.Root().Result().Type())
	if gain := m.Value(routerGain); !gain.IsNone() {
		return b.Mul(y, b.Cast(b.Reshape(gain), y.Type()))
	}
	return y
}

// interleaved has the two halves of axis 1 take turns. v may be None.
func interleaved(b *lower.Builder, v lower.Value) lower.Value {
	if v.IsNone() {
		return v
	}
	dims := v.Dims()
	halves := b.Reshape(v, dims[0], sym.Int(2), dims[1].DivInt(2), sym.Product(dims[2:]...))
	return b.Reshape(b.Transpose(halves, 0, 2, 1, 3), dims...)
}
