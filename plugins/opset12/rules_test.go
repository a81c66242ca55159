package main

import (
	"testing"

	"github.com/opdock/opdock/sdk/ruletest"
)

func TestRules(t *testing.T) {
	ruletest.Run(t, []ruletest.Case{
		{Call: `aten::einsum("bij,bjk->bik", [a: f32[B,2,3], b: f32[B,3,4]])`, Opset: 12, Want: "f32[B,2,4]", Ops: "Einsum"},
		{Call: "aten::tril(x: f32[S,S])", Opset: 14, Want: "f32[S,S]", Ops: "Trilu"},
		{Call: "aten::layer_norm(x: f32[B,S,8], [8], w: f32[8], b: f32[8])", Opset: 17, Want: "f32[B,S,8]", Ops: "LayerNormalization"},
		{Call: "aten::layer_norm(x: f32[B,S,8], [8], w: f32[8], b: f32[8])", Opset: 16, Want: "f32[B,S,8]", Plugin: "opset9"},
		{Call: "aten::hardswish(x: f32[B])", Opset: 14, Ops: "HardSwish"},
		{Call: "aten::grid_sampler(x: f32[B,3,H,W], grid: f32[B,4,5,2], 0, 0, False)", Opset: 16, Want: "f32[B,3,4,5]", Ops: "GridSample"},
		{Call: `aten::scatter_reduce.two(x: f32[B,4], 1, i: i64[B,2], s: f32[B,2], "sum")`, Opset: 16, Ops: "ScatterElements"},
		{Call: `Einsum(a: f32[B,2,3], b: f32[B,3,4], equation="bij,bjk->bik")`, Opset: 12, Want: "f32[B,2,4]"},
		{Call: `Einsum(a: f32[2,3], b: f32[5,4], equation="ij,jk->ik")`, Opset: 12, Err: "do not broadcast"},
		{Call: "LayerNormalization(x: f32[B,S,8], w: f32[8]) -> 3", Opset: 17, Want: "f32[B,S,8] f32[B,S,1] f32[B,S,1]"},
		{Call: "GridSample(x: f32[B,3,H,W], grid: f32[B,4,5,2])", Opset: 16, Want: "f32[B,3,4,5]"},
		{Call: "CastLike(x: f32[B], y: i64[])", Opset: 15, Want: "i64[B]"},
		{Call: "OptionalGetElement(o: optional(f32[B,2]))", Want: "f32[B,2]"},
	})
}
