package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var embeddings = []sdk.Rule{
	sdk.Lower("aten::embedding.default", embedding).Example("aten::embedding(w: f32[10,4], i: i64[B,S])"),
}

func embedding(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("padding_idx", "scale_grad_by_freq", "sparse") // they shape only the gradient
	return b.Gather(c.Tensor("weight"), 0, c.Tensor("indices"))
}
