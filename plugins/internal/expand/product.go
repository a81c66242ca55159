package expand

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var products = []sdk.Rule{
	One("Gemm", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		y := Product(b, n)
		if beta := n.Float("beta"); beta != 0 && !n.Input(2).IsNone() {
			y = b.Add(y, scaled(b, n.Input(2), beta))
		}
		return y
	}),
	One("MatMul", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x, weight := n.Input(0), n.Input(1)
		if weight.Rank() != 2 {
			b.Decline("Gemm takes one matrix on the right")
		}
		needFloat(b, x)
		rows := b.Reshape(x, sym.Product(x.Dims()[:x.Rank()-1]...), x.Dim(-1))
		return b.Reshape(b.Op("Gemm", rows, weight, b.Full(x.Type(), 0, size(1))), n.Result().Dims()...)
	}),
	One("MatMul", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		x, y := n.Input(0), n.Input(1)
		if x.Rank() != y.Rank() || x.Rank() < 2 {
			b.Decline("Einsum is used only for matrices of one rank")
		}
		return b.Op("Einsum", x, y, lower.Attrs{"equation": "...ij,...jk->...ik"})
	}),
	One("Einsum", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Cast(b.Call("aten::einsum", n.String("equation"), n.Inputs()), n.Input(0).Type())
	}),
}

// Product multiplies a node's first two inputs as matrices, following its attributes transA, transB and alpha.
func Product(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	operand := func(i int, transposed string) lower.Value {
		if x := n.Input(i); n.Int(transposed) == 0 || x.Rank() < 2 {
			return x
		}
		return b.MoveAxis(n.Input(i), -1, -2)
	}
	return scaled(b, b.Op("MatMul", operand(0, "transA"), operand(1, "transB")), n.Float("alpha"))
}

func scaled(b *lower.Builder, x lower.Value, factor float64) lower.Value {
	if factor == 1 {
		return x
	}
	needFloat(b, x)
	return b.Mul(x, factor)
}
