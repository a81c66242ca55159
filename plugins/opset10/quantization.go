package main

import (
	"github.com/opdock/opdock/plugins/internal/quantize"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// quantization has the operators that go between real numbers and a grid with one scale.
var quantization = []sdk.Rule{
	sdk.Lower("aten::fake_quantize_per_tensor_affine.default", quantize.Fake).Since(10).
		Example("aten::fake_quantize_per_tensor_affine(x: f32[B,3], scale=0.5, zero_point=3, quant_min=0, quant_max=255)"),
	sdk.Lower("aten::fake_quantize_per_tensor_affine.tensor_qparams", quantize.Fake).Since(10).MixedPrecision(),
	sdk.Lower("aten::fake_quantize_per_tensor_affine_cachemask.default", quantize.Fake).Since(10),
	sdk.Lower("aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default", quantize.Fake).Since(10).MixedPrecision(),

	sdk.Lower("aten::quantize_per_tensor.default", quantize.ToGrid).Since(10),
	sdk.Lower("aten::quantize_per_tensor.tensor_qparams", quantize.ToGrid).Since(10),
	sdk.Lower("aten::quantize_per_tensor_dynamic.default", quantizeToFit).Since(10),
	sdk.Lower("aten::_make_per_tensor_quantized_tensor.default", quantize.FromIntegers).Since(10),
	sdk.Lower("aten::dequantize.self", realValue).Since(10),

	// A traced graph puts this after each operator whose result is quantized. It stands for the same tensor.
	sdk.Lower("quantized::requantize", quantize.ToGrid).Since(10).Schema(requantizeSchema),
	sdk.View("quantized::requantize", func(_ *lower.Builder, _ lower.Call, updated lower.Value) lower.Value { return updated }).
		Schema(requantizeSchema),

	sdk.Lower("quantized_decomposed::quantize_per_tensor", quantize.ToIntegers).Since(10),
	sdk.Lower("quantized_decomposed::dequantize_per_tensor", quantize.FromIntegers).Since(10),
	sdk.Lower("quantized_decomposed::choose_qparams.tensor", chooseQuantization).Since(10),
}

const requantizeSchema = "(Tensor self, float scale, int zero_point, ScalarType dtype) -> Tensor"

// leastDynamicScale is the smallest scale that PyTorch's dynamic quantization chooses.
const leastDynamicScale = 6.1e-5

func realValue(b *lower.Builder, c lower.Call) lower.Value {
	return b.Cast(c.Tensor("self"), dtype.Float32)
}

// roundToFit rounds x to the 8-bit grid that covers it, or to the 7-bit one if the call asks.
func roundToFit(b *lower.Builder, c lower.Call, x lower.Value) lower.Value {
	high := 255
	if c.Bool("reduce_range") {
		high = 127
	}
	return quantize.Fit(b, x, 0, high, leastDynamicScale).Round(b, x)
}

func quantizeToFit(b *lower.Builder, c lower.Call) lower.Value {
	// A signed type has the same grid, with another zero point.
	if t := c.Type("dtype", dtype.Uint8); t != dtype.Uint8 && t != dtype.Int8 {
		b.Decline("it quantizes to %s", t)
	}
	return roundToFit(b, c, c.Tensor("self"))
}

func chooseQuantization(b *lower.Builder, c lower.Call) []lower.Value {
	c.Ignore("dtype") // quant_min and quant_max say it all
	scale, zero := quantize.Fit(b, c.Tensor("input"), c.Int("quant_min"), c.Int("quant_max"), c.Float("eps")).Parameters()
	return []lower.Value{b.Unsqueeze(b.Cast(scale, dtype.Float64), 0), b.Unsqueeze(b.Cast(zero, dtype.Int64), 0)}
}
