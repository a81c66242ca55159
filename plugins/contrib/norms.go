package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fusion"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

var (
	loneNorm = fusion.NormOf(pattern.Computed().LikeRoot())

	addends            = [2]*pattern.Pattern{pattern.Computed().LikeRoot(), pattern.Computed().LikeRoot()}
	residual           = pattern.Op("Add", addends[0], addends[1]).Result()
	normWeight, offset = pattern.Any(), pattern.Any()
	spelledAfterSum    = fusion.NormOf(pattern.Either(residual, pattern.Op("Cast", residual)))
	// A norm of float16 is computed in float32, and cast back before its weight or after.
	weightedAfterSum = pattern.Either(
		pattern.Op("Mul", pattern.Optional(pattern.Op("Cast", spelledAfterSum.Root)), normWeight),
		pattern.Op("Cast", pattern.Op("Mul", spelledAfterSum.Root, pattern.Optional(pattern.Op("Cast", normWeight).Shared()))),
	)
	// A norm that may yet take in a weight or a bias waits for that.
	rmsAfterSum   = pattern.Op("RMSNormalization", residual, normWeight).NotReadBy("Mul")
	layerAfterSum = pattern.Either(
		pattern.Op("LayerNormalization", residual, normWeight, offset),
		pattern.Op("LayerNormalization", residual, normWeight).NotReadBy("Mul|Add"),
	)
)

var norms = []sdk.Rule{
	sdk.Fuse("usual_norm", loneNorm.Root, respellNorm).If(fuse),
	sdk.Fuse("skip_rms_norm", pattern.Either(rmsAfterSum, weightedAfterSum), skipRMSNorm).If(fuse).
		Example("Mul(Div(s: Add(x: f32[B,S,8], y: f32[B,S,8]), Sqrt(Add(ReduceMean(Pow(s, f32[]=2), axes=[-1]), f32[]=1e-6))), f32[8]=...)"),
	sdk.Fuse("skip_layer_norm", layerAfterSum, fuseSkipLayerNorm).If(skipLayerNorm).Since(17).
		Example("LayerNormalization(Add(x: f32[B,S,8], y: f32[B,S,8]), f32[8]=..., f32[8]=...)"),
	sdk.Fuse("sum_before_norm", layerAfterSum, keepSumApart).If(fuse).Since(17).
		Example("LayerNormalization(Add(x: f32[B,S,8], y: f32[B,S,8]), f32[8]=..., f32[8]=...)"),
	sdk.Fuse("sum_before_spelled_norm", spelledAfterSum.Root, keepSpelledSumApart).If(fuse),
}

// respellNorm writes a norm that the opset has no operator for in the one way that ONNX Runtime fuses as it loads a model.
// Its own operators for that are in the default domain, where onnx's checker rejects them.
func respellNorm(b *lower.Builder, m lower.Match) lower.Value {
	n := loneNorm.Read(b, m)
	usual := []string{"Add", "Div", "Pow", "ReduceMean", "Sqrt"}
	op, torch := "RMSNormalization", "aten::rms_norm"
	if n.Centered {
		op, torch, usual = "LayerNormalization", "aten::layer_norm", []string{"Add", "Div", "Pow", "ReduceMean", "ReduceMean", "Sqrt", "Sub"}
	}
	var ops []string
	for _, node := range m.Nodes() {
		ops = append(ops, node.Op())
	}
	if slices.Sort(ops); b.Has(op) || slices.Equal(ops, usual) || n.Input.Type() != dtype.Float32 {
		b.Decline("it needs no other spelling")
	}
	return b.Call(torch, n.Input, n.Input.Dims()[n.Axis:], n.Weight, lower.Named{"eps": n.Epsilon})
}

// skipNorm returns a norm of the last axis of the match's sum, and that sum.
func skipNorm(b *lower.Builder, m lower.Match, op string, axis int, epsilon float64, parameters ...lower.Value) []lower.Value {
	x := m.Value(addends[0])
	if t := x.Type(); x.Rank() != 2 && x.Rank() != 3 || axis != x.Rank()-1 || t != dtype.Float32 && t != dtype.Float16 {
		b.Decline("the kernel takes the last axis of floats of rank 2 or 3")
	}
	if _, fixed := x.Dim(-1).Const(); !fixed || x.Count().Is(0) || len(m.Root().Outputs()) > 1 {
		b.Decline("it may have no width, or its statistics are read")
	}
	args := []any{x, m.Value(addends[1]), lower.Attrs{"epsilon": epsilon}}
	for _, v := range parameters {
		if !v.IsNone() {
			if v.Type() != x.Type() {
				b.Decline("its weight has another type")
			}
			args = append(args, fusion.AsParameter(b, m, v, x, axis))
		}
	}
	if !m.Wanted(m.Value(residual)) {
		return []lower.Value{b.Op(op, args...), {}}
	}
	results := b.OpN(4, op, args...)
	return []lower.Value{results[0], results[3]}
}

func skipRMSNorm(b *lower.Builder, m lower.Match) []lower.Value {
	const op = "com.microsoft::SkipSimplifiedLayerNormalization"
	if n := m.Node(rmsAfterSum); n != nil {
		return skipNorm(b, m, op, lower.Axis(n.Int("axis"), n.Input(0).Rank()), n.Float("epsilon"), n.Input(1))
	}
	n := spelledAfterSum.Read(b, m)
	if n.Centered || !n.Weight.IsNone() || n.Input.Type().Bits() < m.Value(residual).Type().Bits() {
		b.Decline("it is no RMS norm with one weight")
	}
	for _, node := range m.Nodes() {
		node.Ignore("to")
	}
	weight := m.Value(normWeight)
	if m.Value(residual).Type() == dtype.Float16 && weight.Type() == dtype.Float32 && m.IsConstant(weight) {
		weight = fusion.Halved(b, weight)
	}
	return skipNorm(b, m, op, n.Axis, n.Epsilon, weight)
}

func fuseSkipLayerNorm(b *lower.Builder, m lower.Match) []lower.Value {
	n := m.Root()
	return skipNorm(b, m, "com.microsoft::SkipLayerNormalization", lower.Axis(n.Int("axis"), n.Input(0).Rank()), n.Float("epsilon"), n.Input(1), n.Input(2))
}

// sumApart writes the match's Add as a Sum. ONNX Runtime would otherwise join it with the norm into a
// SkipLayerNormalization, whose CPU kernel takes several times as long as the two.
func sumApart(b *lower.Builder, m lower.Match) lower.Value {
	var settings map[string]any
	b.Settings(&settings)
	if x := m.Value(addends[0]); x.Rank() != 3 || x.Type() != dtype.Float32 || settings[skipLayerNorm] == true {
		b.Decline("ONNX Runtime does not join them, or that is wanted")
	}
	return b.Op("Sum", m.Value(addends[0]), m.Value(addends[1]))
}

func keepSumApart(b *lower.Builder, m lower.Match) []lower.Value {
	norm := m.Root().Copy()
	norm.Inputs[0] = sumApart(b, m)
	return append(b.Emit(norm), norm.Inputs[0])
}

func keepSpelledSumApart(b *lower.Builder, m lower.Match) []lower.Value {
	n := spelledAfterSum.Read(b, m)
	if !n.Centered || b.Has("LayerNormalization") || n.Input != m.Value(residual) {
		b.Decline("it is no layer norm that must stay spelled out")
	}
	sum := sumApart(b, m)
	return []lower.Value{b.Call("aten::layer_norm", sum, n.Input.Dims()[n.Axis:], n.Weight, lower.Named{"eps": n.Epsilon}), sum}
}
