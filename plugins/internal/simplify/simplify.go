// Package simplify holds the rewrite rules that every export and conversion applies. None makes a model slower,
// and each gives the same results, up to the rounding of weights that absorb a factor.
package simplify

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

// broadcastingOpset is the first in which operands broadcast as they do in NumPy. Most rewrites take that for granted.
const broadcastingOpset = 7

// The leaves that the patterns of several files share.
var (
	// operand is the value that a node works on, and unchanged one that already has the type and dims of the result.
	operand, unchanged = pattern.Any(), pattern.Any().LikeRoot()

	weight, scalarIndex = pattern.Constant(), pattern.Scalar()
)

// Rules returns them all, in the order in which they are tried.
func Rules() []sdk.Rule {
	return slices.Concat(
		noOpRewrites, castRewrites, movementRewrites, reshapeRewrites, positionRewrites, layerRewrites, constantRewrites, spellingRewrites, controlRewrites,
	)
}

// keep returns the rule that replaces the root by one value of the match, whatever the root's attributes are.
func keep(p *pattern.Pattern) func(*lower.Builder, lower.Match) lower.Value {
	return func(_ *lower.Builder, m lower.Match) lower.Value {
		m.Root().Copy()
		return m.Value(p)
	}
}

// allFromFront makes axes count from the front, in place.
func allFromFront(axes []int, rank int) []int {
	for i, axis := range axes {
		axes[i] = lower.Axis(axis, rank)
	}
	return axes
}
