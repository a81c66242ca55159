package simplify

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

var (
	constantCondition = pattern.Scalar()
	construction      = pattern.Op("SequenceConstruct", pattern.Rest).Shared()
)

var controlRewrites = []sdk.Rule{
	sdk.Simplify("constant_branch", pattern.Op("If", constantCondition), takeBranch).Since(1).
		Example("x: Abs(f32[B]); If(bool[]=True, then_branch=Relu(x), else_branch=Neg(x))"),
	sdk.Simplify("sequence_item", pattern.Op("SequenceAt", construction, scalarIndex), takeItem).Since(11).
		Example("SequenceAt(SequenceConstruct(x: f32[B], y: f32[2]), i64[]=-1)"),
}

func takeBranch(b *lower.Builder, m lower.Match) []lower.Value {
	if m.Value(constantCondition).Is(0) {
		return b.Branch(m.Root(), "else_branch")
	}
	return b.Branch(m.Root(), "then_branch")
}

func takeItem(_ *lower.Builder, m lower.Match) lower.Value {
	items := m.Node(construction).Inputs()
	at, _ := m.Value(scalarIndex).Const()
	return items[lower.Axis(int(at), len(items))]
}
