package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var layerShapes = slices.Concat(
	infer.Each(shape.LikeInput, "InstanceNormalization", "LRN", "LpNormalization", "MeanVarianceNormalization"),
	infer.Each(softmaxShape, "Hardmax", "LogSoftmax", "Softmax"),
	infer.Each(infer.Pool, "AveragePool", "LpPool", "MaxPool"),
	infer.Each(infer.GlobalPool, "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"),
	infer.Each(infer.Recurrent, "GRU", "LSTM", "RNN"),
	[]sdk.Rule{
		sdk.Shape("BatchNormalization", batchNormShape),
		sdk.Shape("Conv", infer.Conv(0, 1)),
		sdk.Shape("ConvTranspose", convTransposeShape),
		sdk.Shape("Gemm", gemmShape),
		sdk.Shape("MatMul", infer.MatMul(0, 1)),
		sdk.Shape("MaxRoiPool", maxRoiPoolShape),
		sdk.Shape("MaxUnpool", maxUnpoolShape),
	},
)

func softmaxShape(n *shape.Node) {
	n.Out(0).Like(n.In(0))
	if n.HasAttr("axis") && n.Opset() >= 11 {
		n.Axis("axis", n.In(0).Rank())
	}
}

func batchNormShape(n *shape.Node) {
	n.Out(0).Like(n.In(0))
	for i := 1; i < n.NumOutputs(); i++ {
		n.Out(i).Like(n.In(3))
	}
}

func convTransposeShape(n *shape.Node) {
	input, weights := infer.ConvOperands(n, 0, 1)
	n.Out(0).Set(infer.ConvTransposeDims(n, input, weights)...)
}

func gemmShape(n *shape.Node) {
	if n.Opset() < 29 {
		infer.Gemm(0, 1)(n)
		return
	}
	n.Out(0).Set(infer.GemmDims(n, n.In(0).AtLeast(1), n.In(1).OfRank(2))...)
}

func maxRoiPoolShape(n *shape.Node) {
	pooled := n.IntsOf("pooled_shape", 2, 0)
	n.Out(0).Set(n.In(1).OfRank(2)[0], n.In(0).OfRank(4)[1], sym.Int(pooled[0]), sym.Int(pooled[1]))
}

func maxUnpoolShape(n *shape.Node) {
	kernel := infer.PoolKernel(n)
	dims := n.In(0).OfRank(len(kernel) + 2)
	if n.Has(2) {
		n.Out(0).Set(infer.SizesOf(n, n.In(2), len(dims))...)
		return
	}
	for i, w := range infer.Windows(n, kernel) {
		dims[2+i] = w.Span(dims[2+i])
	}
	n.Out(0).Set(dims...)
}
