package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var normalizationShapes = slices.Concat(
	infer.Each(infer.LayerNorm, "SimplifiedLayerNormalization"),
	ms(shape.LikeInput, "GatedRMSNorm", "GroupNorm", "QOrderedLayerNormalization"),
	ms(embedLayerNormShape, "EmbedLayerNormalization", "QEmbedLayerNormalization"),
	ms(infer.TwoLikeInput, "SkipGroupNorm"),
	ms(skipLayerNormShape, "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
)

func embedLayerNormShape(n *shape.Node) {
	ids, hidden := n.In(0).OfRank(2), n.In(2).OfRank(2)[1]
	n.Out(0).Set(ids[0], ids[1], hidden)
	n.Out(1).Set(ids[0])
	n.Out(2).Set(ids[0], ids[1], hidden)
}

func skipLayerNormShape(n *shape.Node) {
	dims := n.In(0).AtLeast(1)
	last := len(dims) - 1
	dims[last] = n.Same(dims[last], n.In(2).Dim(-1))
	n.Out(0).Set(dims...)
	n.Out(3).Set(dims...)
	dims[last] = sym.Int(1)
	n.Out(1).Set(dims...)
	n.Out(2).Set(dims...)
}
