package main

import (
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// fuse is the setting that allows ONNX Runtime's own operators in an exported model.
const fuse = "fuse"

var fused = []sdk.Rule{
	sdk.Lower("aten::gelu.default", gelu).If(fuse).Example("aten::gelu(x: f32[B,8])"),
	sdk.Lower("aten::rms_norm.default", rmsNorm).If(fuse),
	sdk.Lower("aten::_fused_rms_norm.default", rmsNorm).If(fuse),
}

func gelu(b *lower.Builder, c lower.Call) lower.Value {
	x, approximate := c.Tensor("self"), c.String("approximate")
	switch {
	case approximate == "none":
		return numeric.Activation("com.microsoft::Gelu", nil)(b, x)
	case approximate != "tanh":
		b.Fail("approximate is %q, and not none or tanh", approximate)
	case x.Rank() == 0:
		b.Decline("FastGelu does not take a scalar")
	}
	return numeric.Activation("com.microsoft::FastGelu", nil)(b, x)
}

// rmsNorm adds a skip connection of zeros. ONNX Runtime's form without one, SimplifiedLayerNormalization,
// sits in the default domain, where onnx's checker rejects it.
func rmsNorm(b *lower.Builder, c lower.Call) []lower.Value {
	if c.Wanted(1) {
		b.Decline("SkipSimplifiedLayerNormalization is used only where the statistic is not needed")
	}
	n := layer.ReadNorm(b, c)
	x, weight, _ := n.Fused(b)
	dims := n.Input.Dims()
	width := sym.Product(dims[n.Axis:]...)
	// The kernel takes rank 2 or 3, and repeats a skip of rank 2 over the batch.
	skip := []sym.Expr{sym.Product(dims[:n.Axis]...), width}
	if len(dims) == 3 && n.Axis == 2 {
		skip = dims[1:]
	} else {
		x, weight = b.Reshape(x, skip...), b.Reshape(weight, width)
	}
	y := b.Op("com.microsoft::SkipSimplifiedLayerNormalization", x, b.Full(x.Type(), 0, skip...), weight, lower.Attrs{"epsilon": n.Epsilon})
	return []lower.Value{b.Cast(b.Reshape(y, dims...), n.Input.Type()), {}}[:c.Results()]
}
