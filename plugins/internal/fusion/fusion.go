// Package fusion recognises norms and GELUs however a model spells them. It holds the rules that fuse them into standard
// operators, and what the rules for ONNX Runtime's operators share with those.
package fusion

import (
	"math"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

// The first opsets of LayerNormalization and Gelu.
const normSince, geluSince = 17, 20

// NormRules returns the rules that give LayerNormalization and RMSNormalization. The first finds the bare norm, and
// the others take in what follows it.
func NormRules() []sdk.Rule {
	const bare = "LayerNormalization(x: f32[B,8], f32[8]=1"
	return []sdk.Rule{
		sdk.Fuse("norm", anyNorm.Root, fuseNorm).Since(normSince).
			Example("Div(d: Sub(x: f32[B,8], ReduceMean(x, axes=[-1])), Sqrt(Add(ReduceMean(Mul(d, d), axes=[-1]), f32[]=1e-5)))"),
		sdk.Fuse("distributed_norm", distributed, fuseDistributed).Since(normSince),
		sdk.Fuse("norm_weight", pattern.Op("Mul", unscaled, operand), absorbWeight).Since(normSince).Example("Mul(" + bare + "), w: f32[8])"),
		sdk.Fuse("norm_bias", pattern.Op("Add", unshifted, operand), absorbBias).Since(normSince).Example("Add(" + bare + "), f32[8]=...)"),
		HalfRule("half_norm", "LayerNormalization|RMSNormalization").Since(normSince),
	}
}

// GeluRules returns the rules that give Gelu.
func GeluRules() []sdk.Rule {
	return []sdk.Rule{
		sdk.Fuse("gelu", Gelus, func(b *lower.Builder, m lower.Match) lower.Value {
			x, approximate := ReadGelu(b, m)
			return b.Op("Gelu", x, lower.Attrs{"approximate": approximate})
		}).Since(geluSince).Example(geluExample),
		HalfRule("half_gelu", "Gelu").Since(geluSince),
	}
}

// HalfRule returns the rule that drops the casts from and to float16 around operators which compute in float32 anyway.
// Their other inputs must be constants that float16 holds.
func HalfRule(name, ops string) sdk.Rule {
	x := pattern.Any().LikeRoot()
	wide := pattern.Op(ops, pattern.Op("Cast", x).Shared(), pattern.Rest)
	return sdk.Fuse(name, pattern.Op("Cast", wide), func(b *lower.Builder, m lower.Match) lower.Value {
		for _, n := range m.Nodes() {
			n.Copy()
		}
		node := m.Node(wide).Copy()
		if m.Value(x).Type() != dtype.Float16 || node.Inputs[0].Type() != dtype.Float32 || node.Outputs > 1 {
			b.Decline("it does not compute float16 in float32")
		}
		for i, v := range node.Inputs {
			if i > 0 && !v.IsNone() {
				node.Inputs[i] = Halved(b, v)
			}
		}
		node.Inputs[0] = m.Value(x)
		return b.Emit(node)[0]
	})
}

// Halved returns a constant of float32 as float16. The match stays unless that is exact.
func Halved(b *lower.Builder, v lower.Value) lower.Value {
	half := b.FoldAs(b.Cast(v, dtype.Float16), v, "")
	needZeros(b, b.Sub(b.Cast(half, dtype.Float32), v), v.Rank())
	return half
}

func needZeros(b *lower.Builder, v lower.Value, rank int) {
	b.Require(b.Equal(b.Reduce("ReduceSum", b.Op("Abs", v), lower.Axes(0, rank), false), 0))
}

func needFusedType(b *lower.Builder, x lower.Value) {
	if t := x.Type(); t != dtype.Float32 && t != dtype.Float16 {
		b.Decline("the fused operator is not run on %s", t)
	}
}

// isAbout reports whether a constant of type t is a number as far as authors write it out: to six digits, or to the type's.
func isAbout(got, want float64, t dtype.Type) bool {
	return math.Abs(got-want) <= max(5e-6, 2*t.Epsilon())*math.Abs(want)
}
