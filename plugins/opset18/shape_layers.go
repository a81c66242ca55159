package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var layerShapes = append(infer.Each(shape.LikeInput,
	"GroupNormalization", "LogCumSumExp", "RMSNormalization", "RotaryEmbedding", "TensorScatter"),
	sdk.Shape("Attention", attentionShape),
	sdk.Shape("CausalConvWithState", causalConvShape),
	fold.LikeInput("CumProd", fold.Cumulative(element.Mul, 1)),
	sdk.Shape("GroupedMatMul", groupedMatMulShape),
	sdk.Shape("LinearAttention", linearAttentionShape),
)

func attentionShape(n *shape.Node) {
	q, k, v := byHead(n, n.In(0), "q_num_heads"), byHead(n, n.In(1), "kv_num_heads"), byHead(n, n.In(2), "kv_num_heads")
	batch, total := n.Same(q[0], n.Same(k[0], v[0])), n.Same(k[2], v[2])
	values := total // the two pasts are equally long, but may be known by different names
	if n.Has(4) {
		total, values = total.Add(n.In(4).OfRank(4)[2]), total.Add(n.In(5).OfRank(4)[2])
	}
	if n.In(0).Rank() == 3 {
		n.Out(0).Set(batch, q[2], q[1].Mul(v[3]))
	} else {
		n.Out(0).Set(batch, q[1], q[2], v[3])
	}
	n.Out(1).Set(batch, k[1], total, k[3])
	n.Out(2).Set(batch, v[1], values, v[3])
	n.Out(3).Set(batch, q[1], q[2], total)
}

// byHead returns an operand of attention as [batch, heads, length, head size]. One of rank 3 has its heads
// packed in the last dim, and an attribute counts them.
func byHead(n *shape.Node, in shape.Input, attribute string) []sym.Expr {
	if in.Rank() != 3 {
		return in.OfRank(4)
	}
	dims, heads := in.Dims(), sym.Int(n.Positive(attribute))
	return []sym.Expr{dims[0], heads, dims[1], infer.Divided(n, dims[2], heads)}
}

func linearAttentionShape(n *shape.Node) {
	query, value := n.In(0).OfRank(3), n.In(2).OfRank(3)
	queryHeads := sym.Int(n.Positive("q_num_heads"))
	outputHeads, valueHeads := queryHeads, sym.Int(n.Positive("kv_num_heads"))
	if n.Bool("v_num_heads") {
		valueHeads = sym.Int(n.Positive("v_num_heads"))
		outputHeads = valueHeads
	}
	keySize, valueSize := infer.Divided(n, query[2], queryHeads), infer.Divided(n, value[2], valueHeads)
	state := n.In(0).Type()
	if n.Has(3) {
		state = n.In(3).Type()
	}
	n.Out(0).Set(query[0], query[1], outputHeads.Mul(valueSize))
	n.Out(1).SetType(state).Set(query[0], valueHeads, keySize, valueSize)
	n.Out(2).SetType(state).Set(query[0], query[1], valueHeads, keySize, valueSize)
}

func causalConvShape(n *shape.Node) {
	input, kernel := n.In(0).OfRank(3), n.In(1).OfRank(3)[2]
	n.Out(0).Set(input...)
	n.Out(1).Set(input[0], input[1], kernel.AddInt(-1).MulInt(n.IntOr("dilation", 1)))
}

func groupedMatMulShape(n *shape.Node) {
	input, selections := n.In(0).OfRank(2), n.In(2).OfRank(2)
	product := infer.GemmDims(n, input, n.In(1).OfRank(3)[1:])
	n.Out(0).Set(n.Same(product[0], selections[0]), selections[1], product[1])
}
