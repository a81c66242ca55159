package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/attend"
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var attention = []sdk.Rule{
	sdk.Lower("aten::scaled_dot_product_attention.default", dotProductAttention),
	sdk.Lower("aten::_scaled_dot_product_attention_math.default", attentionWithWeights),
	sdk.Lower("aten::_scaled_dot_product_flash_attention_for_cpu.default", attentionWithLogSum),
	sdk.Lower("aten::_scaled_dot_product_flash_attention.default", fusedAttention),
	sdk.Lower("aten::_scaled_dot_product_efficient_attention.default", fusedAttention),
	sdk.Lower("aten::_scaled_dot_product_cudnn_attention.default", fusedAttention),
	sdk.Lower("aten::_scaled_dot_product_fused_attention_overrideable.default", fusedAttention),
	sdk.Fuse("query_groups_as_rows", attend.Pattern, attend.FoldGroups).Example(attend.Example),
}

// attended holds the steps of an attention, in the type that it is computed in. mixed has NaN for a query without keys.
// output has zeros there, and the query's type.
type attended struct{ bias, scores, weights, mixed, output lower.Value }

func spellOut(b *lower.Builder, a layer.Attention) attended {
	t, rank := lower.ComputeType(a.Query.Type()), max(a.Query.Rank(), a.Key.Rank())
	key, value := b.Cast(a.ShareHeads(b, a.Key), t), b.Cast(a.ShareHeads(b, a.Value), t)
	if a.Key.Rank() < 2 {
		b.Fail("the keys have rank %d, and need at least 2", a.Key.Rank())
	}
	swapped := lower.Axes(0, a.Key.Rank())
	slices.Reverse(swapped[len(swapped)-2:])
	query := b.Cast(a.Query, t)
	if !a.Scale.Is(1) {
		query = b.Mul(query, b.Const(t, a.Scale))
	}
	product := func(x, y lower.Value) lower.Value {
		if layer.Empty(a.Query, a.Key, a.Value) {
			return multiplyMatrices(b, x, y)
		}
		return b.Op("MatMul", x, y)
	}
	r := attended{bias: a.Bias(b, t), scores: product(query, b.Transpose(key, swapped...))}
	if !r.bias.IsNone() {
		r.scores = b.Add(r.scores, r.bias)
	}
	if !a.Mask.IsNone() {
		rank = max(rank, a.Mask.Rank())
	}
	r.weights = b.Op("Softmax", r.scores, lower.Attrs{"axis": rank - 1})
	if a.Dropout > 0 {
		r.weights = b.Call("aten::dropout", r.weights, a.Dropout, true)
	}
	r.mixed = product(r.weights, value)
	r.output = b.Cast(a.ZeroMasked(b, r.mixed, r.bias), a.Query.Type())
	return r
}

func dotProductAttention(b *lower.Builder, c lower.Call) lower.Value {
	return spellOut(b, layer.ReadAttention(b, c)).output
}

func attentionWithWeights(b *lower.Builder, c lower.Call) []lower.Value {
	a := layer.ReadAttention(b, c)
	if c.Has("dropout_mask") {
		b.Decline("a given dropout mask is not supported")
	}
	if !a.Mask.IsNone() {
		a.Mask = b.Cast(a.Mask, lower.ResultType(a.Mask, a.Query)) // this variant adds even a bool mask
	}
	r := spellOut(b, a)
	return []lower.Value{r.output, b.Cast(a.ZeroMasked(b, r.weights, r.bias), a.Query.Type())}
}

func attentionWithLogSum(b *lower.Builder, c lower.Call) []lower.Value {
	a := layer.ReadAttention(b, c)
	r := spellOut(b, a)
	if !c.Wanted(1) {
		return []lower.Value{r.output, {}}
	}
	sums := a.ZeroMasked(b, b.Call("aten::logsumexp", r.scores, []int{-1}, true), r.bias)
	return []lower.Value{r.output, b.Squeeze(sums, a.Query.Rank()-1)}
}

// fusedAttention serves the kernels of accelerators, whose further results are laid out for their own backward pass.
func fusedAttention(b *lower.Builder, c lower.Call) []lower.Value {
	c.Ignore("compute_log_sumexp", "return_debug_mask")
	results := make([]lower.Value, c.Results())
	for i := 1; i < len(results); i++ {
		if c.Wanted(i) {
			b.Decline("result %d is particular to the kernel; only the attention's output can be exported", i)
		}
	}
	a := layer.ReadAttention(b, c)
	if a.Causal && c.Name() == "aten::_scaled_dot_product_flash_attention" && a.Query.Dim(-2).Eq(a.Key.Dim(-2)) != sym.Yes {
		b.Decline("this kernel aligns a causal mask in its own way unless there are as many keys as queries")
	}
	results[0] = spellOut(b, a).output
	return results
}
