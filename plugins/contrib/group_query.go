package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/attend"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// The kernel takes heads whose width is a multiple of widthStep. It turns them itself only at twice that, and so many pairs.
const widthStep = 8

// generation is what export_llm says of the program that will call the model.
type generation struct {
	// Generates promises that a batch with a cache gets one token at a time. GroupQueryAttention then takes any mask,
	// and is used even where each query head has its own keys.
	Generates bool `json:"generates"`
	// SharedCache promises more. The cache is a buffer in which each batch entry has its tokens first, and the padding
	// mask only counts them. A prompt is padded on the right, and angles depend on positions alone.
	SharedCache bool `json:"shared_cache"`
}

// groupQuery holds the inputs of a GroupQueryAttention node.
type groupQuery struct {
	*attend.Attention
	query, key, value           lower.Value
	lastKeys, total, newTokens  lower.Value
	cos, sin, positionIDs, bias lower.Value
	attrs                       lower.Attrs
}

func fuseGroupQuery(b *lower.Builder, m lower.Match) lower.Value {
	var promised generation
	b.Settings(&promised)
	a := readFusable(b, m)
	switch {
	case a.Heads.Equal(a.KeyHeads) && a.Softcap == 0 && a.Sinks.IsNone() && !promised.Generates:
		b.Decline("MultiHeadAttention is faster where no head is shared")
	case !a.Key.Tokens().Equal(a.Queries) || !a.Value.Tokens().Equal(a.Queries):
		b.Decline("GroupQueryAttention needs a new key for each query")
	case !a.Query.Width().Equal(a.Value.Width()) || !a.Query.Width().ModInt(widthStep).Is(0):
		b.Decline("GroupQueryAttention needs keys and values of one width, which is a multiple of %d", widthStep)
	}
	g := &groupQuery{Attention: a, attrs: lower.Attrs{"scale": a.Scale}}
	g.attrs["num_heads"], g.attrs["kv_num_heads"] = a.Counts()
	if a.Softcap != 0 {
		g.attrs["softcap"] = a.Softcap
	}
	switch mask := a.PaddingSource(); {
	case promised.SharedCache && a.Cached() && a.Mask.Exact && a.Mask.Causal && !mask.IsNone():
		return g.onSharedCache(b, mask)
	case a.Cached():
		return g.onCache(b, promised.Generates)
	default:
		return g.onPrompt(b)
	}
}

// readOperands sets the three, and returns the rotary embedding if that is left to the kernel.
func (g *groupQuery) readOperands(b *lower.Builder, takesIDs bool) *attend.Rotary {
	r := g.Query.Rotary
	g.value = g.Value.Joined(b)
	if !r.SameAngles(g.Key.Rotary) || r.Pairs%widthStep != 0 || !g.Query.Width().ModInt(2*widthStep).Is(0) || r.PerEntry() && !takesIDs {
		g.query, g.key = turned(b, g.Query, g.Heads), turned(b, g.Key, g.KeyHeads)
		return nil
	}
	g.query, g.key = g.Query.Joined(b), g.Key.Joined(b)
	g.attrs["do_rotary"], g.attrs["rotary_interleaved"] = true, r.Interleaved
	return r
}

// setCausal tells the kernel whether to skip the keys that the mask is known to hide.
func (g *groupQuery) setCausal(causal bool) {
	if !causal {
		g.attrs["causal"] = false
	} else if g.Mask.Window > 0 {
		g.attrs["local_window_size"] = g.Mask.Window
	}
}

// skipsExactly reports whether skipping later keys changes no row. With a finite fill, a query that has only padding sees them all.
func (g *groupQuery) skipsExactly() bool {
	return g.Mask.Causal && (g.Mask.Unpadded() || math.IsInf(g.Mask.Fill, -1) || !g.Sinks.IsNone())
}

func (g *groupQuery) emit(b *lower.Builder) []lower.Value {
	var sinks lower.Value
	if !g.Sinks.IsNone() {
		sinks = b.Reshape(b.Cast(g.Sinks, g.Type), g.Heads)
	}
	return b.OpN(g.Outputs(), "com.microsoft::GroupQueryAttention", g.query, g.key, g.value, g.Key.Past, g.Value.Past, g.lastKeys, g.total,
		g.cos, g.sin, g.positionIDs, g.bias, sinks, nil, nil, nil, nil, g.newTokens, g.attrs)
}

// onPrompt runs without a cache. The kernel refuses a length of 0 and crashes on an empty batch, so either is padded
// to 1 if it can occur.
func (g *groupQuery) onPrompt(b *lower.Builder) lower.Value {
	one := sym.Int(1)
	batch, tokens := sym.Max(g.Batch, one), sym.Max(g.Queries, one)
	filled := func(x lower.Value, axes ...int) lower.Value {
		zeros := slices.Repeat([]sym.Expr{sym.Int(0)}, x.Rank())
		after := slices.Clone(zeros)
		for _, axis := range axes {
			after[axis] = sym.Max(x.Dim(axis), one).Sub(x.Dim(axis))
		}
		return b.Pad(x, "constant", zeros, after, nil)
	}
	if r := g.readOperands(b, false); r != nil {
		cos, sin := r.Tables(b, false)
		g.cos, g.sin = asRows(b, cos, tokens), asRows(b, sin, tokens)
	}
	if g.setCausal(g.skipsExactly()); !g.Mask.Unpadded() {
		g.bias = filled(g.SoftBias(b), 0, 2, 3)
	}
	g.query, g.key, g.value = filled(g.query, 0, 1), filled(g.key, 0, 1), filled(g.value, 0, 1)
	g.lastKeys, g.total = b.Full(dtype.Int32, tokens.AddInt(-1), batch), b.Const(dtype.Int32, tokens)
	outputs := g.emit(b)
	if !batch.Equal(g.Batch) || !tokens.Equal(g.Queries) {
		outputs[0] = b.Slice(outputs[0], []int{0, 1}, lower.Span{End: g.Batch}, lower.Span{End: g.Queries})
	}
	return g.Finish(b, outputs, false)
}

