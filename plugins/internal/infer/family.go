// Package infer holds the shape rules, and the parts of rules, that more than one plugin needs.
package infer

import (
	"slices"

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

// WithTraits joins lists of shape rules, and marks what the host may do with their operators' nodes.
func WithTraits(lists ...[]sdk.Rule) []sdk.Rule {
	rules := slices.Concat(lists...)
	for i, rule := range rules {
		switch rule.Op() {
		case "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
			"com.microsoft::BiasDropout", "com.microsoft::PythonOp", "org.pytorch.aten::ATen":
			// Two such nodes may give different results.
		case "Dropout":
			rules[i] = rule.OptionalOutputs()
		case "GRU", "LSTM", "RNN", "LayerNormalization", "MaxPool", "Unique":
			rules[i] = rule.Pure().OptionalOutputs()
		default:
			rules[i] = rule.Pure()
		}
	}
	return rules
}
