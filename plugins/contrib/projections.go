package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/store"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// These rules make one product of the three that give a fused attention its queries, keys and values.

// projection is the parts of a pattern for x times a weight, with a bias or without.
type projection struct{ weight, bias, result *pattern.Pattern }

var (
	tokens, padding = pattern.Any(), pattern.Any()
	projections     = [3]projection{newProjection(), newProjection(), newProjection()}
	packed          = pattern.Any()
	packedSplit     = pattern.Op("Split", packed, pattern.Rest)
	packedSlices    = [3]*pattern.Pattern{sliceOfPacked(), sliceOfPacked(), sliceOfPacked()}
)

func newProjection() projection {
	p := projection{weight: pattern.Constant(), bias: pattern.Constant()}
	p.result = pattern.Optional(pattern.Op("Add", pattern.Op("MatMul", tokens, p.weight), p.bias))
	return p
}

func sliceOfPacked() *pattern.Pattern { return pattern.Op("Slice", packed, pattern.Rest) }

// onProjections matches a node whose first inputs are the projections, each of which may be padded.
func onProjections(op string) *pattern.Pattern {
	var plain, padded []any
	for _, p := range projections {
		plain, padded = append(plain, p.result), append(padded, pattern.Op("Pad", p.result, padding))
	}
	return pattern.Either(pattern.Op(op, append(plain, pattern.Rest)...), pattern.Op(op, append(padded, pattern.Rest)...))
}

const (
	groupQueryOp     = "com.microsoft::GroupQueryAttention"
	groupQueryRest   = "None, None, i32[B], i32[], num_heads=2, kv_num_heads=1)"
	threeProjections = "(MatMul(x: f32[B,S,16], f32[16,16]=...), MatMul(x, f32[16,8]=...), MatMul(x, f32[16,8]=...), "
)

var packing = []sdk.Rule{
	sdk.Fuse("packed_projections", onProjections(groupQueryOp), packProjections).If(fuse).
		Example(groupQueryOp + threeProjections + groupQueryRest),
	sdk.Fuse("packed_operands", pattern.Either(
		pattern.Op(groupQueryOp, packedSplit, packedSplit.Output(1), packedSplit.Output(2), pattern.Rest),
		pattern.Op(groupQueryOp, packedSlices[0], packedSlices[1], packedSlices[2], pattern.Rest),
	), skipUnpacking).If(fuse).
		Example("s: Split(f32[B,S,32], split=[16,8,8], axis=2) -> 3; " + groupQueryOp + "(s, s.1, s.2, " + groupQueryRest),
	sdk.Fuse("projecting_attention", onProjections("com.microsoft::MultiHeadAttention"), absorbProjections).If(fuse).
		Example("com.microsoft::MultiHeadAttention(MatMul(x: f32[B,S,8], f32[8,8]=...), MatMul(x, f32[8,8]=...), MatMul(x, f32[8,8]=...), num_heads=2)"),
}

// packedWeights returns the three weights side by side, their biases, and their widths. The bias is None if it may be.
func packedWeights(b *lower.Builder, m lower.Match, needsBias bool) (weight, bias lower.Value, widths []int64) {
	var weights, biases []lower.Value
	for _, p := range projections {
		w, own := m.Value(p.weight), m.Value(p.bias)
		if m.Value(tokens).Rank() != 3 || w.Rank() != 2 || !own.IsNone() && (own.Rank() != 1 || !own.Dim(0).Equal(w.Dim(1))) {
			b.Decline("they are not linear layers on a batch of tokens")
		}
		if needsBias = needsBias || !own.IsNone(); own.IsNone() {
			own = b.Full(w.Type(), 0, w.Dim(1))
		}
		width, _ := w.Dim(1).Const()
		weights, biases, widths = append(weights, w), append(biases, own), append(widths, width)
	}
	if weight = b.FoldAs(b.Concat(1, weights...), weights[0], "qkv_weight"); needsBias {
		bias = b.FoldAs(b.Concat(0, biases...), weights[0], "qkv_bias")
	}
	return weight, bias, widths
}

