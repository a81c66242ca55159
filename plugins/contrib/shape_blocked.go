package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// At its highest level, ONNX Runtime's optimizer stores images in blocks of channels. Their dims stay
// [N,C,H,W], with C padded to whole blocks.
var blockedShapes = slices.Concat(
	blocked(infer.Conv(0, 1), "Conv"),
	blocked(infer.Pool, "AveragePool", "MaxPool"),
	blocked(infer.GlobalPool, "GlobalAveragePool", "GlobalMaxPool"),
	blocked(reorderInputShape, "ReorderInput"),
	blocked(reorderOutputShape, "ReorderOutput"),
	blocked(blockedUpsampleShape, "Upsample"),
)

func blocked(rule shape.Func, ops ...string) []sdk.Rule {
	return inDomain("com.microsoft.nchwc", rule, ops...)
}

func reorderInputShape(n *shape.Node) {
	const largestBlock = 16 // the processor decides among its divisors
	dims := n.In(0).AtLeast(2)
	if n.Bool("channels_last") {
		dims = channelsFirst(dims)
	}
	if !dims[1].ModInt(largestBlock).Is(0) {
		dims[1] = n.Fresh()
	}
	n.Out(0).Set(dims...)
}

func reorderOutputShape(n *shape.Node) {
	dims := n.In(0).AtLeast(2)
	dims[1] = sym.Int(n.Positive("channels"))
	if n.Bool("channels_last") {
		dims = channelsLast(dims)
	}
	n.Out(0).Set(dims...)
}

func blockedUpsampleShape(n *shape.Node) {
	dims := n.In(0).OfRank(4)
	for i, scale := range n.IntsOf("scales", len(dims), 1) {
		dims[i] = dims[i].MulInt(scale)
	}
	n.Out(0).Set(dims...)
}
