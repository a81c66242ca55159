package main

import (
	"github.com/opdock/opdock/plugins/internal/expand"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// ONNX Runtime's fused operators, in standard ONNX.
var layerExpansions = []sdk.Rule{
	expand.One("com.microsoft::Gelu", biasedGelu("none")),
	expand.One("com.microsoft::BiasGelu", biasedGelu("none")),
	expand.One("com.microsoft::FastGelu", biasedGelu("tanh")),
	expand.One("com.microsoft::QuickGelu", expand.Swish),
	expand.One("com.microsoft::FusedMatMul", expand.Product),
	expand.One("com.microsoft::MatMulNBits", unpackedProduct),
	expand.One("com.microsoft::MoE", denseExperts),
	expand.Many("com.microsoft::SkipLayerNormalization", func(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
		sum := expand.Plus(b, b.Add(n.Input(0), n.Input(1)), n.Input(4))
		return []lower.Value{lastAxisNorm(b, n, sum, n.Input(2), n.Input(3)), {}, {}, sum}
	}),
	expand.Many("com.microsoft::SkipSimplifiedLayerNormalization", func(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
		sum := expand.Plus(b, b.Add(n.Input(0), n.Input(1)), n.Input(3))
		return []lower.Value{expand.RMSNorm(b, sum, n.Input(2), sum.Rank()-1, n.Float("epsilon")), {}, {}, sum}
	}),
	expand.Many("com.microsoft::EmbedLayerNormalization", embedAndNormalise),
}

func biasedGelu(approximate string) func(*lower.Builder, *lower.MatchedNode) lower.Value {
	return func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Call("aten::gelu", expand.Plus(b, n.Input(0), n.Input(1)), lower.Named{"approximate": approximate})
	}
}

func lastAxisNorm(b *lower.Builder, n *lower.MatchedNode, x, weight, bias lower.Value) lower.Value {
	return expand.LayerNorm(b, x, weight, bias, x.Rank()-1, n.Float("epsilon"), false)[0]
}

func embedAndNormalise(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	ids, positions := n.Input(0), n.Input(8)
	if positions.IsNone() {
		positions = b.Iota(ids.Dim(1))
	}
	sum := b.Add(b.Gather(n.Input(2), 0, ids), b.Gather(n.Input(3), 0, positions))
	if !n.Input(1).IsNone() {
		sum = b.Add(sum, b.Gather(n.Input(4), 0, n.Input(1)))
	}
	n.Ignore("mask_index_type")
	lengths := b.Full(dtype.Int32, 0, ids.Dim(0))
	if mask := n.Input(7); !mask.IsNone() {
		lengths = numeric.CountTrue(b, b.Equal(mask, 1), dtype.Int32, []int{1}, false)
	}
	return []lower.Value{lastAxisNorm(b, n, sum, n.Input(5), n.Input(6)), lengths, sum}
}

// unpackedProduct leaves the weight packed in the file. A runtime that folds constants unpacks it once.
func unpackedProduct(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	expand.Without(b, n, 4)
	n.Ignore("accuracy_level") // it only allows less precision
	x, bits := n.Input(0), n.Int("bits")
	rows, width, block := count(n, "N"), count(n, "K"), count(n, "block_size")
	if bits < 2 || 8%bits != 0 || n.Input(1).Count().Is(0) {
		b.Decline("it is expanded only for weights of 2, 4 or 8 bits")
	}
	blocks := width.CeilDiv(block)
	perBlock := func(v lower.Value) lower.Value { return b.Reshape(v, rows, blocks, sym.Int(1)) }
	zero := b.Const(dtype.Float32, 1<<(bits-1))
	if given := n.Input(3); !given.IsNone() && given.Type() == dtype.Uint8 {
		zero = perBlock(b.Narrow(unpack(b, given, rows, bits), 1, 0, blocks))
	} else if !given.IsNone() {
		zero = perBlock(b.Cast(given, dtype.Float32))
	}
	levels := b.Reshape(unpack(b, n.Input(1), rows, bits), rows, blocks, block)
	weight := b.Reshape(b.Mul(b.Sub(levels, zero), perBlock(b.Cast(n.Input(2), dtype.Float32))), rows, blocks.Mul(block))
	return expand.Plus(b, b.Op("MatMul", x, b.Transpose(b.Cast(b.Narrow(weight, 1, 0, width), x.Type()), 1, 0)), n.Input(5))
}

// unpack returns, in so many rows, the numbers of some bits each that bytes hold. The lowest bits come first.
func unpack(b *lower.Builder, bytes lower.Value, rows sym.Expr, bits int) lower.Value {
	columns := bytes.Count().FloorDiv(rows)
	rest := b.Reshape(b.Cast(bytes, dtype.Float32), rows, columns, sym.Int(1))
	var parts []lower.Value
	for range 8/bits - 1 {
		high := b.Op("Floor", b.Div(rest, 1<<bits))
		parts, rest = append(parts, b.Sub(rest, b.Mul(high, 1<<bits))), high
	}
	return b.Reshape(b.Concat(2, append(parts, rest)...), rows, columns.MulInt(int64(8/bits)))
}

// denseExperts runs every expert on every token, and weighs those that were not chosen by 0.
func denseExperts(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	expand.Without(b, n, 6, 7)
	x, t := n.Input(0), n.Input(0).Type()
	tokens := b.Reshape(x, sym.Product(x.Dims()[:x.Rank()-1]...), x.Dim(-1))
	shares := b.Op("Softmax", n.Input(1), lower.Attrs{"axis": 1})
	best := b.OpN(2, "TopK", shares, lower.Attrs{"k": n.Int("k"), "axis": 1})
	if n.Int("normalize_routing_weights") != 0 {
		best[0] = b.Div(best[0], b.Reduce("ReduceSum", best[0], []int{1}, true))
	}
	shares = b.Unsqueeze(b.Transpose(b.Scatter(b.Full(t, 0, n.Input(1).Dims()...), 1, best[1], best[0]), 1, 0), 2)
	linear := func(v lower.Value, input int) lower.Value {
		v = b.Op("MatMul", v, b.Transpose(n.Input(input), 0, 2, 1))
		if bias := n.Input(input + 1); !bias.IsNone() {
			return b.Add(v, b.Unsqueeze(bias, 1))
		}
		return v
	}
	mixed := b.Reduce("ReduceSum", b.Mul(linear(expertActivation(b, n, linear(tokens, 2)), 4), shares), []int{0}, false)
	return b.Reshape(mixed, x.Dims()...)
}

func expertActivation(b *lower.Builder, n *lower.MatchedNode, x lower.Value) lower.Value {
	switch kind := n.String("activation_type"); {
	case kind == "identity":
		return x
	case kind == "relu" || kind == "silu":
		return b.Call("aten::"+kind, x)
	case kind == "gelu":
		return b.Call("aten::gelu", x, lower.Named{"approximate": "tanh"})
	case kind != "swiglu" || n.Int("swiglu_fusion") != 1:
		b.Decline("it is not expanded with this form of %s", kind)
	}
	every := func(start int64) lower.Value {
		return b.Slice(x, []int{2}, lower.Span{Start: sym.Int(start), End: lower.End, Step: 2})
	}
	gate, linear := every(0), every(1)
	if n.Attr("swiglu_limit") != nil {
		limit := n.Float("swiglu_limit")
		gate, linear = b.Min(gate, limit), b.Clip(linear, -limit, limit)
	}
	return b.Mul(b.Mul(gate, b.Op("Sigmoid", b.Mul(gate, n.Float("activation_alpha")))), b.Add(linear, n.Float("activation_beta")))
}
