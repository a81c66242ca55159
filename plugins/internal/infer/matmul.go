package infer

import (
	"slices"

	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// MatMul returns the rule of an operator that multiplies inputs a and b as NumPy's matmul does.
func MatMul(a, b int) shape.Func {
	return func(n *shape.Node) { n.Out(0).Set(MatMulDims(n, n.In(a).AtLeast(1), n.In(b).AtLeast(1))...) }
}

// MatMulDims returns the dims of the product of two tensors, each of rank 1 or more.
func MatMulDims(n *shape.Node, a, b []sym.Expr) []sym.Expr {
	batchA, batchB := max(len(a)-2, 0), max(len(b)-2, 0)
	n.Same(a[len(a)-1], b[batchB])
	return slices.Concat(n.Broadcast(a[:batchA], b[:batchB]), a[batchA:len(a)-1], b[batchB+1:])
}

// Gemm returns the rule of an operator that multiplies matrices a and b, each transposed if transA or transB says so.
func Gemm(a, b int) shape.Func {
	return func(n *shape.Node) { n.Out(0).Set(GemmDims(n, n.In(a).OfRank(2), n.In(b).OfRank(2))...) }
}

// GemmDims is MatMulDims after transA and transB. It changes its arguments.
func GemmDims(n *shape.Node, a, b []sym.Expr) []sym.Expr {
	if n.Bool("transA") {
		slices.Reverse(a[max(len(a)-2, 0):])
	}
	if n.Bool("transB") {
		slices.Reverse(b)
	}
	return MatMulDims(n, a, b)
}
