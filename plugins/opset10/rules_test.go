package main

import (
	"testing"

	"github.com/opdock/opdock/sdk/ruletest"
)

func TestRules(t *testing.T) {
	ruletest.Run(t, []ruletest.Case{
		{Call: "aten::flip(x: f32[B,3], dims=[1])", Opset: 10, Want: "f32[B,3]", Ops: "Slice"},
		{Call: "aten::flip(x: f32[B,3], dims=[2])", Opset: 10, Err: "axis 2 is out of range for rank 2"},
		{Call: "aten::round(x: f32[B])", Opset: 11, Ops: "Round"},
		{Call: "aten::gather(x: f32[B,8], 1, index: i64[B,2])", Opset: 11, Want: "f32[B,2]", Ops: "GatherElements"},
		{Call: "aten::linalg_det(x: f32[B,3,3])", Opset: 11, Want: "f32[B]", Ops: "Det"},
		{Call: "aten::pixel_shuffle(x: f32[B,8,H,W], 2)", Opset: 11, Want: "f32[B,2,2*H,2*W]", Ops: "DepthToSpace"},
		{Call: "aten::cumsum(x: f32[B,S], dim=1)", Opset: 11, Ops: "CumSum"},
		{Call: "aten::upsample_bilinear2d.vec(x: f32[B,3,H,W], None, False, [2.0,2.0])", Opset: 11, Want: "f32[B,3,2*H,2*W]", Ops: "Resize"},
		{Call: "torchvision::nms(boxes: f32[N,4], scores: f32[N], 0.5)", Opset: 11, Want: "i64[unk0]"},
		{Call: "aten::unique_consecutive(x: f32[B,3], dim=-1)", Opset: 11, Err: "count the axis from the front"},
		{Call: "torchvision::nms(boxes: f32[N,4], scores: f32[N], 0.5)", Opset: 9, Err: "--opset 10"},
		{Call: "Range(i64[]=0, i64[]=S, i64[]=1)", Opset: 11, Want: "i64[S]"},
		{Call: "GatherND(x: f32[B,3,4], i: i64[N,2])", Opset: 11, Want: "f32[N,4]"},
		{Call: "SequenceAt(s: seq(f32[?,2]), i64[]=0)", Opset: 11, Want: "f32[?,2]"},
		{Call: "Resize(x: f32[B,3,H,W], None, f32[4]=[1,1,2,2])", Opset: 13, Want: "f32[B,3,2*H,2*W]"},
		{Call: "DynamicQuantizeLinear(x: f32[B,3])", Want: "u8[B,3] f32[] u8[]"},
	})
}
