package main

import (
	"testing"

	"github.com/opdock/opdock/sdk/ruletest"
)

func TestRules(t *testing.T) {
	ruletest.Run(t, []ruletest.Case{
		{Call: `aten::gelu(x: f32[B,8], approximate="tanh")`, Opset: 20, Ops: "Gelu"},
		{Call: `aten::gelu(x: f32[B,8], approximate="tanh")`, Opset: 19, Want: "f32[B,8]", Plugin: "opset9"},
		{Call: "aten::rms_norm(x: f32[B,8], [8], w: f32[8])", Opset: 23, Want: "f32[B,8]", Ops: "RMSNormalization"},
		{Call: "aten::scaled_dot_product_attention(q: f32[B,4,S,8], k: f32[B,4,T,8], v: f32[B,4,T,16])", Opset: 23, Want: "f32[B,4,S,16]", Ops: "Attention"},
		{Call: "aten::bitwise_and.Tensor(a: i32[B], b: i32[B])", Opset: 18, Ops: "BitwiseAnd"},
		{Call: "aten::mish(x: f32[B])", Opset: 18, Ops: "Mish"},
		{Call: "aten::affine_grid_generator(theta: f32[B,2,3], [B,3,4,5], False)", Opset: 20, Want: "f32[B,4,5,2]", Ops: "Shape Concat AffineGrid"},
		{Call: "aten::view.dtype(x: f32[B,2], i32)", Opset: 26, Want: "i32[B,2]", Ops: "BitCast"},
		{Call: "BitwiseAnd(a: i32[B,1], b: i32[3])", Want: "i32[B,3]"},
		{Call: "BitwiseAnd(a: i32[2], b: i32[3])", Err: "do not broadcast"},
		{Call: "Col2Im(x: f32[B,12,L], i64[2]=[4,5], i64[2]=[2,2])", Want: "f32[B,3,4,5]"},
		{Call: "Attention(q: f32[B,4,S,8], k: f32[B,2,T,8], v: f32[B,2,T,16])", Opset: 23, Want: "f32[B,4,S,16]"},
		{Call: "AffineGrid(theta: f32[B,2,3], i64[4]=[B,3,H,W])", Opset: 20, Want: "f32[B,H,W,2]"},
	})
}
