package simplify

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

// This file chooses, of two spellings, the one that more runtimes and compilers take.

var (
	root        = pattern.Op("Sqrt", pattern.Any()).Shared()
	softmax     = pattern.Op("Softmax", pattern.Any()).Shared()
	inverseRoot = pattern.Either(pattern.Op("Reciprocal", root), pattern.Op("Div", 1, root))
)

var spellingRewrites = []sdk.Rule{
	sdk.Simplify("divide_by_root", pattern.Op("Mul", unchanged, inverseRoot), divideByRoot).Since(broadcastingOpset).
		Example("Mul(x: f32[B,8], Reciprocal(Sqrt(y: f32[B,1])))"),
	sdk.Simplify("plain_softmax", pattern.Op("Where", pattern.Op("IsNaN", softmax), 0, softmax), skipMaskedRows),
	sdk.Simplify("implied_attribute", pattern.Op("HardSigmoid|RNN|GRU|LSTM", pattern.Rest), dropImpliedAttributes).Since(1).
		Example("HardSigmoid(x: f32[B], alpha=0.25, beta=0.5)"),
}

// divideByRoot writes a norm as compilers match it. The inverse of a root cannot overflow, so only the rounding changes.
func divideByRoot(b *lower.Builder, m lower.Match) lower.Value {
	return b.Emit(lower.Node{Op: "Div", Inputs: []lower.Value{m.Value(unchanged), m.Value(root)}, Outputs: 1})[0]
}

// skipMaskedRows drops the nodes with which an exporter gives zeros for a fully masked row of attention.
func skipMaskedRows(b *lower.Builder, m lower.Match) lower.Value {
	if !b.Plain() || m.Root().Result().Rank() != m.Value(softmax).Rank() || !m.Root().Result().Count().Equal(m.Value(softmax).Count()) {
		b.Decline("")
	}
	m.Node(softmax).Copy()
	return m.Value(softmax)
}

// dropImpliedAttributes leaves out the defaults that some runtimes refuse or misread when they are written.
func dropImpliedAttributes(b *lower.Builder, m lower.Match) []lower.Value {
	n, node := m.Root(), m.Root().Copy()
	usual := map[string][]string{"RNN": {"Tanh"}, "GRU": {"Sigmoid", "Tanh"}, "LSTM": {"Sigmoid", "Tanh", "Tanh"}}[n.Op()]
	activations := n.Attr("activations").GetStrings()
	isUsual := len(activations) > 0
	for i, name := range activations {
		isUsual = isUsual && strings.EqualFold(string(name), usual[i%len(usual)])
	}
	given := len(node.Attrs)
	for name, implied := range map[string]bool{"beta": n.Float("beta") == 0.5, "layout": n.Int("layout") == 0, "activations": isUsual} {
		if implied {
			delete(node.Attrs, name)
		}
	}
	if len(node.Attrs) == given || slices.ContainsFunc(n.Outputs()[:1], lower.Value.IsNone) {
		b.Decline("")
	}
	return b.Emit(node)
}
