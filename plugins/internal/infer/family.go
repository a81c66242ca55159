// Package infer holds the shape rules, and the parts of rules, that more than one plugin needs.
package infer

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
)

// Each returns one rule for each operator of a family that differs only by name.
func Each(rule shape.Func, ops ...string) []sdk.Rule {
	rules := make([]sdk.Rule, len(ops))
	for i, op := range ops {
		rules[i] = sdk.Shape(op, rule)
	}
	return rules
}
