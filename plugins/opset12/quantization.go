package main

import (
	"github.com/opdock/opdock/plugins/internal/quantize"
	"github.com/opdock/opdock/sdk"
)

// channelQuantization has the operators that go between real numbers and a grid with a scale for each channel.
var channelQuantization = []sdk.Rule{
	sdk.Lower("aten::fake_quantize_per_channel_affine.default", quantize.Fake).Since(quantize.PerChannelSince).MixedPrecision(),
	sdk.Lower("aten::fake_quantize_per_channel_affine_cachemask.default", quantize.Fake).Since(quantize.PerChannelSince).MixedPrecision(),
	sdk.Lower("aten::quantize_per_channel.default", quantize.ToGrid).Since(quantize.PerChannelSince),
	sdk.Lower("aten::_make_per_channel_quantized_tensor.default", quantize.FromIntegers).Since(quantize.PerChannelSince),
	sdk.Lower("quantized_decomposed::quantize_per_channel", quantize.ToIntegers).Since(quantize.PerChannelSince),
	sdk.Lower("quantized_decomposed::dequantize_per_channel", quantize.FromIntegers).Since(quantize.PerChannelSince),
	sdk.Lower("quantized_decomposed::fake_quant_per_channel", quantize.Fake).Since(quantize.PerChannelSince),
}
