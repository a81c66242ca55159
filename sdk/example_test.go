package sdk_test

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/internal/demo"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
)

// A plugin's main function passes its rules to Serve. These examples pass them to demo.Try,
// which serves them and runs "opdock plugin try".
func Example() {
	gate := func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Op("com.acme::Gate", c.Tensor("x"), lower.Attrs{"slope": c.Float("slope")})
	}
	rules := []sdk.Rule{
		sdk.Lower("acme::gate", gate).Schema("(Tensor x, float slope=0.5) -> Tensor"),
		sdk.Shape("com.acme::Gate", shape.LikeInput),
	}
	demo.Try(rules, "acme::gate(x: f32[B,8])")
	// Output:
	// rule acme::gate of plugin demo, at opset 18
	//   output: f32[B,8] = com.acme::Gate(x, slope=0.5)
	// output: f32[B,8]
}

// A rule for an operator that opdock has goes before the built-in one, here only if a setting says so.
func ExampleRule_If() {
	relu := func(b *lower.Builder, c lower.Call) lower.Value { return b.Op("Max", c.Tensor("self"), 0) }
	rules := []sdk.Rule{sdk.Lower("aten::relu", relu).If("avoid_relu")}
	demo.Try(rules, "aten::relu(x: f32[B,8])", "--set", "demo.avoid_relu=true")
	// Output:
	// rule aten::relu of plugin demo, at opset 18
	//   output: f32[B,8] = Max(x, f32[]=[0])
	// output: f32[B,8]
}

// The rule of an operator that writes to an argument returns its new value after the results.
func ExampleRule_Writes() {
	accumulate := func(b *lower.Builder, c lower.Call) []lower.Value {
		x := c.Tensor("x")
		return []lower.Value{b.Neg(x), b.Add(c.Tensor("total"), x)}
	}
	rules := []sdk.Rule{
		sdk.Lower("acme::accumulate", accumulate).Schema("(Tensor x, Tensor(a!) total) -> Tensor").Writes("total"),
	}
	demo.Try(rules, "acme::accumulate(x: f32[3], total: f32[3])")
	// Output:
	// rule acme::accumulate of plugin demo, at opset 18
	//   output: f32[3] = Neg(x)
	//   total_updated: f32[3] = Add(total, x)
	// output: f32[3]
	// total_updated: f32[3]
}
