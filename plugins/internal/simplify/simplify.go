// Package simplify holds the rewrite rules that every export and conversion applies. None makes a model slower,
// and each gives the same results, up to the rounding of weights that absorb a factor.
package simplify

import (
	"slices"

	"github.com/opdock/opdock/sdk"
)

// Rules returns them all, in the order in which they are tried.
func Rules() []sdk.Rule {
	return slices.Concat(
		noOpRewrites, castRewrites, movementRewrites, reshapeRewrites, positionRewrites, layerRewrites, constantRewrites, spellingRewrites, controlRewrites,
	)
}
