package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var attentionShapes = slices.Concat(
	ms(projectingAttentionShape(4), "Attention", "DecoderMaskedSelfAttention"),
	ms(projectingAttentionShape(8), "QAttention"),
	ms(orderedAttentionShape, "QOrderedAttention"),
	ms(multiHeadShape, "MultiHeadAttention"),
	ms(decoderMaskedShape, "DecoderMaskedMultiHeadAttention"),
	ms(groupQueryShape, "GroupQueryAttention"),
	ms(sparseAttentionShape, "SparseAttention"),
	ms(shape.LikeInput, "LongformerAttention"),
	ms(positionBiasShape, "RelativePositionBias"),
	ms(gatedPositionBiasShape, "GatedRelativePositionBias"),
)

func headCount(n *shape.Node) sym.Expr { return sym.Int(n.Positive("num_heads")) }

// projectingAttentionShape is for attention that projects its one input with merged weights. The cache,
// in input past, stacks keys and values: [2, batch, heads, length, head size].
func projectingAttentionShape(past int) shape.Func {
	return func(n *shape.Node) {
		x, heads := n.In(0).OfRank(3), headCount(n)
		keyWidth, valueWidth := mergedWidths(n)
		n.Out(0).Set(x[0], x[1], valueWidth)
		if !n.HasOut(1) {
			return
		}
		present := []sym.Expr{sym.Int(2), x[0], heads, x[1], infer.Divided(n, valueWidth, heads)}
		if !keyWidth.Equal(valueWidth) {
			present[4] = n.Fresh() // the operator's text gives a cache only for equal widths
		}
		if n.Has(past) {
			cache := n.In(past).OfRank(5)
			present[3] = cache[3].Add(x[1])
			if n.Bool("past_present_share_buffer") {
				present[3] = cache[3]
			}
		}
		n.Out(1).Set(present...)
	}
}

// mergedWidths returns how many columns of the merged weights in input 1 make the keys, and the values.
func mergedWidths(n *shape.Node) (key, value sym.Expr) {
	if len(n.Ints("qkv_hidden_sizes")) > 0 {
		sizes := sym.Ints(n.IntsOf("qkv_hidden_sizes", 3, 0)...)
		return sizes[1], sizes[2]
	}
	columns := n.In(1).OfRank(2)[1]
	if n.Has(2) {
		columns = n.Same(columns, n.In(2).Dim(0))
	}
	width := infer.Divided(n, columns, sym.Int(3))
	return width, width
}

func orderedAttentionShape(n *shape.Node) {
	const valueWeights = 7
	x := n.In(0).OfRank(3)
	n.Out(0).Set(x[0], x[1], n.In(valueWeights).OfRank(2)[1])
}

// attended holds the sizes of an attention whose first three inputs are the query, the key and the value.
type attended struct {
	batch, heads       sym.Expr
	queries, keys      sym.Expr // lengths, without any cache
	keySize, valueSize sym.Expr // of one head
	width              sym.Expr // of the output
}

// readHeads reads every layout of a query, key and value that have equally many heads.
func readHeads(n *shape.Node) attended {
	a := attended{heads: headCount(n)}
	if !n.Has(1) && n.In(0).Rank() == 5 { // [batch, length, heads, 3, head size]
		q := n.In(0).Dims()
		a.batch, a.queries, a.keys, a.keySize, a.valueSize, a.width = q[0], q[1], q[1], q[4], q[4], q[4].Mul(a.heads)
		return a
	}
	q := n.In(0).OfRank(3)
	a.batch, a.queries, a.keys, a.width = q[0], q[1], q[1], q[2]
	if !n.Has(1) { // all three side by side
		a.width = infer.Divided(n, q[2], sym.Int(3))
	}
	a.keySize = infer.Divided(n, a.width, a.heads)
	a.valueSize = a.keySize
	switch {
	case !n.Has(1):
	case !n.Has(2): // [batch, length, heads, 2, head size]
		a.keys = n.In(1).Dim(1)
	case !n.In(2).Ranked():
		a.keys, a.valueSize, a.width = n.Fresh(), n.Fresh(), n.Fresh()
	case n.In(2).Rank() == 4: // laid out as a cache
		v := n.In(2).Dims()
		a.keys, a.valueSize, a.width = v[2], v[3], v[3].Mul(a.heads)
	default:
		v := n.In(2).OfRank(3)
		a.keys, a.valueSize, a.width = v[1], infer.Divided(n, v[2], a.heads), v[2]
	}
	return a
}

