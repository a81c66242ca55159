package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
)

// These come with other builds of ONNX Runtime than the usual one. They have no schema here, so the rules
// give the element types too.
var trainingShapes = slices.Concat(
	ms(shape.LikeInput, "AllReduce"),
	ms(internalLossShape, "NegativeLogLikelihoodLossInternal", "SoftmaxCrossEntropyLossInternal"),
	ms(pythonOpShape, "PythonOp"),
)

func internalLossShape(n *shape.Node) {
	t := n.TypeOr("output_type", n.In(0).Type())
	n.Out(0).SetType(t)
	n.Out(1).SetType(t)
	infer.Loss(n)
}

// pythonOpShape gives the handle of the autograd context, then the declared results.
func pythonOpShape(n *shape.Node) {
	n.Out(0).SetType(dtype.Int64).Set()
	for i, code := range n.Ints("output_tensor_types") {
		t := dtype.Type(code)
		if int64(t) != code || !t.Valid() {
			n.Invalid("attribute \"output_tensor_types\" holds %d, which is no element type", code)
		}
		n.Out(1 + i).SetType(t)
	}
	for i, rank := range n.Ints("output_tensor_ranks") {
		n.Out(1 + i).Set(n.FreshDims(int(rank))...)
	}
}
