package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var elementwiseShapes = slices.Concat(
	infer.Each(shape.LikeInput, "Affine", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"),
	infer.Each(infer.Identity, "MemcpyFromHost", "MemcpyToHost"),
	ms(shape.LikeInput, "BiasAdd", "BiasGelu", "BiasSoftmax", "FastGelu", "GatedAdd", "Gelu", "QuickGelu", "ScaledSiLU",
		"MRotaryEmbedding", "RotaryEmbedding", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax", "QOrderedGelu"),
	ms(infer.TwoLikeInput, "BiasDropout"),
	ms(biasSplitGeluShape, "BiasSplitGelu"),
	ms(infer.Broadcast(0, 3), "QLinearAdd", "QLinearMul"),
	ms(infer.Broadcast(0, 1, 4), "QLinearWhere"),
	ms(infer.Dequantize, "DequantizeLinear"),
	ms(infer.Quantize, "QuantizeLinear"),
)

func biasSplitGeluShape(n *shape.Node) {
	x := n.In(0).OfRank(3)
	n.Out(0).Set(x[0], x[1], infer.Divided(n, n.Same(x[2], n.In(1).Dim(0)), sym.Int(2)))
}
