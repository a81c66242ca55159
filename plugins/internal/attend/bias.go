package attend

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// This file builds the one tensor that stands for all the masks of an attention.

// biasFits reports whether the bias loses nothing as type t.
func (a *Attention) biasFits(t dtype.Type) bool {
	return a.Mask.Exact && math.IsInf(a.Mask.Fill, -1) || !slices.ContainsFunc(a.steps, func(s step) bool {
		if s.op != "Add" {
			return t == dtype.Float16 && !math.IsInf(s.number, -1)
		}
		n, op := producer(a.match, s.Value)
		return s.Type() != t && s.Type() != dtype.Float16 && (op != "Cast" || n.Input(0).Type() != t)
	})
}

// Bias returns what is added to the scores, as [batch or 1, heads or 1, queries, keys]. It is None if nothing is.
// It depends on no query or key, so the layers of a model come to share it.
func (a *Attention) Bias(b *lower.Builder) (bias lower.Value) {
	dims := []sym.Expr{sym.Int(1), sym.Int(1), a.Queries, a.Keys}
	for _, s := range a.steps {
		var x lower.Value
		if !s.IsNone() {
			x = s.as(b, inHeads)
			copy(dims, sym.BroadcastAll(dims[:2], s.dimsOf(inHeads)[:2]))
		}
		switch {
		case s.op == "Add" && bias.IsNone():
			bias = b.Cast(x, a.Type)
		case s.op == "Add":
			bias = b.Add(bias, b.Cast(x, a.Type))
		case s.op == "Where":
			choices := []lower.Value{bias, b.Const(a.Type, s.number)}
			if bias.IsNone() {
				choices[0] = b.Const(a.Type, 0)
			}
			if s.negated {
				slices.Reverse(choices)
			}
			bias = b.Where(x, choices[0], choices[1])
		default:
			bias = b.Op(s.op, bias, s.number)
		}
	}
	if bias.IsNone() {
		return bias
	}
	return b.Expand(bias, dims...)
}

// Soften moves a float32 bias by its last digit. Some of ONNX Runtime's kernels take the lowest number for -inf, and give
// zeros for a row of it where the specification and PyTorch give the mean of the values.
func Soften(b *lower.Builder, bias lower.Value) lower.Value {
	if bias.IsNone() || bias.Type() != dtype.Float32 {
		return bias
	}
	return b.Declare(b.Mul(bias, float64(math.Nextafter32(1, 0))), bias.Type(), bias.Dims()...)
}

// SoftBias is Bias, softened unless it is known to hold only 0 and -inf.
func (a *Attention) SoftBias(b *lower.Builder) lower.Value {
	if a.Mask.Exact && math.IsInf(a.Mask.Fill, -1) {
		return a.Bias(b)
	}
	return Soften(b, a.Bias(b))
}
