package main

import (
	"github.com/opdock/opdock/plugins/internal/expand"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// ONNX Runtime's attention operators, in standard ONNX.
var attentionExpansions = []sdk.Rule{
	expand.Many("com.microsoft::Attention", projectedAttention),
	expand.Many("com.microsoft::MultiHeadAttention", manyHeads),
	expand.Many("com.microsoft::GroupQueryAttention", groupedQueries),
	expand.One("com.microsoft::RotaryEmbedding", rotateAtPositions),
}

// defaultFilter is what a padding mask adds to the score of a key that it leaves out.
const defaultFilter = -10000

func count(n *lower.MatchedNode, attribute string) sym.Expr { return sym.Int(int64(n.Int(attribute))) }

func projectedAttention(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	expand.Without(b, n, 6)
	expand.Unset(b, n, "do_rotary", "past_present_share_buffer")
	n.Ignore("rotary_embedding_dim")
	widths := sym.Ints(n.Attr("qkv_hidden_sizes").GetInts()...)
	if len(widths) != 3 {
		third := n.Input(1).Dim(1).DivInt(3)
		widths = []sym.Expr{third, third, third}
	}
	parts := b.Split(expand.Plus(b, b.Op("MatMul", n.Input(0), n.Input(1)), n.Input(2)), 2, widths...)
	var pastKey, pastValue lower.Value
	if past := n.Input(4); !past.IsNone() {
		pastKey, pastValue = b.Gather(past, 0, 0), b.Gather(past, 0, 1)
	}
	results := attendWithPast(b, n, parts, pastKey, pastValue, n.Input(3), n.Input(5))
	if !n.Wanted(1) {
		return results[:1]
	}
	return []lower.Value{results[0], b.Concat(0, b.Unsqueeze(results[1], 0), b.Unsqueeze(results[2], 0))}
}

func manyHeads(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	expand.Without(b, n, 8, 9)
	parts := []lower.Value{n.Input(0), n.Input(1), n.Input(2)}
	if parts[2].IsNone() || parts[0].Rank() != 3 {
		b.Decline("it is not expanded with packed inputs")
	}
	if outputs := n.Outputs(); !n.Input(6).IsNone() && (len(outputs) < 3 || outputs[1].IsNone() || outputs[2].IsNone()) {
		b.Decline("it is not expanded with a past and no present")
	}
	start := sym.Int(0)
	for i, part := range parts {
		if bias := n.Input(3); !bias.IsNone() && part.Rank() == 3 { // keys and values that are in heads have theirs already
			parts[i], start = b.Add(part, b.Narrow(bias, 0, start, part.Dim(2))), start.Add(part.Dim(2))
		}
	}
	return attendWithPast(b, n, parts, n.Input(6), n.Input(7), n.Input(4), n.Input(5))
}

// attendWithPast returns the output, and the keys and values with the past ones.
func attendWithPast(b *lower.Builder, n *lower.MatchedNode, parts []lower.Value, pastKey, pastValue, mask, bias lower.Value) []lower.Value {
	heads := count(n, "num_heads")
	a := expand.Attention{
		Query: expand.Heads(b, parts[0], heads), Key: expand.Heads(b, parts[1], heads), Value: expand.Heads(b, parts[2], heads),
		Bias: bias, Scale: n.Float("scale"),
	}
	causal, first := n.Int("unidirectional") != 0, sym.Int(0)
	if causal && a.Key.Dim(2).Eq(a.Query.Dim(2)) != sym.Yes {
		b.Decline("a causal mask is expanded only where there is a new key for each query")
	}
	if !pastKey.IsNone() {
		a.Key, a.Value, first = b.Concat(2, pastKey, a.Key), b.Concat(2, pastValue, a.Value), pastKey.Dim(2)
	}
	if causal {
		a.Window(b, first, -1, 0)
	}
	filter := float64(defaultFilter)
	if n.Attr("mask_filter_value") != nil {
		filter = n.Float("mask_filter_value")
	}
	if !mask.IsNone() {
		t := a.Query.Type()
		a.Bias = expand.Plus(b, b.Where(keptKeys(b, a, mask), b.Const(t, 0), b.Const(t, filter)), bias)
	}
	return []lower.Value{expand.Joined(b, a.Output(b)), a.Key, a.Value}
}

// keptKeys reads a padding mask: a length for each batch entry, or a flag for each key or for each query and key.
func keptKeys(b *lower.Builder, a expand.Attention, mask lower.Value) lower.Value {
	switch rank := mask.Rank(); {
	case rank == 2:
		return b.Unsqueeze(b.Greater(mask, 0), 1, 2)
	case rank == 3:
		return b.Unsqueeze(b.Greater(mask, 0), 1)
	case rank != 1 || mask.Dim(0).Eq(a.Query.Dim(0)) != sym.Yes:
		b.Decline("it is expanded only with a mask that has a flag for each key, or is known to have a length for each batch entry")
	}
	return expand.FirstOf(b, a.Key.Dim(2), mask)
}

func rotateAtPositions(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	expand.Unset(b, n, "is_packed_batching")
	if n.Attr("scale") != nil && n.Float("scale") != 1 {
		b.Decline("it is not expanded with a scale")
	}
	x, ids, heads := n.Input(0), n.Input(1), count(n, "num_heads")
	if n.Int("rotary_embedding_dim") == 0 && heads.Is(0) {
		heads = x.Dim(-1).FloorDiv(n.Input(2).Dim(1).MulInt(2))
	}
	if ids.Rank() < 2 { // the position of the first
		ids = b.Unsqueeze(b.Add(b.Iota(x.Dim(-2)), ids), 0)
	}
	cos, sin := b.Gather(n.Input(2), 0, ids), b.Gather(n.Input(3), 0, ids)
	if rotated := count(n, "rotary_embedding_dim"); !rotated.Is(0) {
		cos, sin = b.Narrow(cos, 2, 0, rotated.DivInt(2)), b.Narrow(sin, 2, 0, rotated.DivInt(2))
	}
	return expand.InHeads(b, x, heads, func(x lower.Value) lower.Value { return expand.Rotate(b, x, cos, sin, n.Int("interleaved") != 0) })
}

func groupedQueries(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	expand.Without(b, n, 12, 13, 14, 15)
	if n.Int("smooth_softmax") > 0 || n.Int("local_window_size") == 0 {
		b.Decline("it is not expanded with smooth_softmax or an empty window")
	}
	heads, shared := count(n, "num_heads"), count(n, "kv_num_heads")
	parts := []lower.Value{n.Input(0), n.Input(1), n.Input(2)}
	if parts[1].IsNone() {
		head := parts[0].Dim(2).FloorDiv(heads.Add(shared.MulInt(2)))
		parts = b.Split(parts[0], 2, head.Mul(heads), head.Mul(shared), head.Mul(shared))
	}
	a := expand.Attention{
		Query: expand.Heads(b, parts[0], heads), Key: expand.Heads(b, parts[1], shared), Value: expand.Heads(b, parts[2], shared),
		Bias: n.Input(10), Scale: n.Float("scale"), Softcap: n.Float("softcap"), Sinks: n.Input(11),
	}
	// A batch entry's new tokens are its last, except in a first prompt, which is padded on the right.
	tokens, lengths := a.Query.Dim(2), b.Add(b.Cast(b.Reshape(n.Input(5), a.Query.Dim(0)), dtype.Int64), 1)
	valid := b.Size(tokens)
	if given := n.Input(16); !given.IsNone() {
		valid = b.Cast(b.Reshape(given, a.Query.Dim(0)), dtype.Int64)
	}
	cached := b.Unsqueeze(b.Max(b.Sub(lengths, valid), 0), 1)
	if interleaved := n.Int("rotary_interleaved") != 0; n.Int("do_rotary") != 0 {
		positions := b.Add(cached, b.Iota(tokens))
		if ids := n.Input(9); !ids.IsNone() {
			if positions = ids; n.Input(16).IsNone() {
				b.Decline("it is expanded with position ids only if it has query_seqlens, without which a prompt ignores most of them")
			}
		}
		cos, sin := b.Gather(n.Input(7), 0, positions), b.Gather(n.Input(8), 0, positions)
		a.Query, a.Key = expand.Rotate(b, a.Query, cos, sin, interleaved), expand.Rotate(b, a.Key, cos, sin, interleaved)
	}
	if past := n.Input(3); !past.IsNone() {
		room := sym.Max(past.Dim(2), b.SizeOf(n.Input(6)))
		a.Key = appended(b, past, a.Key, cached, room)
		if room.Equal(past.Dim(2).Add(tokens)) { // the two pasts may be known by different names
			room = n.Input(4).Dim(2).Add(tokens)
		}
		a.Value = appended(b, n.Input(4), a.Value, cached, room)
	}
	if !a.Bias.IsNone() && a.Bias.Dim(-1).Eq(a.Key.Dim(2)) != sym.Yes {
		zeros := []sym.Expr{sym.Int(0), sym.Int(0), sym.Int(0), sym.Int(0)}
		a.Bias = b.Pad(a.Bias, "constant", zeros, append(zeros[:3:3], a.Key.Dim(2).Sub(a.Bias.Dim(-1))), nil)
	}
	a.Within(b, lengths)
	if n.Int("causal") != 0 {
		a.Window(b, numeric.Along(b, b.Squeeze(cached, 1), 0, 4), n.Int("local_window_size")-1, 0)
	}
	return []lower.Value{expand.Joined(b, a.Output(b)), a.Key, a.Value}
}

// appended returns a cache with that much room. Each batch entry has its cached rows of past, then the new ones, then zeros.
func appended(b *lower.Builder, past, fresh, cached lower.Value, room sym.Expr) lower.Value {
	batch, heads, held, width := fresh.Dim(0), past.Dim(1), past.Dim(2), past.Dim(3)
	all, at := held.Add(fresh.Dim(2)), b.Iota(room)
	rows := b.Concat(2, past, fresh, b.Full(past.Type(), 0, batch, heads, sym.Int(1), width))
	source := b.Where(b.Less(at, cached), at, b.Min(b.Add(b.Sub(at, cached), held), all))
	starts := b.Reshape(b.Mul(b.Iota(batch.Mul(heads)), all.AddInt(1)), batch, heads, sym.Int(1))
	return b.Gather(b.Reshape(rows, batch.Mul(heads).Mul(all.AddInt(1)), width), 0, b.Add(starts, b.Unsqueeze(source, 1)))
}
