package expand

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var attention = []sdk.Rule{
	Many("Attention", standardAttention),
	One("RotaryEmbedding", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		cos, sin := n.Input(1), n.Input(2)
		if ids := n.Input(3); !ids.IsNone() {
			cos, sin = b.Gather(cos, 0, ids), b.Gather(sin, 0, ids)
		}
		n.Ignore("rotary_embedding_dim") // the tables' width tells it
		return InHeads(b, n.Input(0), size(n.Int("num_heads")), func(x lower.Value) lower.Value {
			return Rotate(b, x, cos, sin, n.Int("interleaved") != 0)
		})
	}),
}

// Heads returns x as [batch, heads, sequence, size]. One of rank 3 has that many heads side by side.
func Heads(b *lower.Builder, x lower.Value, heads sym.Expr) lower.Value {
	switch dims := x.Dims(); {
	case len(dims) == 4:
		return x
	case len(dims) != 3 || heads.Is(0):
		b.Decline("it is expanded only for tensors of rank 4, or of rank 3 with a number of heads")
	}
	return b.Transpose(b.Reshape(x, x.Dim(0), x.Dim(1), heads, x.Dim(2).FloorDiv(heads)), 0, 2, 1, 3)
}

// Joined undoes Heads for a tensor that had rank 3.
func Joined(b *lower.Builder, x lower.Value) lower.Value {
	return b.Reshape(b.Transpose(x, 0, 2, 1, 3), x.Dim(0), x.Dim(2), x.Dim(1).Mul(x.Dim(3)))
}

// InHeads applies f to the Heads of x, and gives the result the layout of x.
func InHeads(b *lower.Builder, x lower.Value, heads sym.Expr, f func(lower.Value) lower.Value) lower.Value {
	y := f(Heads(b, x, heads))
	if x.Rank() == 3 {
		return Joined(b, y)
	}
	return y
}

// Rotate turns pairs of the first features of each head. cos and sin are [batch, sequence, pairs].
func Rotate(b *lower.Builder, x, cos, sin lower.Value, interleaved bool) lower.Value {
	pairs, dims := cos.Dim(-1), x.Dims()
	width := pairs.MulInt(2)
	cos, sin = b.Unsqueeze(cos, 1), b.Unsqueeze(sin, 1)
	first, second := lower.Span{Start: size(0), End: pairs}, lower.Span{Start: pairs, End: width}
	if interleaved {
		first, second = lower.Span{Start: size(0), End: width, Step: 2}, lower.Span{Start: size(1), End: width, Step: 2}
	}
	u, v := b.Slice(x, []int{3}, first), b.Slice(x, []int{3}, second)
	parts := []lower.Value{b.Sub(b.Mul(u, cos), b.Mul(v, sin)), b.Add(b.Mul(u, sin), b.Mul(v, cos))}
	if interleaved {
		parts = []lower.Value{b.Reshape(b.Concat(4, b.Unsqueeze(parts[0], 4), b.Unsqueeze(parts[1], 4)), dims[0], dims[1], dims[2], width)}
	}
	if rest := dims[3].Sub(width); !rest.Is(0) {
		parts = append(parts, b.Narrow(x, 3, width, rest))
	}
	return b.Concat(3, parts...)
}

// Attention is what the fused operators have in common. Query, Key and Value are in Heads.
type Attention struct {
	Query, Key, Value lower.Value
	// Bias is added to the scores, and Allowed is true where a key takes part. Either may be None.
	Bias, Allowed lower.Value
	// Sinks, unless None, has for each head the score of a further key whose value is 0.
	Sinks lower.Value
	// Scale is 0 for the default, and Softcap for none.
	Scale, Softcap float64
}

// Allow narrows the keys that take part.
func (a *Attention) Allow(b *lower.Builder, condition lower.Value) {
	if !a.Allowed.IsNone() {
		condition = b.And(a.Allowed, condition)
	}
	a.Allowed = condition
}

// Window lets each query see so many keys before and after its own position. A negative number sets no limit.
// first is the position of the first query: a size, or a tensor [batch, 1, 1, 1].
func (a *Attention) Window(b *lower.Builder, first any, before, after int) {
	ahead := b.Sub(b.Iota(a.Key.Dim(2)), b.Add(b.Unsqueeze(b.Iota(a.Query.Dim(2)), 1), first))
	if before >= 0 {
		a.Allow(b, b.Greater(ahead, -before-1))
	}
	if after >= 0 {
		a.Allow(b, b.Less(ahead, after+1))
	}
}

// Within lets each batch entry see only its first keys.
func (a *Attention) Within(b *lower.Builder, lengths lower.Value) {
	a.Allow(b, FirstOf(b, a.Key.Dim(2), lengths))
}

// FirstOf returns [batch, 1, 1, count], true at the positions below each batch entry's length.
func FirstOf(b *lower.Builder, count sym.Expr, lengths lower.Value) lower.Value {
	return b.Less(b.Iota(count), numeric.Along(b, b.Cast(lengths, dtype.Int64), 0, 4))
}

