package expand

import (
	"math"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var losses = []sdk.Rule{
	One("NegativeLogLikelihoodLoss", func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return classLoss(b, n, n.Input(0)) }),
	Many("SoftmaxCrossEntropyLoss", func(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
		logs := b.Call("aten::log_softmax.int", n.Input(0), 1)
		return []lower.Value{classLoss(b, n, logs), logs}
	}),
}

func classLoss(b *lower.Builder, n *lower.MatchedNode, logs lower.Value) lower.Value {
	reduction := map[string]int{"none": 0, "mean": 1, "sum": 2}[n.String("reduction")]
	ignored := int64(math.MinInt32)
	if a := n.Attr("ignore_index"); a != nil {
		ignored = a.GetI()
	}
	return b.Call("aten::nll_loss_nd", logs, b.Cast(n.Input(1), dtype.Int64), n.Input(2), reduction, ignored)
}
