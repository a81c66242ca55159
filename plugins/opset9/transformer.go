package main

import (
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// transformers are the fast paths that nn.MultiheadAttention and nn.TransformerEncoderLayer take when nothing needs a gradient.
var transformers = []sdk.Rule{
	sdk.Lower("aten::_native_multi_head_attention.default", multiHeadAttention),
	sdk.Lower("aten::_transformer_encoder_layer_fwd.default", encoderLayer),
}

func multiHeadAttention(b *lower.Builder, c lower.Call) []lower.Value {
	query, average := c.Tensor("query"), c.Bool("average_attn_weights")
	y, weights := attendByHeads(b, c, c.Size("num_head"), query, c.Tensor("key"), c.Tensor("value"))
	if !c.Bool("need_weights") {
		return []lower.Value{y, {}}
	}
	if average {
		weights = b.Reduce("ReduceMean", weights, []int{1}, false)
	}
	return []lower.Value{y, b.Cast(weights, query.Type())}
}

// attendByHeads projects the query, the key and the value, each [batch, length, features], attends, and projects the result.
func attendByHeads(b *lower.Builder, c lower.Call, heads sym.Expr, inputs ...lower.Value) (y, weights lower.Value) {
	features := c.Size("embed_dim")
	size, projected := features.FloorDiv(heads), make([]lower.Value, 3)
	for i, x := range inputs {
		part := func(name string) lower.Value { return b.Narrow(c.Tensor(name), 0, features.MulInt(int64(i)), features) }
		split := b.Reshape(applyLinear(b, x, part("qkv_weight"), part("qkv_bias")), x.Dim(0), x.Dim(1), heads, size)
		projected[i] = b.Transpose(split, 0, 2, 1, 3)
	}
	a := layer.Attention{Query: projected[0], Key: projected[1], Value: projected[2], Scale: layer.DefaultScale(b, size)}
	const keyPadding = 1
	padding := c.Has("mask_type") && c.Int("mask_type") == keyPadding
	if mask := c.Tensor("mask"); !mask.IsNone() {
		a.Mask = b.Not(b.Cast(mask, dtype.Bool))
		if mask.Rank() == 2 && padding {
			a.Mask = b.Unsqueeze(a.Mask, 1, 2)
		}
	}
	r := spellOut(b, a)
	joined := b.Reshape(b.Transpose(b.Cast(r.mixed, inputs[0].Type()), 0, 2, 1, 3), inputs[0].Dims()...)
	return applyLinear(b, joined, c.Tensor("proj_weight"), c.Tensor("proj_bias")), r.weights
}

func encoderLayer(b *lower.Builder, c lower.Call) lower.Value {
	activation := "aten::relu"
	if c.Bool("use_gelu") {
		activation = "aten::gelu"
	}
	residual := func(x lower.Value, number string, block func(lower.Value) lower.Value) lower.Value {
		norm := func(x lower.Value) lower.Value {
			return b.Call("aten::layer_norm", x, c.Sizes("embed_dim"), c.Tensor("norm_weight_"+number), c.Tensor("norm_bias_"+number), c.Float("eps"))
		}
		if c.Bool("norm_first") {
			return b.Add(x, block(norm(x)))
		}
		return norm(b.Add(x, block(x)))
	}
	x := residual(c.Tensor("src"), "1", func(x lower.Value) lower.Value {
		y, _ := attendByHeads(b, c, c.Size("num_heads"), x, x, x)
		return y
	})
	return residual(x, "2", func(x lower.Value) lower.Value {
		hidden := b.Call(activation, applyLinear(b, x, c.Tensor("ffn_weight_1"), c.Tensor("ffn_bias_1")))
		return applyLinear(b, hidden, c.Tensor("ffn_weight_2"), c.Tensor("ffn_bias_2"))
	})
}
