package main

import (
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

// The backward operators that a program meets when it computes a gradient itself.
var gradients = []sdk.Rule{
	sdk.Lower("aten::_softmax_backward_data.default", softmaxGradient),
	sdk.Lower("aten::native_dropout_backward.default", dropoutGradient),
	sdk.Lower("aten::max_pool2d_with_indices_backward.default", maxPoolGradient),
}

func softmaxGradient(b *lower.Builder, c lower.Call) lower.Value {
	y, gradient := numeric.Widen(b, c.Tensor("output")), numeric.Widen(b, c.Tensor("grad_output"))
	along := numeric.Sum(b, b.Mul(gradient, y), c.Axes("dim", y.Rank()), true)
	return b.Cast(b.Mul(y, b.Sub(gradient, along)), c.Type("input_dtype", y.Type()))
}

func dropoutGradient(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::mul.Tensor", b.Call("aten::mul.Tensor", c.Tensor("grad_output"), c.Tensor("mask")), c.Tensor("scale"))
}

func maxPoolGradient(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("kernel_size", "stride", "padding", "dilation", "ceil_mode") // the indices tell where each maximum was
	x := c.Tensor("self")
	planes := func(v lower.Value) lower.Value { return b.Call("aten::flatten.using_ints", v, -2) }
	zeros := planes(b.Full(x.Type(), 0, x.Dims()...))
	return b.Reshape(b.Call("aten::scatter_add", zeros, -1, planes(c.Tensor("indices")), planes(c.Tensor("grad_output"))), x.Dims()...)
}
