// Command flawed is a plugin with the flaw that its file's name says.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/shape"
)

func main() {
	var calls atomic.Int64
	with := func(build func(b *lower.Builder, x lower.Value) lower.Value) sdk.Rule {
		rule := func(b *lower.Builder, c lower.Call) lower.Value { return build(b, c.Tensor("x")) }
		return sdk.Lower("acme::op", rule).Example("acme::op(x: f32[B,3])")
	}
	emitting := func(op string) sdk.Rule {
		return with(func(b *lower.Builder, x lower.Value) lower.Value { return b.Op(op, x) })
	}
	neg := func(b *lower.Builder, c lower.Call) lower.Value { return b.Neg(c.Tensor(c.Arg(0))) }
	declining := func(b *lower.Builder, _ lower.Call) lower.Value { b.Decline("never"); return lower.Value{} }
	x := pattern.Any()
	rewriting := func(name string, p *pattern.Pattern, op string) sdk.Rule {
		return sdk.Simplify(name, p, func(b *lower.Builder, m lower.Match) lower.Value { return b.Op(op, m.Value(x)) })
	}
	relu := pattern.Op("Relu", x)
	name := filepath.Base(os.Args[0])
	sdk.Serve(sdk.Plugin{Name: name, Rules: map[string][]sdk.Rule{
		"sound":     {emitting("Round").If("on"), sdk.Lower("aten::neg", neg), rewriting("identity", relu, "HardSwish").Since(14).Example("Relu(f32[3])")},
		"rival":     {emitting("Abs").If("on"), rewriting("identity", relu, "Abs").Since(14)},
		"forgetful": {emitting("Abs").Schema("(Tensor x, int dim=0) -> Tensor")},
		"unshaped":  {emitting("com.acme::Op")},
		"misspelt": {with(func(b *lower.Builder, x lower.Value) lower.Value {
			return b.Emit(lower.Node{Op: "Softmax", Inputs: []lower.Value{x}, Outputs: 1, Attrs: lower.Attrs{"dim": 1}})[0]
		})},
		"counting":  {with(func(b *lower.Builder, x lower.Value) lower.Value { return b.Add(x, calls.Add(1)) })},
		"perpid":    {with(func(b *lower.Builder, x lower.Value) lower.Value { return b.Add(x, os.Getpid()) })},
		"shifting":  {sdk.Lower(fmt.Sprint("acme::op", os.Getpid()), neg)},
		"declining": {sdk.Lower("aten::relu", declining).Example("aten::relu(x: f32[3])")},
		"panicking": {sdk.Shape("com.acme::Op", func(n *shape.Node) { _ = n.In(0).Dims()[5] }).Example("com.acme::Op(x: f32[3])")},
		"unmatched": {rewriting("r", relu, "Abs").Example("Neg(f32[3])")},
		"retyping":  {rewriting("r", relu, "IsNaN").Example("Relu(f32[3])")},
		"vendor":    {rewriting("r", relu, "com.acme::Op").Example("Relu(f32[3])")},
		"undone": {sdk.Simplify("r", pattern.Op("Not", pattern.Op("IsNaN", x)), func(b *lower.Builder, m lower.Match) lower.Value {
			return b.Not(b.Op("Identity", b.Op("IsNaN", m.Value(x))))
		}).Example("Not(IsNaN(f32[3]))")},
		"patterns": {
			rewriting("a", pattern.Op("Rleu", x), "Abs"), rewriting("b", pattern.Op("Reshape", x), "Abs"),
			rewriting("c", pattern.Op("com.acme::Op", x), "Abs"), rewriting("c", relu, "Abs"), rewriting("d", relu, "Abs").Since(99),
		},
		"declared": {
			sdk.Lower("torch.ops.acme.op", neg),
			sdk.Lower("aten::layernorm", neg),
			sdk.Lower("acme::late", neg).Since(99),
			sdk.Lower("acme::garbled", neg).Schema("(Tensor x"),
			sdk.Lower("acme::writer", neg).Schema("(Tensor(a!) x) -> ()"),
			sdk.Lower("acme::a", neg).Example("acme::a(x: float[3])").Example("acme::b(x: f32[3])"),
			sdk.Shape("com.acme::Op", shape.LikeInput), sdk.Shape("com.acme::Op", shape.LikeInput),
		},
	}[name]})
}
