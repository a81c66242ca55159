package main

import (
	"slices"
	"testing"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
)

func TestGaps(t *testing.T) {
	for _, c := range []struct{ sizes, strides, want []int64 }{
		{[]int64{2, 3, 4}, []int64{12, 4, 1}, nil},
		{[]int64{2, 1, 4}, []int64{8, 99, 2}, nil},
		{[]int64{2, 3, 2}, []int64{12, 4, 1}, []int64{2}},
		{[]int64{4, 3, 2}, []int64{1, 4, 12}, []int64{2, 6}},
	} {
		if got := gaps(lower.Layout{Sizes: c.sizes, Strides: c.strides}); !slices.Equal(got, c.want) {
			t.Errorf("sizes %v, strides %v: got %v, want %v", c.sizes, c.strides, got, c.want)
		}
	}
}

func TestFunctionalForms(t *testing.T) {
	for op, want := range map[string]string{
		"aten::add_.Scalar": "aten::add.Scalar", "aten::div_.Tensor_mode": "aten::div.Tensor_mode",
		"aten::pow_.Scalar": "aten::pow.Tensor_Scalar", "aten::__iand__.Tensor": "aten::__and__.Tensor",
		"aten::normal_": "aten::normal_functional", "aten::bernoulli_.float": "aten::bernoulli.p",
		"aten::add.out": "aten::add.Tensor", "aten::max.dim_max": "aten::max.dim", "aten::arange.start_out": "aten::arange.start_step",
		"aten::clamp_": "aten::clamp", "aten::round_.decimals": "aten::round.decimals", "aten::squeeze_.dim": "aten::squeeze.dim",
	} {
		if got := functionalForm(schema.Torch(op)); got == nil || got.FullName() != want {
			t.Errorf("%s: got %v, want %s", op, got, want)
		}
	}
}