func (a *Attention) layer(b *lower.Builder) layer.Attention {
	l := layer.Attention{Query: a.Query, Key: a.Key, Value: a.Value, Mask: a.Allowed, Grouped: true}
	if l.Scale = b.Const(dtype.Float64, a.Scale); a.Scale == 0 {
		l.Scale = layer.DefaultScale(b, a.Query.Dim(3))
	}
	if !a.Bias.IsNone() {
		if l.Mask = b.Cast(a.Bias, a.Query.Type()); !a.Allowed.IsNone() {
			l.Mask = b.Where(a.Allowed, l.Mask, math.Inf(-1))
		}
	}
	return l
}

// Output returns the mixed values, in Heads.
func (a *Attention) Output(b *lower.Builder) lower.Value {
	if a.Softcap != 0 || !a.Sinks.IsNone() {
		output, _ := a.Stages(b)
		return output
	}
	named := lower.Named{"enable_gqa": a.Query.Dim(1).Eq(a.Key.Dim(1)) != sym.Yes}
	if a.Scale != 0 {
		named["scale"] = a.Scale
	}
	return b.Call("aten::scaled_dot_product_attention", a.Query, a.Key, b.Cast(a.Value, a.Query.Type()), a.layer(b).Mask, named)
}

// Stages is Output for what PyTorch's operator lacks. It also returns the scores: plain, capped, masked, and after the softmax.
func (a *Attention) Stages(b *lower.Builder) (output lower.Value, scores [4]lower.Value) {
	l, t := a.layer(b), lower.ComputeType(a.Query.Type())
	scores[0] = b.Op("MatMul", b.Mul(b.Cast(a.Query, t), b.Const(t, l.Scale)), b.Transpose(b.Cast(l.ShareHeads(b, a.Key), t), 0, 1, 3, 2))
	if scores[1] = scores[0]; a.Softcap != 0 {
		scores[1] = b.Mul(b.Op("Tanh", b.Div(scores[0], a.Softcap)), a.Softcap)
	}
	bias := l.Bias(b, t)
	scores[2] = Plus(b, scores[1], bias)
	if a.Sinks.IsNone() {
		scores[3] = l.ZeroMasked(b, b.Op("Softmax", scores[2], lower.Attrs{"axis": 3}), bias)
	} else {
		sinks := b.Expand(b.Unsqueeze(b.Cast(a.Sinks, t), 1, 2), append(a.Query.Dims()[:3], size(1))...)
		scores[3] = b.Narrow(b.Op("Softmax", b.Concat(3, scores[2], sinks), lower.Attrs{"axis": 3}), 3, 0, a.Key.Dim(2))
	}
	return b.Cast(b.Op("MatMul", scores[3], b.Cast(l.ShareHeads(b, a.Value), t)), a.Query.Type()), scores
}

func standardAttention(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	n.Ignore("softmax_precision") // it is computed in float32 or better
	heads, shared := size(n.Int("q_num_heads")), size(n.Int("kv_num_heads"))
	a := Attention{
		Query: Heads(b, n.Input(0), heads), Key: Heads(b, n.Input(1), shared), Value: Heads(b, n.Input(2), shared),
		Scale: n.Float("scale"), Softcap: n.Float("softcap"),
	}
	if n.Attr("scale") != nil && a.Scale == 0 {
		b.Decline("it is not expanded with a scale of 0")
	}
	var first any = 0
	if past := n.Input(4); !past.IsNone() {
		a.Key, a.Value, first = b.Concat(2, past, a.Key), b.Concat(2, n.Input(5), a.Value), past.Dim(2)
	}
	if mask := n.Input(3); !mask.IsNone() {
		a.applyMask(b, mask, n.Version() >= 24)
	}
	if lengths := n.Input(6); !lengths.IsNone() {
		a.Within(b, lengths)
		first = b.Sub(numeric.Along(b, lengths, 0, 4), a.Query.Dim(2))
	}
	before, after := -1, -1
	if n.Attr("left_window_size") != nil {
		before, after = n.Int("left_window_size"), n.Int("right_window_size")
	}
	if n.Int("is_causal") != 0 {
		after = 0
	}
	a.Window(b, first, before, after)

	results := []lower.Value{{}, a.Key, a.Value, {}}
	if mode := n.Int("qk_matmul_output_mode"); n.Wanted(3) && mode >= 0 && mode < 4 {
		output, scores := a.Stages(b)
		results[0], results[3] = output, b.Cast(scores[mode], a.Query.Type())
	} else {
		results[0] = a.Output(b)
	}
	if n.Input(0).Rank() == 3 {
		results[0] = Joined(b, results[0])
	}
	return results
}

// applyMask takes a mask of either kind. A short one may leave out the last keys, which then take no part.
func (a *Attention) applyMask(b *lower.Builder, mask lower.Value, short bool) {
	var never any = math.Inf(-1)
	if mask.Type() == dtype.Bool {
		never = false
	} else {
		mask = b.Cast(mask, a.Query.Type())
	}
	if short && mask.Rank() > 0 {
		mask = surround(b, mask, mask.Rank()-1, mask.Dims(), size(0), sym.Max(a.Key.Dim(2).Sub(mask.Dim(-1)), size(0)), never)
	}
	if mask.Type() == dtype.Bool {
		a.Allow(b, mask)
	} else {
		a.Bias = mask
	}
}
