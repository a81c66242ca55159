package infer

import (
	"slices"

	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// LayerNorm is the rule of an operator that normalises the axes from "axis" on. Outputs after the first
// hold statistics of the type stash_type.
func LayerNorm(n *shape.Node) {
	n.Out(0).Like(n.In(0))
	for i := 1; i < n.NumOutputs(); i++ {
		n.Out(i).SetType(n.TypeOr("stash_type", n.Out(i).Type()))
	}
	dims := n.In(0).Dims()
	axis := n.Wrap(n.IntOr("axis", -1), len(dims))
	for i := 1; i < n.NumOutputs(); i++ {
		n.Out(i).Set(slices.Concat(dims[:axis], sym.Ones(len(dims)-axis))...)
	}
}

// Loss is the rule of a loss of scores [N,C,...] and targets [N,...]. A second output is like the scores.
func Loss(n *shape.Node) {
	n.Out(1).Like(n.In(0))
	switch {
	case n.TextOr("reduction", "mean") != "none":
		n.Out(0).Set()
	case n.In(0).Ranked():
		dims := slices.Delete(n.In(0).AtLeast(2), 1, 2)
		n.Out(0).Set(n.SameDims(dims, n.In(1).OfRank(len(dims)))...)
	default:
		n.Out(0).Set(n.In(1).Dims()...)
	}
}

// GridSample is the rule of the operator that samples an input [N,C,...] at a grid [N,...,rank].
func GridSample(n *shape.Node) {
	grid := n.In(1).AtLeast(3)
	x := n.In(0).OfRank(len(grid))
	n.Out(0).Set(append([]sym.Expr{n.Same(x[0], grid[0]), x[1]}, grid[1:len(grid)-1]...)...)
}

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
