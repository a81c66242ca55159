package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var productShapes = slices.Concat(
	ms(infer.MatMul(0, 1), "DynamicQuantizeMatMul", "GemmFastGelu", "MatMulIntegerToFloat"),
	ms(infer.MatMul(0, 2), "QOrderedMatMul"),
	ms(infer.Gemm(0, 1), "FusedGemm"),
	ms(fusedMatMulShape, "FusedMatMul", "FusedMatMulActivation", "TransposeMatMul"),
	ms(gemmFloat8Shape, "GemmFloat8"),
	ms(matMulInteger16Shape, "MatMulInteger16"),
	ms(packedWeightShape, "MatMulBnb4", "MatMulNBits"),
	ms(gatedProjectionShape, "MatMulNBitsMlp"),
	ms(qkvProjectionShape, "MatMulNBitsQkv"),
	ms(qGemmShape, "QGemm"),
	ms(quantizedLSTMShape, "DynamicQuantizeLSTM"),
	ms(shape.LikeInput, "Inverse", "MoE", "QMoE"),
	ms(distancesShape, "CDist"),
)

func fusedMatMulShape(n *shape.Node) {
	operand := func(i int, name string) []sym.Expr {
		dims := n.In(i).AtLeast(1)
		last := len(dims) - 1
		if last == 0 {
			return dims
		}
		if n.Bool("transBatch" + name) {
			dims = slices.Concat(dims[1:last], dims[:1], dims[last:])
		}
		if n.Bool("trans" + name) {
			slices.Reverse(dims[last-1:])
		}
		return dims
	}
	n.Out(0).Set(infer.MatMulDims(n, operand(0, "A"), operand(1, "B"))...)
}

func gemmFloat8Shape(n *shape.Node) {
	n.Out(0).SetType(n.TypeOr("dtype", dtype.Float32))
	infer.Gemm(0, 1)(n)
}

func matMulInteger16Shape(n *shape.Node) {
	switch a, b := n.In(0).Type(), n.In(1).Type(); {
	case a == dtype.Int16 || b == dtype.Int16:
		n.Out(0).SetType(dtype.Int32)
	case a == dtype.Uint16 && b == dtype.Uint16:
		n.Out(0).SetType(dtype.Uint32)
	}
	infer.MatMul(0, 1)(n)
}

func packedWeightShape(n *shape.Node) {
	if n.IntOr("transB", 1) == 0 {
		n.Out(0).Set(projected(n, "N", "K")...)
	} else {
		n.Out(0).Set(projected(n, "K", "N")...)
	}
}

func gatedProjectionShape(n *shape.Node) {
	n.Out(0).Set(projected(n, "K", "N")...)
	n.Out(1).Like(n.In(0))
}

func qkvProjectionShape(n *shape.Node) {
	for i, columns := range []string{"Nq", "Nkv", "Nkv"} {
		n.Out(i).Set(projected(n, "K", columns)...)
	}
	n.Out(3).Like(n.In(0))
}

// projected returns the dims of the first input times a packed matrix, whose size is in two attributes.
func projected(n *shape.Node, rows, columns string) []sym.Expr {
	return infer.MatMulDims(n, n.In(0).AtLeast(1), sym.Ints(n.Int(rows), n.Int(columns)))
}

func qGemmShape(n *shape.Node) {
	const zeroPoint = 8
	n.Out(0).SetType(dtype.Float32)
	if n.Has(zeroPoint) {
		n.Out(0).SetType(n.In(zeroPoint).Type())
	}
	infer.Gemm(0, 3)(n)
}

func quantizedLSTMShape(n *shape.Node) {
	// The weights are transposed, so they cannot stand in for the attribute as those of LSTM do.
	n.Positive("hidden_size")
	infer.Recurrent(n)
}

func distancesShape(n *shape.Node) {
	a, b := n.In(0).OfRank(2), n.In(1).OfRank(2)
	n.Same(a[1], b[1])
	n.Out(0).Set(a[0], b[0])
}
