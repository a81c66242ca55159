package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// The operators of models whose weights alone are quantized. They are spelled as plain arithmetic, which ONNX Runtime
// does once as it loads the model. The rules that store weights then pack them where the target can.
var integerWeights = []sdk.Rule{
	sdk.Lower("torchao::dequantize_affine", dequantizeAffine).
		Schema("(Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, ScalarType input_dtype, " +
			"Scalar? quant_min=None, Scalar? quant_max=None, ScalarType output_dtype=6) -> Tensor").
		Example("torchao::dequantize_affine(q: i8[4,8], [1,4], s: f32[4,2], z: i8[4,2], i8)"),
	sdk.Lower("aten::_weight_int8pack_mm", timesBytes),
}

// dequantizeAffine gives each block of the input its own scale and zero point.
func dequantizeAffine(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("input_dtype", "quant_min", "quant_max")
	levels, block, scale, t := c.Tensor("input"), c.Sizes("block_size"), c.Tensor("scale"), c.Type("output_dtype", dtype.Float32)
	if len(block) != levels.Rank() {
		b.Fail("a block of %d axes does not fit rank %d", len(block), levels.Rank())
	}
	var split, blocks []sym.Expr
	for axis, length := range levels.Dims() {
		if block[axis].Is(1) {
			split, blocks = append(split, length), append(blocks, length)
			continue
		}
		count := length.FloorDiv(block[axis])
		split, blocks = append(split, count, block[axis]), append(blocks, count, sym.Int(1))
	}
	x := b.Cast(b.Reshape(levels, split...), t)
	if c.Has("zero_point") {
		x = b.Sub(x, b.Cast(b.Reshape(c.Tensor("zero_point"), blocks...), t))
	}
	wide := dtype.Promote(t, scale.Type())
	return b.Cast(b.Reshape(b.Mul(b.Cast(x, wide), b.Cast(b.Reshape(scale, blocks...), wide)), levels.Dims()...), t)
}

func timesBytes(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	t := lower.ComputeType(x.Type())
	product := multiplyMatrices(b, b.Cast(x, t), b.Cast(b.Transpose(c.Tensor("mat2"), 1, 0), t))
	return b.Cast(b.Mul(product, b.Cast(c.Tensor("scales"), t)), x.Type())
}
