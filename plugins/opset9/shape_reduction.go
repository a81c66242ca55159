package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var reductionShapes = append(infer.Each(infer.Reduce,
	"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "ReduceSumSquare"),
	sdk.Shape("ReduceMax", reduceShape(fold.Greatest())),
	sdk.Shape("ReduceMin", reduceShape(fold.Least())),
	sdk.Shape("ReduceProd", reduceShape(fold.Product())),
	sdk.Shape("ReduceSum", reduceShape(fold.Sum())),
	sdk.Shape("ArgMax", argExtremumShape),
	sdk.Shape("ArgMin", argExtremumShape),
	sdk.Shape("TopK", topKShape),
)

// reduceShape also follows the elements where they all reduce to one, as in the product of a shape.
func reduceShape(op fold.Binary) shape.Func {
	return func(n *shape.Node) {
		infer.Reduce(n)
		op.Reduce(n.Out(0), n.In(0).Fact())
	}
}

func argExtremumShape(n *shape.Node) {
	dims := n.In(0).Dims()
	n.Out(0).Set(infer.Reduced(dims, []int{n.Axis("axis", max(len(dims), 1))}, n.Bool("keepdims"))...)
}

func topKShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axis := n.Axis("axis", len(dims))
	var k sym.Expr
	if n.Opset() < 10 {
		k = sym.Int(n.Int("k"))
	} else {
		k = infer.Size(n, n.In(1))
	}
	if k.Greater(dims[axis]) == sym.Yes {
		n.Invalid("k is %s, but axis %d has only %s elements", k, axis, dims[axis])
	}
	dims[axis] = k
	n.Out(0).Set(dims...)
	n.Out(1).Set(dims...)
}