// onCache runs on a cache that grows, in which every batch entry has as many rows. The bias hides the padding.
func (g *groupQuery) onCache(b *lower.Builder, generates bool) lower.Value {
	// Several tokens for each of several entries need query_seqlens, which the kernel takes only if it is causal.
	chunked := !g.Batch.Is(1) && !g.Queries.Is(1) && (!generates || g.skipsExactly())
	if chunked && !g.Mask.Causal {
		b.Decline("GroupQueryAttention takes a batch of several new tokens only with a mask that is known to be causal")
	}
	causal := chunked || g.skipsExactly()
	// An empty batch would crash the kernel. With a length too many, it is an error instead.
	entries := sym.Max(g.Batch, sym.Int(1))
	g.lastKeys, g.total = b.Full(dtype.Int32, g.Keys.AddInt(-1), entries), b.Const(dtype.Int32, g.Keys)
	if g.setCausal(causal); chunked {
		g.newTokens = b.Full(dtype.Int32, g.Queries, entries)
	}
	if r := g.readOperands(b, chunked); r != nil {
		cos, sin := r.Tables(b, false)
		if r.PerEntry() {
			g.cos, g.sin, g.positionIDs = asRows(b, cos, g.Keys), asRows(b, sin, g.Keys), rowOfEach(b, g.Batch, g.Queries)
		} else {
			unread := b.Full(g.Type, 0, g.Keys.Sub(g.Queries), cos.Dim(2))
			g.cos, g.sin = b.Concat(0, unread, asRows(b, cos, g.Queries)), b.Concat(0, unread, asRows(b, sin, g.Queries))
		}
	}
	if !g.Mask.Unpadded() {
		g.bias = g.SoftBias(b)
	}
	outputs := g.emit(b)
	if causal && !g.skipsExactly() {
		outputs[0] = g.withPaddedRows(b, outputs[0], outputs[2])
	}
	return g.Finish(b, outputs, false)
}

// withPaddedRows mends the rows in which the bias absorbs every score, so that it alone weighs the values, later ones too.
// Where there is no such row it reads no value.
func (g *groupQuery) withPaddedRows(b *lower.Builder, y, values lower.Value) lower.Value {
	bias, width := g.Bias(b), g.Value.Width()
	if !bias.Dim(1).Is(1) && !g.Heads.Equal(g.KeyHeads) {
		b.Decline("a finite mask for each of several heads that share their keys is not fused")
	}
	padded := b.Not(b.Greater(b.Reduce("ReduceMax", bias, []int{3}, true), attend.Absorbing))
	anyPadded := b.Min(b.Reduce("ReduceSum", b.Cast(padded, dtype.Int64), []int{0, 1, 2, 3}, false), 1)
	span := lower.Attrs{"starts": []int{0}, "ends": b.Unsqueeze(b.Mul(anyPadded, g.Keys), 0)}
	weights := b.Op("Slice", b.Op("Softmax", bias, lower.Attrs{"axis": 3}), span, lower.Attrs{"axes": []int{3}})
	mean := b.Op("MatMul", weights, b.Op("Slice", values, span, lower.Attrs{"axes": []int{2}}))
	byGroup := func(x lower.Value) lower.Value { return b.Unsqueeze(b.Transpose(x, 0, 2, 1, 3), 3) }
	grouped := b.Reshape(y, g.Batch, g.Queries, g.KeyHeads, g.Heads.FloorDiv(g.KeyHeads), width)
	return b.Reshape(b.Where(byGroup(padded), byGroup(mean), grouped), g.Batch, g.Queries, g.Heads.Mul(width))
}

// onSharedCache takes the lengths from the padding mask, and nothing from the dims of the cache.
func (g *groupQuery) onSharedCache(b *lower.Builder, mask lower.Value) lower.Value {
	lengths := b.Reduce("ReduceSum", b.Cast(mask, dtype.Int64), []int{1}, false)
	ends := b.Max(lengths, g.Queries)
	total := b.Reduce("ReduceMax", ends, []int{0}, true)
	g.lastKeys, g.total = b.Cast(b.Sub(lengths, 1), dtype.Int32), b.Cast(b.Squeeze(total, 0), dtype.Int32)
	g.setCausal(true)
	if r := g.readOperands(b, true); r != nil {
		// The kernel looks the angles up by position, and reads only those of the new tokens.
		positions := b.Add(b.Unsqueeze(b.Sub(ends, g.Queries), 1, 2), b.Unsqueeze(b.Iota(g.Queries), 1))
		unread := b.Op("Expand", b.Const(g.Type, 0), b.Concat(0, total, b.Ints(r.Pairs)))
		cos, sin := r.Tables(b, true)
		g.cos, g.sin = b.Op("ScatterND", unread, positions, cos), b.Op("ScatterND", unread, positions, sin)
	}
	return g.Finish(b, g.emit(b), true)
}
