// Command halve is a plugin with a sound rule, and one that forgets an argument.
package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "halve", Rules: []sdk.Rule{
		sdk.Lower("demo::halve", halve).Schema("(Tensor x) -> Tensor"),
		sdk.Lower("demo::forgetful", halve).Schema("(Tensor x, float scale=2.0) -> Tensor"),
		sdk.Lower("aten::relu", func(b *lower.Builder, c lower.Call) lower.Value { return b.Max(c.Tensor("self"), 0) }).If("max"),
	}})
}

func halve(b *lower.Builder, c lower.Call) lower.Value { return b.Mul(c.Tensor("x"), 0.5) }
