package main

import (
	"math/bits"
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/elements"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// The products of vectors and matrices that are not layers.
var products = []sdk.Rule{
	sdk.Lower("aten::linalg_matmul", matmul),
	sdk.Lower("aten::dot", matmul),
	sdk.Lower("aten::vdot", matmul),
	sdk.Lower("aten::mv", matmul),
	sdk.Lower("aten::_int_mm", integerMatmul),
	sdk.Lower("aten::addmv", addMatrixProduct),
	sdk.Lower("aten::baddbmm", addMatrixProduct),
	sdk.Lower("aten::addbmm", addbmm),
	sdk.Lower("aten::addr", addr),
	sdk.Lower("aten::outer", outerProduct),
	sdk.Lower("aten::ger", outerProduct),
	sdk.Lower("aten::linalg_vecdot", vecdot),
	sdk.Lower("aten::chain_matmul", chainProduct),
	sdk.Lower("aten::linalg_multi_dot", chainProduct),
	sdk.Lower("aten::matrix_power", matrixPower).Complex(),
	sdk.Lower("aten::linalg_matrix_power", matrixPower).Complex(),
	sdk.Lower("aten::kron", kron),
	sdk.Lower("aten::cross", crossProduct),
	sdk.Lower("aten::linalg_cross", crossProduct),
	sdk.Lower("aten::trace", matrixTrace),
	sdk.Lower("aten::vander", vandermonde),
	sdk.Lower("aten::linalg_vander", vandermonde),
}

func integerMatmul(b *lower.Builder, c lower.Call) lower.Value {
	return multiplyMatrices(b, b.Cast(c.Tensor("self"), dtype.Int32), b.Cast(c.Tensor("mat2"), dtype.Int32))
}

func addMatrixProduct(b *lower.Builder, c lower.Call) lower.Value {
	return plusScaled(b, c, productOfArguments(b, c, 1))
}

func addbmm(b *lower.Builder, c lower.Call) lower.Value {
	return plusScaled(b, c, dotted(b, c.Tensor("batch1"), c.Tensor("batch2"), []int{0, 2}, []int{0, 1}))
}

func addr(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("vec1"), c.Tensor("vec2")
	t := lower.ResultType(c.Tensor("self"), x, y)
	return plusScaled(b, c, b.Mul(b.Unsqueeze(b.Cast(x, t), 1), b.Cast(y, t)))
}

func outerProduct(b *lower.Builder, c lower.Call) lower.Value {
	x, y := b.Promote(c.Tensor("self"), c.Tensor("vec2"))
	return b.Mul(b.Unsqueeze(x, 1), y)
}

func vecdot(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::sum.dim_IntList", b.Mul(b.Promote(c.Tensor("x"), c.Tensor("y"))), []int{c.Int("dim")})
}

func chainProduct(b *lower.Builder, c lower.Call) lower.Value {
	factors := c.Tensors(c.Arg(0))
	product := factors[0]
	for _, factor := range factors[1:] {
		product = multiplyMatrices(b, product, factor)
	}
	return product
}

func matrixPower(b *lower.Builder, c lower.Call) lower.Value {
	x, n := c.Tensor("self"), c.Int("n")
	if n == 0 || x.Count().Is(0) {
		return b.Cast(b.Expand(b.Cast(b.Equal(diagonalNumbers(b, x.Dim(-1), x.Dim(-1)), 0), x.Type().Real()), x.Dims()...), x.Type())
	}
	if n < 0 {
		x, n = b.Call("aten::linalg_inv", x), -n
	}
	base := cplx.Of(b, x)
	power := base
	for bit := bits.Len(uint(n)) - 2; bit >= 0; bit-- {
		if power = power.MatMul(power); n>>bit&1 == 1 {
			power = power.MatMul(base)
		}
	}
	return power.Value()
}

func kron(b *lower.Builder, c lower.Call) lower.Value {
	x, y := b.Promote(c.Tensor("self"), c.Tensor("other"))
	rank, one := max(x.Rank(), y.Rank()), sym.Int(1)
	raised := func(v lower.Value) []sym.Expr { return append(sym.Ones(rank-v.Rank()), v.Dims()...) }
	var blocks, within, dims []sym.Expr
	for axis, outer := range raised(x) {
		inner := raised(y)[axis]
		blocks, within, dims = append(blocks, outer, one), append(within, one, inner), append(dims, outer.Mul(inner))
	}
	return b.Reshape(b.Mul(b.Reshape(x, blocks...), b.Reshape(y, within...)), dims...)
}

func crossProduct(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("self"), c.Tensor("other")
	axis := slices.IndexFunc(x.Dims(), func(d sym.Expr) bool { return d.Is(3) })
	switch {
	case c.Has("dim"):
		axis = c.Axis("dim", x.Rank())
	case axis < 0:
		b.Decline("no axis is known to have 3 elements")
	default:
		for _, d := range x.Dims()[:axis] { // PyTorch takes the first axis that has 3
			b.Guard(lower.Equal(d, sym.Int(3)).Not())
		}
	}
	next, previous := []int{1, 2, 0}, []int{2, 0, 1}
	return b.Sub(b.Mul(b.Gather(x, axis, next), b.Gather(y, axis, previous)), b.Mul(b.Gather(x, axis, previous), b.Gather(y, axis, next)))
}

func matrixTrace(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::sum", diagonalOf(b, c.Tensor("self"), []int{0, 1}, 0))
}

func vandermonde(b *lower.Builder, c lower.Call) lower.Value {
	x := elements.Vector(b, c.Tensor("x"))
	count := x.Dim(-1)
	if c.Has("N") {
		count = c.Size("N")
	}
	exponents := b.Iota(count)
	if c.Has("increasing") && !c.Bool("increasing") {
		exponents = b.Sub(count.AddInt(-1), exponents)
	}
	return b.Call("aten::pow.Tensor_Tensor", b.Unsqueeze(x, x.Rank()), exponents)
}
