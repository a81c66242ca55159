package main

import (
	"slices"

	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// These work on the tokens of a whole batch in one dim, without padding.
var packedShapes = slices.Concat(
	ms(packedAttentionShape, "PackedAttention"),
	ms(packedMultiHeadShape, "PackedMultiHeadAttention"),
	ms(pagedAttentionShape, "PagedAttention"),
	ms(removePaddingShape, "RemovePadding"),
	ms(restorePaddingShape, "RestorePadding"),
)

func packedAttentionShape(n *shape.Node) {
	_, width := mergedWidths(n)
	n.Out(0).Set(n.In(0).OfRank(2)[0], width)
}

func packedMultiHeadShape(n *shape.Node) {
	if n.Has(2) {
		n.Out(0).Set(n.In(0).OfRank(2)[0], n.In(2).OfRank(2)[1])
		return
	}
	q := n.In(0).OfRank(4) // [tokens, heads, 3, head size]
	n.Out(0).Set(q[0], n.Same(q[1], headCount(n)).Mul(q[3]))
}

func pagedAttentionShape(n *shape.Node) {
	q := n.In(0).OfRank(2)
	width, _ := groupedHeads(n, q[1])
	if n.Bool("v_head_size") {
		width = headCount(n).MulInt(n.Positive("v_head_size"))
	}
	n.Out(0).Set(q[0], width)
	n.Out(1).Like(n.In(3))
	if n.Has(4) {
		n.Out(2).Like(n.In(4))
	}
}

func removePaddingShape(n *shape.Node) {
	x := n.In(0).OfRank(3)
	n.Out(0).Set(n.Fresh(), x[2])
	n.Out(1).Set(x[0], x[1])
	n.Out(2).Set(x[0].AddInt(1))
	n.Out(3).Set(sym.Int(1))
}

func restorePaddingShape(n *shape.Node) {
	n.Out(0).Set(append(n.In(1).OfRank(2), n.In(0).OfRank(2)[1])...)
}
