package main

import (
	"testing"

	"github.com/opdock/opdock/sdk/schema"
)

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
