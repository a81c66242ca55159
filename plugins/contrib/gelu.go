package main

import (
	"github.com/opdock/opdock/plugins/internal/fusion"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

var gated, slope = pattern.Computed().LikeRoot(), pattern.Scalar()

var gelus = []sdk.Rule{
	sdk.Fuse("runtime_gelu", fusion.Gelus, runtimeGelu).If(fuse),
	fusion.HalfRule("half_runtime_gelu", "com.microsoft::Gelu|com.microsoft::FastGelu").If(fuse),
	sdk.Fuse("quick_gelu", pattern.Op("Mul", gated, pattern.Op("Sigmoid", pattern.Op("Mul", gated, slope))), quickGelu).If(fuse).
		Example("Mul(x: f32[B,8], Sigmoid(Mul(x, f32[]=1.702)))"),
}

func runtimeGelu(b *lower.Builder, m lower.Match) lower.Value {
	x, approximate := fusion.ReadGelu(b, m)
	switch {
	case b.Has("Gelu"):
		b.Decline("the standard operator is as fast")
	case approximate == "none":
		return b.Op("com.microsoft::Gelu", x)
	case x.Rank() == 0:
		b.Decline("FastGelu does not take a scalar")
	}
	return b.Op("com.microsoft::FastGelu", x)
}

func quickGelu(b *lower.Builder, m lower.Match) lower.Value {
	alpha, known := m.Value(slope).Const()
	if t := m.Value(gated).Type(); !known || t != dtype.Float32 && t != dtype.Float16 {
		b.Decline("QuickGelu is not run on %s", t)
	}
	return b.Op("com.microsoft::QuickGelu", m.Value(gated), lower.Attrs{"alpha": alpha})
}
