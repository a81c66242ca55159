package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// These work on several residual streams, which are grouped as [...,C,H] or, with num_branches, flattened to [...,C*H].
var streamShapes = slices.Concat(
	ms(shape.LikeInput, "BranchwiseRMSNorm", "HyperConnectionPostMix"),
	ms(preMixShape, "HyperConnectionPreMix"),
	ms(lowRankMixShape, "HyperConnectionLowRankMix"),
)

// streams returns the leading dims of the first input, and the width of one stream.
func streams(n *shape.Node) (leading []sym.Expr, width sym.Expr) {
	if !n.Bool("num_branches") {
		dims := n.In(0).AtLeast(2)
		return dims[:len(dims)-2], dims[len(dims)-1]
	}
	dims := n.In(0).AtLeast(1)
	return dims[:len(dims)-1], infer.Divided(n, dims[len(dims)-1], sym.Int(n.Positive("num_branches")))
}

func preMixShape(n *shape.Node) {
	leading, width := streams(n)
	n.Out(0).Set(append(leading, width)...)
}

func lowRankMixShape(n *shape.Node) {
	branches := sym.Int(n.Positive("num_branches"))
	n.Out(2).Like(n.In(0))
	leading, width := streams(n)
	n.Out(0).Set(append(leading, width)...)
	n.Out(1).Set(append(leading, branches)...)
}
