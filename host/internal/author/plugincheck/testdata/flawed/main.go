// Command flawed is a plugin with the flaw that its file's name says.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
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
	name := filepath.Base(os.Args[0])
	sdk.Serve(sdk.Plugin{Name: name, Rules: map[string][]sdk.Rule{
		"sound":     {emitting("Round").If("on"), sdk.Lower("aten::neg", neg)},
		"rival":     {emitting("Abs").If("on")},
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
