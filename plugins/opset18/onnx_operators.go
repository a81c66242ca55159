package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

// The operators of torch.onnx.ops, which are ONNX's own, with its attributes as keyword arguments.
var onnxOperators = []sdk.Rule{
	sdk.Lower("onnx::Attention", onnxAttention).Since(23),
	sdk.Lower("onnx::RotaryEmbedding", onnxRotaryEmbedding).Since(23),
}

func onnxAttention(b *lower.Builder, c lower.Call) []lower.Value {
	attrs := lower.Attrs{"is_causal": c.Bool("is_causal"), "qk_matmul_output_mode": c.Int("qk_matmul_output_mode"), "softcap": c.Float("softcap")}
	for _, name := range []string{"q_num_heads", "kv_num_heads", "softmax_precision"} {
		if c.Has(name) && c.Int(name) != 0 {
			attrs[name] = c.Int(name)
		}
	}
	if c.Has("scale") {
		attrs["scale"] = c.Float("scale")
	}
	// The present key and value come as a pair, and always with a past.
	outputs := 1
	if c.Wanted(3) {
		outputs = 4
	} else if c.Wanted(1) || c.Wanted(2) || c.Has("past_key") {
		outputs = 3
	}
	results := b.OpN(outputs, "Attention", c.Tensor("Q"), c.Tensor("K"), c.Tensor("V"), c.Tensor("attn_mask"), c.Tensor("past_key"), c.Tensor("past_value"), attrs)
	return append(results, make([]lower.Value, 4-outputs)...)
}

func onnxRotaryEmbedding(b *lower.Builder, c lower.Call) lower.Value {
	attrs := lower.Attrs{"interleaved": c.Bool("interleaved"), "rotary_embedding_dim": c.Int("rotary_embedding_dim")}
	if heads := c.Int("num_heads"); heads != 0 {
		attrs["num_heads"] = heads
	}
	return b.Op("RotaryEmbedding", c.Tensor("x"), c.Tensor("cos_cache"), c.Tensor("sin_cache"), c.Tensor("position_ids"), attrs)
}
