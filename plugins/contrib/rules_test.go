package main

import (
	"testing"

	"github.com/opdock/opdock/sdk/ruletest"
)

func TestRules(t *testing.T) {
	ruletest.Run(t, []ruletest.Case{
		{Call: "aten::gelu(x: f32[B,8])", Opset: 13, Settings: map[string]any{"fuse": true}, Ops: "com.microsoft::Gelu"},
		{Call: "aten::gelu(x: f32[B,8])", Opset: 13, Want: "f32[B,8]", Plugin: "opset9"},
		{Call: "com.microsoft::BiasSplitGelu(x: f32[B,S,8], b: f32[8])", Want: "f32[B,S,4]"},
		{Call: "com.microsoft::SkipLayerNormalization(x: f32[B,S,8], s: f32[B,S,8], g: f32[8]) -> 4", Want: "f32[B,S,8] f32[B,S,1] f32[B,S,1] f32[B,S,8]"},
		{Call: "com.microsoft::Attention(x: f32[B,S,8], w: f32[8,24], b: f32[24], num_heads=2)", Want: "f32[B,S,8]"},
		{Call: "com.microsoft::MultiHeadAttention(q: f32[B,S,8], k: f32[B,T,8], v: f32[B,T,16], num_heads=2)", Want: "f32[B,S,16]"},
		{Call: "com.microsoft::FusedMatMul(a: f32[B,3,2], b: f32[3,4], transA=1)", Want: "f32[B,2,4]"},
		{Call: "com.microsoft::FusedMatMul(a: f32[B,3,2], b: f32[3,4])", Err: "dims 2 and 3 must be equal"},
		{Call: "com.microsoft::MatMulNBits(a: f32[B,32], b: u8[6,1,16], s: f32[6], K=32, N=6, bits=4, block_size=32)", Want: "f32[B,6]"},
		{Call: "ai.onnx.ml::Scaler(x: i64[B,3], scale=[2], offset=[0])", Want: "f32[B,3]"},
		{Call: "ai.onnx.ml::OneHotEncoder(x: i64[B], cats_int64s=[1,2,3])", Want: "f32[B,3]"},
		{Call: `ai.onnx.ml::LinearClassifier(x: f32[B,1], coefficients=[1,2,3], intercepts=[0,0,0], classlabels_strings=["a","b","c"])`, Want: "string[B] f32[B,3]"},
		{Call: `org.pytorch.aten::ATen(w: f32[10,4], i: i64[B,S], operator="embedding")`, Want: "f32[B,S,4]"},
	})
}
