package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/attend"
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var attention = []sdk.Rule{
	sdk.Lower("aten::scaled_dot_product_attention.default", dotProductAttention).Since(23),
	sdk.Fuse("attention", attend.Pattern, fuseAttention).Since(23).Example(attend.Example),
	sdk.Fuse("attention_inputs", attend.NodePattern, absorbInputs).Since(23).
		Example("Attention(q: f32[B,2,S,8], Concat(f32[B,2,P,8], q, axis=2), Concat(f32[B,2,P,8], q, axis=2))"),
	sdk.Fuse("rotary_embedding", attend.RotaryPattern, fuseRotary).Since(23).Example(
		"u: Slice(x: f32[B,2,S,8], starts=[0], ends=[4], axes=[3]); v: Slice(x, starts=[4], ends=[8], axes=[3]); " +
			"Concat(Sub(Mul(u, c: f32[S,4]), Mul(v, s: f32[S,4])), Add(Mul(v, c), Mul(u, s)), axis=3)"),
}

func needFloat32(b *lower.Builder, op string, t dtype.Type) {
	layer.NeedKernel(b, op)
	if t != dtype.Float32 {
		b.Decline("%s is used only on float32", op)
	}
}

// dotProductAttention also serves what no fusion would recognise later, such as a number of heads that is not fixed.
func dotProductAttention(b *lower.Builder, c lower.Call) lower.Value {
	a := layer.ReadAttention(b, c)
	q, k, v, scale := a.Query, a.Key, a.Value, a.FusedScale(b)
	needFloat32(b, "Attention", q.Type())
	if a.Mask.IsNone() {
		return b.Op("Attention", q, k, v, lower.Attrs{"scale": scale, "is_causal": a.Causal})
	}
	bias := a.Bias(b, q.Type())
	if a.Mask.Type() != dtype.Bool {
		bias = attend.Soften(b, bias)
	}
	// Attention would pad a mask's last axis where PyTorch broadcasts it.
	dims := slices.Concat(bias.Dims()[:max(bias.Rank()-2, 0)], []sym.Expr{q.Dim(2), k.Dim(2)})
	return b.Op("Attention", q, k, v, b.Expand(bias, dims...), lower.Attrs{"scale": scale, "is_causal": false})
}

func fuseAttention(b *lower.Builder, m lower.Match) lower.Value {
	a := attend.Read(b, m)
	needFloat32(b, "Attention", a.Type)
	if !a.Sinks.IsNone() {
		b.Decline("Attention has no sinks")
	}
	// A selection may well find nothing, as a detector's does, and the kernel fails on that.
	if slices.ContainsFunc([]sym.Expr{a.Batch, a.Queries, a.Keys}, func(d sym.Expr) bool { return d.HasFresh() && d.Greater(sym.Int(0)) != sym.Yes }) {
		b.Decline("a size that depends on data may be 0")
	}
	attrs := lower.Attrs{}
	if a.Softcap != 0 {
		attrs["softcap"] = a.Softcap
	}
	if a.Mask.Unpadded() && a.Mask.Causal && a.Mask.Window == 0 && a.Key.Tokens().Equal(a.Queries) {
		attrs["is_causal"] = true
		return standardAttention(b, a, lower.Value{}, attrs)
	} else if a.Mask.Unpadded() && !a.Mask.Causal {
		return standardAttention(b, a, lower.Value{}, attrs)
	}
	return standardAttention(b, a, a.SoftBias(b), attrs)
}

// absorbInputs gives an Attention the work of the nodes before it: splitting and repeating heads, and joining a cache.
func absorbInputs(b *lower.Builder, m lower.Match) lower.Value {
	a, n := attend.ReadNode(b, m), m.Root()
	needFloat32(b, "Attention", a.Type)
	attrs := n.Copy().Attrs
	delete(attrs, "q_num_heads")
	delete(attrs, "kv_num_heads")
	if n.Int("is_causal") != 0 || attrs["left_window_size"] != nil || attrs["right_window_size"] != nil {
		a.DropCache() // these count from the end of a past
	}
	if !a.Cached() && !byToken(a) && a.KeyHeads.Equal(n.Input(1).Dim(1)) {
		b.Decline("nothing before it can be left to it")
	}
	return standardAttention(b, a, n.Input(3), attrs)
}

func byToken(a *attend.Attention) bool {
	return a.Query.ByToken() && a.Key.ByToken() && a.Value.ByToken()
}

func standardAttention(b *lower.Builder, a *attend.Attention, mask lower.Value, attrs lower.Attrs) lower.Value {
	a.NeedScale(b)
	attrs["scale"] = a.Scale
	var inputs [3]lower.Value
	for i, o := range []attend.Operand{a.Query, a.Key, a.Value} {
		if !byToken(a) {
			inputs[i] = o.InHeads(b)
		} else if inputs[i] = o.Joined(b); o.Rotary != nil {
			inputs[i] = o.Rotary.Standard(b, inputs[i])
		}
	}
	if byToken(a) {
		attrs["q_num_heads"], attrs["kv_num_heads"] = a.Counts()
	}
	return a.Finish(b, b.OpN(a.Outputs(), "Attention", inputs[0], inputs[1], inputs[2], mask, a.Key.Past, a.Value.Past, attrs), true)
}

func fuseRotary(b *lower.Builder, m lower.Match) lower.Value {
	needFloat32(b, "RotaryEmbedding", m.Root().Result().Type())
	return attend.FuseRotary(b, m)
}