// set gives the output, the two caches of length cached, and the scores over total keys. The scores have
// whichever element type the model declares.
func (a attended) set(n *shape.Node, cached, total sym.Expr) {
	n.Out(0).Set(a.batch, a.queries, a.width)
	n.Out(1).Set(a.batch, a.heads, cached, a.keySize)
	n.Out(2).Set(a.batch, a.heads, cached, a.valueSize)
	n.Out(3).Set(a.batch, a.heads, a.queries, total)
}

func multiHeadShape(n *shape.Node) {
	const pastKey, pastLength = 6, 8
	cachedHeadsShape(n, pastKey, pastLength, n.Has(pastLength))
}

func decoderMaskedShape(n *shape.Node) {
	const pastKey, pastLength = 5, 7
	cachedHeadsShape(n, pastKey, pastLength, n.Bool("past_present_share_buffer"))
}

// cachedHeadsShape is for attention with a cache in input pastKey. If that shares its buffer with the
// output, it keeps its length, and input pastLength tells how much of it is filled.
func cachedHeadsShape(n *shape.Node, pastKey, pastLength int, shared bool) {
	a := readHeads(n)
	if !n.Has(pastKey) {
		a.set(n, a.keys, a.keys)
		return
	}
	past := n.In(pastKey).OfRank(4)[2]
	switch {
	case !shared:
		a.set(n, past.Add(a.keys), past.Add(a.keys))
		n.Out(2).Set(a.batch, a.heads, n.In(pastKey + 1).OfRank(4)[2].Add(a.keys), a.valueSize)
	case n.Has(pastLength):
		a.set(n, past, infer.Dim(n, n.In(pastLength).Scalar().Add(a.keys)))
	default:
		a.set(n, past, n.Fresh())
	}
}

// groupedHeads returns the width of the queries, and the size of a head, where several query heads share
// a key. Without a key, the last dim of the query holds the keys and values too.
func groupedHeads(n *shape.Node, last sym.Expr) (width, size sym.Expr) {
	heads := headCount(n)
	if n.Has(1) {
		return last, infer.Divided(n, last, heads)
	}
	size = infer.Divided(n, last, heads.Add(sym.Int(n.Positive("kv_num_heads")).MulInt(2)))
	return size.Mul(heads), size
}

func groupQueryShape(n *shape.Node) {
	const pastKey, totalLength = 3, 6
	q, total := n.In(0).OfRank(3), infer.Dim(n, n.In(totalLength).Scalar())
	width, size := groupedHeads(n, q[2])
	n.Out(0).Set(q[0], q[1], width)
	n.Out(3).Set(q[0], headCount(n), q[1], total)

	// A cache that grows is shorter than the total. A shared buffer is at least as long, and keeps its length.
	plain := n.TextOr("k_quant_type", "NONE") == "NONE" && n.TextOr("v_quant_type", "NONE") == "NONE"
	for i := range 2 {
		present, length, stored := n.Out(1+i), total, size
		if n.Has(pastKey) {
			length = n.In(pastKey).OfRank(4)[2]
			if added := total.Sub(length); added.Equal(q[1]) { // the two pasts may be known by different names
				length = n.In(pastKey + i).OfRank(4)[2].Add(added)
			} else if !n.Bool("sliding_window_cache") {
				length = sym.Max(length, total)
			}
		}
		switch {
		case plain:
			present.SetType(n.In(0).Type())
		case n.Has(pastKey + i): // a byte may pack two elements
			stored = n.In(pastKey + i).OfRank(4)[3]
		default:
			stored = n.Fresh()
		}
		if n.Has(pastKey + i) {
			present.SetType(n.In(pastKey + i).Type())
		}
		present.Set(q[0], sym.Int(n.Positive("kv_num_heads")), length, stored)
	}
}

func sparseAttentionShape(n *shape.Node) {
	q := n.In(0).OfRank(3)
	width, _ := groupedHeads(n, q[2])
	n.Out(0).Set(q[0], q[1], width)
	n.Out(1).Like(n.In(3))
	n.Out(2).Like(n.In(4))
}

func positionBiasShape(n *shape.Node) {
	n.Out(0).Set(sym.Int(1), n.In(0).OfRank(2)[1], infer.Size(n, n.In(1)), infer.Size(n, n.In(2)))
}

func gatedPositionBiasShape(n *shape.Node) {
	const tokenOffset = 6
	var tokens []sym.Expr
	if n.Has(tokenOffset) {
		tokens = n.In(tokenOffset).OfRank(2)
	} else {
		tokens = n.In(0).OfRank(3)
	}
	n.Out(0).Set(tokens[0], headCount(n), tokens[1], tokens[1])
}
