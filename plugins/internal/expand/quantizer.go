package expand

import (
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var quantizers = []sdk.Rule{
	One("DequantizeLinear", dequantize),
	One("QuantizeLinear", quantize),
}

// grid returns a quantizer's scale and zero point as floats that broadcast to its input. The zero point may be None.
func grid(b *lower.Builder, n *lower.MatchedNode) (scale, zero lower.Value) {
	spread := func(v lower.Value) lower.Value {
		if v.IsNone() {
			return v
		}
		v = b.Cast(v, dtype.Float32)
		switch block := n.Int("block_size"); {
		case block > 0:
			return b.Gather(v, axisOf(n), b.Div(b.Iota(n.Input(0).Dim(axisOf(n))), block))
		case v.Count().Is(1):
			n.Ignore("axis")
			return b.Reshape(v)
		}
		return numeric.Along(b, v, axisOf(n), n.Input(0).Rank())
	}
	n.Ignore("output_dtype") // the result's fact tells it
	return spread(n.Input(1)), spread(n.Input(2))
}

func dequantize(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	scale, zero := grid(b, n)
	x := b.Cast(n.Input(0), dtype.Float32)
	if !zero.IsNone() {
		x = b.Sub(x, zero)
	}
	return b.Cast(b.Mul(x, scale), n.Result().Type())
}

func quantize(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	t := n.Result().Type()
	if !t.IsInt() || n.Input(0).Type() != dtype.Float32 {
		b.Decline("only the quantizing of float32 to integers is expanded")
	}
	scale, zero := grid(b, n)
	lowest, highest := t.Limits()
	return b.Cast(b.Clip(Plus(b, b.Call("aten::round", b.Div(n.Input(0), scale)), zero), lowest, highest), t)
}
