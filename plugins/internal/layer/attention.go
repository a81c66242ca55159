package layer

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Attention is a call of scaled_dot_product_attention or one of its variants.
type Attention struct {
	Query, Key, Value lower.Value
	// Mask is None, or true where a key takes part, or added to the scores.
	Mask lower.Value
	// Scale is a number.
	Scale   lower.Value
	Dropout float64
	Causal  bool
	// Grouped lets consecutive query heads share a key and value head.
	Grouped bool
}

// ReadAttention reads the arguments that the variants have in common.
func ReadAttention(b *lower.Builder, c lower.Call) Attention {
	a := Attention{
		Query: c.Tensor("query"), Key: c.Tensor("key"), Value: c.Tensor("value"), Scale: c.Tensor("scale"),
		Dropout: c.Float("dropout_p"), Causal: c.Bool("is_causal"),
	}
	// The fused kernels have no flag, and always allow it.
	a.Grouped = !c.Has("enable_gqa") || c.Bool("enable_gqa")
	for _, name := range []string{"attn_mask", "attn_bias"} {
		if c.Has(name) {
			a.Mask = c.Tensor(name)
		}
	}
	if a.Scale.IsNone() {
		a.Scale = DefaultScale(b, a.Query.Dim(-1))
	}
	return a
}

// DefaultScale returns the factor on the scores of heads of that size.
func DefaultScale(b *lower.Builder, size sym.Expr) lower.Value {
	size = sym.Max(size, sym.Int(1)) // without features the scores are 0, and must stay so
	if n, ok := size.Const(); ok {
		return b.Const(dtype.Float64, 1/math.Sqrt(float64(n)))
	}
	return b.Div(1, b.Op("Sqrt", b.Const(dtype.Float64, size)))
}

// FusedScale returns the scale for an operator that does the whole attention, and declines what none of them takes.
func (a Attention) FusedScale(b *lower.Builder) float64 {
	q, k, v := a.Query, a.Key, a.Value
	scale, constant := a.Scale.Const()
	switch {
	case a.Dropout > 0 || !constant || float32(scale) <= 0:
		b.Decline("fused attention needs a constant positive scale and no dropout")
	case q.Rank() != 4 || k.Rank() != 4 || v.Rank() != 4 || Empty(q, k, v):
		b.Decline("fused attention needs tensors of rank 4 that are not empty")
	case !q.Dim(0).Equal(k.Dim(0)) || !sym.EqualAll(k.Dims()[:2], v.Dims()[:2]) || !a.Grouped && !q.Dim(1).Equal(k.Dim(1)):
		b.Decline("fused attention does not broadcast batches or heads")
	}
	return scale
}

// Bias returns what the mask and causality add to scores of type t, or None. It depends on nothing else,
// so the layers of a model come to share it.
func (a Attention) Bias(b *lower.Builder, t dtype.Type) lower.Value {
	bias, never := a.Mask, b.Const(t, math.Inf(-1))
	switch {
	case bias.IsNone() && !a.Causal:
		return bias
	case bias.IsNone():
		bias = b.Const(t, 0)
	case bias.Type() == dtype.Bool:
		bias = b.Where(bias, 0, never)
	default:
		bias = b.Cast(bias, t)
	}
	if a.Causal {
		bias = b.Where(b.Less(b.Unsqueeze(b.Iota(a.Query.Dim(-2)), 1), b.Iota(a.Key.Dim(-2))), never, bias)
	}
	return bias
}

// ZeroMasked returns x, which has a row for each query, with zeros where the bias leaves the query no key.
// Softmax gives NaN there.
func (a Attention) ZeroMasked(b *lower.Builder, x, bias lower.Value) lower.Value {
	if a.Mask.IsNone() || b.Plain() {
		return x
	}
	open, rank := a.Mask, a.Mask.Rank()
	if a.Causal {
		rank = max(rank, 2)
	}
	if a.Causal || open.Type() != dtype.Bool {
		lowest, _ := bias.Type().Limits()
		open = b.Not(b.Less(bias, lowest))
	}
	if rank > 0 {
		open = b.Cast(b.Reduce("ReduceSum", b.Cast(open, dtype.Float32), []int{rank - 1}, true), dtype.Bool)
	}
	return b.Where(open, x, 0)
}

// ShareHeads repeats each head of the keys or values for the query heads of its group.
func (a Attention) ShareHeads(b *lower.Builder, x lower.Value) lower.Value {
	if !a.Grouped || min(x.Rank(), a.Query.Rank()) < 3 || x.Dim(-3).Is(1) || x.Dim(-3).Eq(a.Query.Dim(-3)) == sym.Yes {
		return x
	}
	heads := a.Query.Dim(-3)
	return b.Gather(x, -3, b.Div(b.Iota(heads), heads.FloorDiv(x.Dim(-3))))
}
