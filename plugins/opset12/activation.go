package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/lower"
)

var activations = slices.Concat(
	numeric.Since(12, numeric.Rules(celu, "aten::celu")),
	numeric.Since(14, numeric.Rules(numeric.OfFloat(numeric.Activation("HardSwish", nil)), "aten::hardswish")),
)

func celu(b *lower.Builder, c lower.Call) lower.Value {
	alpha := c.Float("alpha")
	if alpha < 0 {
		b.Decline("Celu is not defined as in PyTorch for a negative alpha")
	}
	return numeric.Activation("Celu", lower.Attrs{"alpha": alpha})(b, c.Tensor("self"))
}
