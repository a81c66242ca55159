package lower_test

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/internal/demo"
	"github.com/opdock/opdock/sdk/lower"
)

// One rule serves every opset: the builder knows where ReduceMean takes its axes.
// demo.Try serves the rules and runs "opdock plugin try".
func Example() {
	center := func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("x")
		return b.Sub(x, b.Reduce("ReduceMean", x, []int{c.Axis("dim", x.Rank())}, true))
	}
	rules := []sdk.Rule{sdk.Lower("acme::center", center).Schema("(Tensor x, int dim=-1) -> Tensor")}
	demo.Try(rules, "acme::center(x: f32[B,8])", "--opset", "11")
	// Output:
	// rule acme::center of plugin demo, at opset 11
	//   %0: f32[B,1] = ReduceMean(x, axes=[-1], keepdims=1)
	//   output: f32[B,8] = Sub(x, %0)
	// output: f32[B,8]
}

// A rule builds on any PyTorch operator that some plugin serves.
func ExampleBuilder_Call() {
	gated := func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Call("aten::mul.Tensor", c.Tensor("x"), b.Call("aten::gelu", c.Tensor("gate")))
	}
	demo.Try([]sdk.Rule{sdk.Lower("acme::gated", gated)}, "acme::gated(x: f32[B,8], gate: f32[8])", "--opset", "20")
	// Output:
	// rule acme::gated of plugin demo, at opset 20
	//   %0: f32[8] = Gelu(gate, approximate="none")
	//   output: f32[B,8] = Mul(x, %0)
	// output: f32[B,8]
}

// The builder declines what the target lacks, and the host finds the lowest opset that would work.
func ExampleBuilder_Op() {
	round := func(b *lower.Builder, c lower.Call) lower.Value { return b.Op("Round", c.Tensor("x")) }
	demo.Try([]sdk.Rule{sdk.Lower("acme::round", round)}, "acme::round(x: f32[B])", "--opset", "9")
	// Output:
	// error: cannot export acme::round at opset 9 (1 node)
	//   Round first appears in opset 11
	//   try: --opset 11, or add a rule of your own (opdock plugin new)
}
