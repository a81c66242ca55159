// Package workaround holds the rewrite rules that keep a runtime from a mistake which no limit of a target can describe.
// A target turns each on by the setting of its name.
package workaround

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

// Rules returns them all.
func Rules() []sdk.Rule { return slices.Concat(floats, layers, sampling, spelling) }

func named(name string, p *pattern.Pattern, build func(*lower.Builder, lower.Match) lower.Value, example string) sdk.Rule {
	return sdk.Simplify(name, p, build).If(name).Example(example)
}
