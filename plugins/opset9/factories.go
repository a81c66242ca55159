package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// An uninitialised tensor may hold anything, so it holds zeros.
var factories = []sdk.Rule{
	sdk.Lower("aten::zeros", filledWith(0)),
	sdk.Lower("aten::zeros_like", filledWith(0)),
	sdk.Lower("aten::new_zeros", filledWith(0)),
	sdk.Lower("aten::zero", filledWith(0)),
	sdk.Lower("aten::empty", filledWith(0)),
	sdk.Lower("aten::empty_like", filledWith(0)),
	sdk.Lower("aten::empty_strided", filledWith(0)),
	sdk.Lower("aten::empty_permuted", filledWith(0)),
	sdk.Lower("aten::new_empty", filledWith(0)),
	sdk.Lower("aten::new_empty_strided", filledWith(0)),
	sdk.Lower("aten::ones", filledWith(1)),
	sdk.Lower("aten::ones_like", filledWith(1)),
	sdk.Lower("aten::new_ones", filledWith(1)),
	sdk.Lower("aten::full", filledFrom("fill_value")).Example("aten::full(size=[2,3], fill_value=1.5)"),
	sdk.Lower("aten::full_like", filledFrom("fill_value")),
	sdk.Lower("aten::new_full", filledFrom("fill_value")),
	sdk.Lower("aten::fill", filledFrom("value")),
	sdk.Lower("prims::fill", filledFrom("value")),
	sdk.Lower("aten::scalar_tensor", scalarTensor),
}

// newTensor returns the type and dims that a factory asks for: by its own arguments, else like self.
func newTensor(c lower.Call, t dtype.Type) (dtype.Type, []sym.Expr) {
	c.IgnorePlacement()
	c.Ignore("stride", "physical_layout")
	var dims []sym.Expr
	if c.Has("self") {
		t, dims = c.Tensor("self").Type(), c.Tensor("self").Dims()
	}
	if c.Has("size") {
		dims = c.Sizes("size")
	}
	return c.Type("dtype", t), dims
}

func filledWith(fill int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		t, dims := newTensor(c, dtype.Float32)
		return b.Full(t, fill, dims...)
	}
}

func filledFrom(argument string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		fill := c.Tensor(argument)
		t, dims := newTensor(c, lower.ResultType(fill))
		return b.Full(t, fill, dims...)
	}
}

func scalarTensor(b *lower.Builder, c lower.Call) lower.Value {
	t, _ := newTensor(c, dtype.Float32)
	return b.Const(t, c.Tensor("s"))
}
