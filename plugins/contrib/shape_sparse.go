package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// An indexer selects the cache entries that each token may read, and sparse attention reads only those.
var sparseShapes = slices.Concat(
	ms(indexerShape, "SparseAttentionIndexer"),
	ms(packedIndexerShape, "PackedSparseAttentionIndexer"),
	ms(dynamicSparseAttentionShape, "DynamicSparseAttention"),
	ms(pagedAttentionShape, "SparsePagedAttention"),
)

// selectsTokens reports whether an indexer selects tokens, and not compressed blocks of them.
func selectsTokens(n *shape.Node) bool {
	mode := n.Text("policy_mode")
	if mode != "qsa" && mode != "csa" {
		n.Invalid("attribute \"policy_mode\" is %q, but must be qsa or csa", mode)
	}
	return mode == "qsa"
}

// selectionWidth is the most entries that an indexer selects for a token.
func selectionWidth(n *shape.Node) sym.Expr {
	if selectsTokens(n) {
		return sym.Int(n.Positive("token_budget")).AddInt(n.Positive("compress_ratio") - 1)
	}
	return sym.Int(n.Positive("index_topk"))
}

func indexerShape(n *shape.Node) {
	const pastKey, pastLength, pastBuffer = 7, 12, 13
	q, keys := n.In(0).OfRank(3), n.In(pastKey).OfRank(3)
	n.Out(0).Set(q[0], q[1], selectionWidth(n))
	added := q[1]
	if !selectsTokens(n) {
		// The buffer holds the last complete window, if there has been one, and then the incomplete one.
		buffer, ratio := n.In(pastBuffer).OfRank(4), n.Positive("compress_ratio")
		added = buffer[2].ModInt(ratio).Add(q[1]).DivInt(ratio)
		tokens := buffer[2].Add(q[1])
		n.Out(2).Set(buffer[0], q[0], sym.Min(tokens, tokens.ModInt(ratio).AddInt(ratio)), buffer[3])
	}
	if !n.Has(pastLength) { // with it, the cache is allocated once
		keys[1] = keys[1].Add(added)
	}
	n.Out(1).Set(n.Same(q[0], keys[0]), keys[1], keys[2])
}

func packedIndexerShape(n *shape.Node) {
	const keyState, indexShareMode = 12, 18
	tokens, state, width := n.In(0).OfRank(2)[0], n.In(keyState).OfRank(3), selectionWidth(n)
	if n.Has(indexShareMode) && n.Bool("max_output_entries") {
		width = sym.Int(n.Positive("max_output_entries"))
	}
	n.Out(0).Set(tokens, width)
	n.Out(1).Set(tokens)
	for i := range 4 { // each part of the state keeps its shape
		if n.Has(keyState + i) {
			n.Out(2 + i).Like(n.In(keyState + i))
		}
	}
	n.Out(6).Set(state[0], sym.Int(n.IntOr("state_update_capacity", 0)), state[2])
	n.Out(7).Set(tokens)
	n.Out(8).Set(state[0])
}

func dynamicSparseAttentionShape(n *shape.Node) {
	const pastKey, totalLength = 3, 10
	q, t := n.In(0).OfRank(3), n.In(0).Type()
	width, size := groupedHeads(n, q[2])
	n.Out(0).SetType(t).Set(q[0], q[1], width)
	if n.Bool("output_bf16") {
		n.Out(0).SetType(dtype.BFloat16)
	}
	for i := range 2 {
		if n.Has(pastKey + i) { // the cache is allocated once
			n.Out(1 + i).Like(n.In(pastKey + i))
		} else {
			n.Out(1+i).SetType(t).Set(q[0], sym.Int(n.Positive("kv_num_heads")), infer.Dim(n, n.In(totalLength).Scalar()), size)
		}
	}
}
