package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var linearLayers = []sdk.Rule{
	sdk.Lower("aten::linear.default", linear).Example("aten::linear(x: f32[B,3], w: f32[4,3], b: f32[4])"),
	sdk.Lower("aten::matmul.default", matmul),
	sdk.Lower("aten::mm.default", matmul),
	sdk.Lower("aten::mm.dtype", matmul),
	sdk.Lower("aten::bmm.default", matmul),
	sdk.Lower("aten::bmm.dtype", matmul),
	sdk.Lower("aten::addmm.default", addmm),
	sdk.Lower("aten::addmm.dtype", addmm),
}

func linear(b *lower.Builder, c lower.Call) lower.Value {
	return applyLinear(b, c.Tensor("input"), c.Tensor("weight"), c.Tensor("bias"))
}

// applyLinear returns x times the transposed weight, plus a bias that may be None.
func applyLinear(b *lower.Builder, x, weight, bias lower.Value) lower.Value {
	// Gemm needs its third input before opset 11.
	if fitsGemm(x, weight) && (b.Opset() >= 11 || !bias.IsNone()) {
		return b.Op("Gemm", x, weight, bias, lower.Attrs{"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 1})
	}
	if weight.Rank() == 2 {
		weight = b.Declare(b.Transpose(weight, 1, 0), weight.Type(), weight.Dim(1), weight.Dim(0))
	}
	y := multiplyMatrices(b, x, weight)
	if bias.IsNone() {
		return y
	}
	return b.Add(y, b.Cast(bias, x.Type()))
}

func fitsGemm(x, y lower.Value) bool {
	return x.Rank() == 2 && y.Rank() == 2 && x.Type().IsFloat() && !layer.Empty(x, y)
}

func matmul(b *lower.Builder, c lower.Call) lower.Value { return productOfArguments(b, c, 0) }

// productOfArguments multiplies the argument at a position by the next, in the type of the result.
func productOfArguments(b *lower.Builder, c lower.Call, first int) lower.Value {
	x, y := c.Tensor(c.Arg(first)), c.Tensor(c.Arg(first+1))
	t := c.Type("out_dtype", x.Type())
	return multiplyMatrices(b, b.Cast(x, t), b.Cast(y, t))
}

// multiplyMatrices is MatMul, which ONNX Runtime fails or leaves unwritten for some empty operands.
func multiplyMatrices(b *lower.Builder, x, y lower.Value) lower.Value {
	if x.Rank() == 0 || y.Rank() == 0 {
		b.Fail("a matrix product takes no scalars")
	}
	if !layer.Empty(x, y) {
		return b.Op("MatMul", x, y)
	}
	dims := sym.BroadcastAll(x.Dims()[:max(x.Rank()-2, 0)], y.Dims()[:max(y.Rank()-2, 0)])
	if x.Rank() > 1 {
		dims = append(dims, x.Dim(-2))
	}
	if y.Rank() > 1 {
		dims = append(dims, y.Dim(-1))
	}
	return b.Full(x.Type(), 0, dims...)
}

func addmm(b *lower.Builder, c lower.Call) lower.Value {
	t := c.Type("out_dtype", c.Tensor("mat1").Type())
	sum, x, y := b.Cast(c.Tensor("self"), t), b.Cast(c.Tensor("mat1"), t), b.Cast(c.Tensor("mat2"), t)
	alpha, beta := c.Tensor("alpha"), c.Tensor("beta")
	unfit := func(factor lower.Value) bool {
		f, known := factor.Const()
		return !known || f == 0 || t == dtype.Float64 && dtype.Float32.Round(f) != f
	}
	if fitsGemm(x, y) && !slices.ContainsFunc([]lower.Value{alpha, beta}, unfit) {
		return b.Op("Gemm", x, y, sum, lower.Attrs{"alpha": c.Float("alpha"), "beta": c.Float("beta"), "transA": 0, "transB": 0})
	}
	return plusScaled(b, c, multiplyMatrices(b, x, y))
}

// plusScaled returns beta times self plus alpha times a product, as addmm and its kin do.
func plusScaled(b *lower.Builder, c lower.Call, product lower.Value) lower.Value {
	t := product.Type()
	sum, alpha, beta := b.Cast(c.Tensor("self"), t), c.Tensor("alpha"), c.Tensor("beta")
	times := func(v, factor lower.Value) lower.Value {
		if factor.Is(1) {
			return v
		}
		return b.Mul(v, b.Const(t, factor))
	}
	product = times(product, alpha)
	if beta.Is(0) {
		return product // even NaN in the addend is passed over
	}
	return b.Add(product, times(sum, beta))
}
