package layer

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Norm is a normalisation over the last axes of a tensor: a layer norm or an RMS norm.
type Norm struct {
	// Weight and Bias may be None.
	Input, Weight, Bias lower.Value
	// Axis is the first of the normalised axes.
	Axis    int
	Epsilon float64
}

// ReadNorm reads a call of layer_norm, rms_norm or one of their variants.
func ReadNorm(b *lower.Builder, c lower.Call) Norm {
	c.Ignore("cudnn_enable")
	n := Norm{Input: c.Tensor("input"), Weight: c.Tensor("weight")}
	if c.Has("bias") {
		n.Bias = c.Tensor("bias")
	}
	n.Epsilon = lower.ComputeType(n.Input.Type()).Epsilon()
	if c.Has("eps") {
		n.Epsilon = c.Float("eps")
	}
	count := len(c.Sizes("normalized_shape"))
	if n.Axis = n.Input.Rank() - count; n.Axis < 0 || count == 0 {
		b.Fail("cannot normalise %d axes of a tensor of rank %d", count, n.Input.Rank())
	}
	return n
}

// Fused returns the operands of an ONNX operator that does the whole normalisation in float32. They have one type,
// and the weight is never None.
func (n Norm) Fused(b *lower.Builder) (x, weight, bias lower.Value) {
	t := lower.ResultType(n.Input, n.Weight, n.Bias)
	if t == dtype.Float64 || Empty(n.Input) {
		b.Decline("the fused operator takes neither float64 nor empty tensors")
	}
	if !n.Bias.IsNone() {
		bias = b.Cast(n.Bias, t)
	}
	return b.Cast(n.Input, t), OrFull(b, n.Weight, t, 1, n.Input.Dims()[n.Axis:]...), bias
}

// OrFull returns an optional tensor with type t, or in place of None one with these dims that is filled with a number.
func OrFull(b *lower.Builder, v lower.Value, t dtype.Type, fill float64, dims ...sym.Expr) lower.Value {
	if !v.IsNone() {
		return b.Cast(v, t)
	}
	return b.Full(t, fill, dims...)
}
