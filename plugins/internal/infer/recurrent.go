package infer

import (
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Recurrent is the rule of RNN, GRU and LSTM: the whole sequence, then the last states.
func Recurrent(n *shape.Node) {
	x, directions := n.In(0).OfRank(3), sym.Int(1)
	if n.TextOr("direction", "") == "bidirectional" {
		directions = sym.Int(2)
	}
	hidden := n.In(2).Dim(-1)
	if n.HasAttr("hidden_size") {
		hidden = sym.Int(n.Positive("hidden_size"))
	}
	all, last := []sym.Expr{x[0], directions, x[1], hidden}, []sym.Expr{directions, x[1], hidden}
	if n.Bool("layout") {
		all, last = []sym.Expr{x[0], x[1], directions, hidden}, []sym.Expr{x[0], directions, hidden}
	}
	n.Out(0).Set(all...)
	n.Out(1).Set(last...)
	n.Out(2).Set(last...)
}
