package main

import (
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
)

// microsoft is the domain of ONNX Runtime's own operators.
const microsoft = "com.microsoft"

var shapeRules = infer.WithTraits(
	atenShapes,
	attentionShapes,
	blockedShapes,
	elementwiseShapes,
	imageShapes,
	mlShapes,
	normalizationShapes,
	packedShapes,
	productShapes,
	sparseShapes,
	streamShapes,
	tensorShapes,
	trainingShapes,
)

// inDomain gives one rule to each of these operators of a domain.
func inDomain(domain string, rule shape.Func, ops ...string) []sdk.Rule {
	names := make([]string, len(ops))
	for i, op := range ops {
		names[i] = domain + "::" + op
	}
	return infer.Each(rule, names...)
}

// ms is inDomain for com.microsoft.
func ms(rule shape.Func, ops ...string) []sdk.Rule { return inDomain(microsoft, rule, ops...) }