func packProjections(b *lower.Builder, m lower.Match) []lower.Value {
	weight, bias, _ := packedWeights(b, m, false)
	x := b.Op("MatMul", m.Value(tokens), weight)
	if !bias.IsNone() {
		x = b.Add(x, bias)
	}
	if pads := m.Value(padding); !pads.IsNone() {
		sizes, known := pads.Fact().Elements()
		if !known || len(sizes) != 6 || !sizes[2].Is(0) || !sizes[5].Is(0) {
			b.Decline("their features are padded")
		}
		x = b.Op("Pad", x, pads)
	}
	return withPacked(b, m.Root(), x)
}

func withPacked(b *lower.Builder, n *lower.MatchedNode, x lower.Value) []lower.Value {
	node := n.Copy()
	copy(node.Inputs, []lower.Value{x, {}, {}})
	return b.Emit(node)
}

// skipUnpacking passes on a tensor that has the three side by side already.
func skipUnpacking(b *lower.Builder, m lower.Match) []lower.Value {
	x, start := m.Value(packed), sym.Int(0)
	for i, part := range m.Root().Inputs()[:3] {
		if n := m.Node(packedSlices[i]); n != nil {
			n.Ignore("ends") // the dims tell them
			starts, axes, stepped := n.Ints("starts"), n.Ints("axes"), slices.ContainsFunc(n.Ints("steps"), func(step int) bool { return step != 1 })
			if stepped || len(axes) != 1 || lower.Axis(axes[0], x.Rank()) != 2 || !start.Is(int64(starts[0])) {
				b.Decline("they do not lie side by side")
			}
		} else {
			m.Node(packedSplit).Copy()
		}
		start = start.Add(part.Dim(2))
	}
	if !start.Equal(x.Dim(2)) {
		b.Decline("they are not the whole of the last axis")
	}
	return withPacked(b, m.Root(), x)
}

// absorbProjections turns a self-attention without a cache into Attention, whose products write each head where it is read.
func absorbProjections(b *lower.Builder, m lower.Match) []lower.Value {
	const biasInput, keptInput, scoreBiasInput = 3, 4, 5
	n := m.Root()
	if !m.Value(padding).IsNone() || len(n.Outputs()) > 1 || len(n.Inputs()) > scoreBiasInput+1 || !n.Input(biasInput).IsNone() {
		b.Decline("it has a cache or a bias of its own")
	}
	weight, bias, widths := packedWeights(b, m, true)
	attrs := n.Copy().Attrs
	attrs["qkv_hidden_sizes"] = widths
	return b.OpN(1, "com.microsoft::Attention", m.Value(tokens), weight, bias, n.Input(keptInput), nil, n.Input(scoreBiasInput), attrs)
}

// projectingApart undoes absorbProjections for integer weights, which only a product of its own computes with.
func projectingApart(format string) sdk.Rule {
	optional := func() *pattern.Pattern { return pattern.OrAbsent(pattern.Any()) }
	weight, kept, past, bias := pattern.Constant(), optional(), optional(), optional()
	projecting := pattern.Op("com.microsoft::Attention", tokens, weight, pattern.Any(), kept, past, bias)
	return sdk.Store("attention_projections_"+format, format, projecting, func(b *lower.Builder, m lower.Match) lower.Value {
		n, w := m.Root(), m.Value(weight)
		widths := sym.Ints(n.Attr("qkv_hidden_sizes").GetInts()...)
		if len(widths) != 3 || len(n.Outputs()) > 1 || !m.Value(past).IsNone() || !store.IsLarge(m, w) ||
			!m.Value(kept).IsNone() && m.Value(kept).Rank() != 2 {
			store.Leave(b)
		}
		attrs := lower.Attrs{}
		for _, name := range []string{"num_heads", "scale", "unidirectional", "mask_filter_value"} {
			if a := n.Attr(name); a != nil {
				attrs[name] = a
			}
		}
		parts := b.Split(b.Op("MatMul", m.Value(tokens), w), 2, widths...)
		return b.Op("com.microsoft::MultiHeadAttention", parts[0], parts[1], parts[2], n.Input(2), m.Value(kept), m.Value(bias), attrs)
	}).If(fuse).Example("com.microsoft::Attention(x: f32[B,S,64], f32[64,192]=..., f32[192]=..., num_heads=2, qkv_hidden_sizes=[64,64,64])")
}
