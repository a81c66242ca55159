package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var layerShapes = slices.Concat(
	infer.Each(shape.LikeInput, "InstanceNormalization", "LRN", "LpNormalization", "MeanVarianceNormalization"),
	infer.Each(infer.Pool, "AveragePool", "LpPool", "MaxPool"),
	infer.Each(infer.GlobalPool, "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"),
	infer.Each(infer.Recurrent, "GRU", "LSTM", "RNN"),
	[]sdk.Rule{
		sdk.Shape("BatchNormalization", batchNormShape),
		sdk.Shape("Conv", fold.With(infer.Conv(0, 1), convValue)),
		sdk.Shape("ConvTranspose", convTransposeShape),
		sdk.Shape("Gemm", fold.With(gemmShape, gemmValue)),
		sdk.Shape("MatMul", fold.With(infer.MatMul(0, 1), matMulValue)),
		sdk.Shape("MaxRoiPool", maxRoiPoolShape),
		sdk.Shape("MaxUnpool", maxUnpoolShape),
	},
)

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

func gemmValue(n *shape.Node) *shape.Value {
	factors, t := []*shape.Value{n.In(0).Value(), n.In(1).Value()}, n.Out(0).Type()
	if !t.IsFloat() {
		n.Stop()
	}
	for i, flag := range [...]string{"transA", "transB"} {
		if n.Bool(flag) {
			factors[i] = factors[i].Transpose(1, 0)
		}
	}
	y := fold.MatMul(n, factors[0], factors[1]).Reshape(n.Numbers(n.Out(0).Dims()...)...).Map(element.Mul, fold.Number(n.Float("alpha")))
	if n.Has(2) && n.Float("beta") != 0 {
		y = y.Map(element.Add, fold.Number(n.Float("beta")).Map(element.Mul, n.In(2).Value()))
	}
	return y.Cast(t)
}

func matMulValue(n *shape.Node) *shape.Value {
	return fold.MatMul(n, n.In(0).Value(), n.In(1).Value()).Cast(n.Out(0).Type())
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
