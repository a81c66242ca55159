package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opdock/opdock/sdk/ruletest"
)

func TestRules(t *testing.T) {
	ruletest.Run(t, []ruletest.Case{
		{Call: "aten::linear(x: f32[B,3], w: f32[4,3], b: f32[4])", Opset: 9, Want: "f32[B,4]", Ops: "Gemm"},
		{Call: "aten::view(x: f32[B,S,6], size=[B,-1,2])", Opset: 9, Want: "f32[B,3*S,2]"},
		{Call: "aten::add.Tensor(x: i64[B,1], y: f32[3], alpha=2)", Opset: 9, Want: "f32[B,3]", Ops: "Cast Mul Add"},
		{Call: "aten::add_.Tensor(x: f32[B,3], y: f32[3])", Opset: 9, Want: "f32[B,3] f32[B,3]", Ops: "Add Identity"},
		{Call: "aten::split.Tensor(x: f32[B,5], split_size=2, dim=1) -> 3", Opset: 9, Want: "f32[B,2] f32[B,2] f32[B,1]", Ops: "Split"},
		{Call: "aten::conv2d(x: f32[B,3,H,W], w: f32[4,3,3,3], stride=[2,2], padding=[1,1])", Opset: 9, Want: "f32[B,4,(H+1)//2,(W+1)//2]", Ops: "Conv"},
		{Call: "aten::softmax.int(x: f32[B,3,4], dim=1)", Opset: 12, Ops: "Transpose Softmax Transpose"},
		{Call: "aten::softmax.int(x: f32[B,3,4], dim=1)", Opset: 13, Ops: "Softmax"},
		{Call: "aten::softmax.int(x: f32[B,3], dim=2)", Err: "axis 2 is out of range for rank 2"},
		{Call: "aten::cat([a: f32[B,3], b: f32[N,3]])", Opset: 9, Want: "f32[B+N,3]", Ops: "Concat"},
		{Call: "aten::pad_sequence([a: f32[B,3], b: f32[N,3]], batch_first=True)", Opset: 9, Want: "f32[2,max(B,N),3]"},
		{Call: "aten::pad_sequence([a: f32[B,3]], padding_side=\"both\")", Err: `there is no padding side "both"`},
		{Call: "aten::nonzero(x: bool[B,3])", Opset: 9, Want: "i64[unk0,2]"},
		{Call: "aten::as_strided(x: f32[2,3], size=[2,2], stride=[1,1])", Opset: 9, Want: "f32[2,2]"},
		{Call: "Concat(a: f32[B,3], b: f32[B,4], axis=1)", Want: "f32[B,7]"},
		{Call: "Concat(a: f32[2,3], b: f32[4,4], axis=1)", Err: "dims 2 and 4 must be equal"},
		{Call: "Reshape(x: f32[B,S,6], shape: i64[3]=[0,-1,2])", Want: "f32[B,3*S,2]"},
		{Call: "Shape(x: f32[B,3])", Want: "i64[2]=[B,3]"},
		{Call: "Relu(x: f32[...])", Want: "f32[...]"},
	})
}

func TestRollAlongAnAxisWhoseLengthIsALargeExpression(t *testing.T) {
	var terms []string
	for divisor := 2; divisor < 40; divisor++ {
		terms = append(terms, fmt.Sprintf("H//%d", divisor))
	}
	ruletest.Run(t, []ruletest.Case{{Call: "aten::roll(x: f32[H," + strings.Join(terms, "+") + "], shifts=[3], dims=[1])", Opset: 11, Plugin: "opset9"}})
}
