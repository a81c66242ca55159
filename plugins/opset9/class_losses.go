package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Losses over scores for classes, which are on axis 1, or on axis 0 without a batch.
var classLosses = []sdk.Rule{
	sdk.Lower("aten::nll_loss", nllLoss),
	sdk.Lower("aten::nll_loss2d", nllLoss),
	sdk.Lower("aten::nll_loss_nd", nllLoss),
	sdk.Lower("aten::nll_loss_forward", nllLoss),
	sdk.Lower("aten::nll_loss2d_forward", nllLoss),
	sdk.Lower("aten::cross_entropy_loss", crossEntropyLoss),
	sdk.Lower("aten::multi_margin_loss", multiMarginLoss),
	sdk.Lower("aten::multilabel_margin_loss", multilabelMarginLoss),
	sdk.Lower("aten::multilabel_margin_loss_forward", multilabelMarginLoss),
}

// classScores returns self in the type to compute in, and its axis of classes.
func classScores(b *lower.Builder, c lower.Call) (lower.Value, int) {
	x := c.Tensor("self")
	return numeric.Widen(b, x), min(x.Rank()-1, 1)
}

// classWeighted multiplies each class's scores by its weight.
func classWeighted(b *lower.Builder, c lower.Call, x lower.Value, axis int) lower.Value {
	if !c.Has("weight") {
		return x
	}
	return b.Mul(x, onAxis(b, b.Cast(c.Tensor("weight"), x.Type()), axis, x.Rank()))
}

// targetLoss returns the negative weighted score of each target class, blended by smoothing with the mean over all classes.
// It also returns the targets' total weight. Ignored targets count for nothing.
func targetLoss(b *lower.Builder, c lower.Call, logP lower.Value, axis int, smoothing float64) (loss, totalWeight lower.Value) {
	t, samples := logP.Type(), slices.Delete(logP.Dims(), axis, axis+1)
	target := b.Cast(c.Tensor("target"), dtype.Int64)
	if len(samples) == 0 {
		target = b.Reshape(target)
	}
	ignored := b.Equal(target, c.Size("ignore_index"))
	target = b.Where(ignored, 0, target)
	weights := b.Const(t, 1)
	if c.Has("weight") {
		weights = b.Gather(b.Cast(c.Tensor("weight"), t), 0, target)
	}
	loss = b.Mul(b.Squeeze(b.Call("aten::gather", logP, axis, b.Unsqueeze(target, axis)), axis), weights)
	if smoothing != 0 {
		uniform := b.Call("aten::mean.dim", classWeighted(b, c, logP, axis), []int{axis})
		loss = b.Add(b.Mul(loss, 1-smoothing), b.Mul(uniform, smoothing))
	}
	loss, totalWeight = b.Where(ignored, 0, b.Neg(loss)), b.Call("aten::sum", b.Where(ignored, 0, weights))
	switch c.Int("reduction") {
	case lossMean:
		return b.Div(b.Call("aten::sum", loss), totalWeight), totalWeight
	case lossSum:
		return b.Call("aten::sum", loss), totalWeight
	}
	if len(samples) > 0 {
		totalWeight = b.Const(t, 0) // PyTorch does not work it out
	}
	return loss, totalWeight
}

func nllLoss(b *lower.Builder, c lower.Call) []lower.Value {
	t := c.Tensor("self").Type()
	logP, axis := classScores(b, c)
	loss, totalWeight := targetLoss(b, c, logP, axis, 0)
	return []lower.Value{b.Cast(loss, t), b.Cast(totalWeight, t)}[:c.Results()]
}

func crossEntropyLoss(b *lower.Builder, c lower.Call) lower.Value {
	t, target, smoothing := c.Tensor("self").Type(), c.Tensor("target"), c.Float("label_smoothing")
	scores, axis := classScores(b, c)
	logP := b.Call("aten::log_softmax.int", scores, axis)
	if !target.Type().IsFloat() {
		loss, _ := targetLoss(b, c, logP, axis, smoothing)
		return b.Cast(loss, t)
	}
	c.Ignore("ignore_index") // it does not apply to probabilities
	if target = b.Cast(target, scores.Type()); smoothing != 0 {
		target = b.Add(b.Mul(target, 1-smoothing), b.Div(b.Const(scores.Type(), smoothing), scores.Dim(axis)))
	}
	each := b.Neg(b.Call("aten::sum.dim_IntList", classWeighted(b, c, b.Mul(logP, target), axis), []int{axis}))
	return b.Cast(lossTotal(b, c, each), t)
}

// asRows returns a tensor of rank 2 or less as a batch of rows as long as its last dim.
func asRows(b *lower.Builder, x lower.Value) lower.Value {
	return raisedTo(b, []lower.Value{x}, 2)[0]
}

func multiMarginLoss(b *lower.Builder, c lower.Call) lower.Value {
	scores, _ := classScores(b, c)
	x, target := asRows(b, scores), b.Unsqueeze(raveled(b, c.Tensor("target")), 1)
	excess := b.Max(b.Add(b.Sub(c.Tensor("margin"), b.Call("aten::gather", x, 1, target)), x), 0)
	if c.Float("p") == 2 {
		excess = b.Mul(excess, excess)
	}
	if c.Has("weight") {
		excess = b.Mul(excess, b.Gather(raveled(b, b.Cast(c.Tensor("weight"), x.Type())), 0, target))
	}
	each := b.Call("aten::mean.dim", b.Where(b.Equal(b.Iota(x.Dim(1)), target), 0, excess), []int{1})
	return b.Cast(lossTotal(b, c, b.Reshape(each, c.Tensor("target").Dims()...)), c.Tensor("self").Type())
}

func multilabelMarginLoss(b *lower.Builder, c lower.Call) []lower.Value {
	self := c.Tensor("self")
	scores, axis := classScores(b, c)
	x, target := asRows(b, scores), asRows(b, c.Tensor("target"))
	// A row's labels end at its first negative entry.
	listed := b.Equal(b.Call("aten::cumsum", b.Less(target, 0), 1), 0)
	isLabel := b.Call("aten::any.dim", b.And(b.Unsqueeze(listed, 2), b.Equal(b.Unsqueeze(target, 2), b.Iota(x.Dim(1)))), 1)
	labelScores := b.Call("aten::gather", x, 1, b.Where(listed, target, 0))
	excess := b.Max(b.Add(b.Sub(1, b.Unsqueeze(labelScores, 2)), b.Unsqueeze(x, 1)), 0)
	counted := b.Where(b.And(b.Unsqueeze(listed, 2), b.Unsqueeze(b.Not(isLabel), 1)), excess, 0)
	each := b.Div(b.Call("aten::sum.dim_IntList", counted, []int{1, 2}), x.Dim(1))
	loss := lossTotal(b, c, b.Reshape(each, self.Dims()[:max(axis, 0)]...))
	return []lower.Value{b.Cast(loss, self.Type()), b.Reshape(b.Cast(isLabel, self.Type()), c.Tensor("target").Dims()...)}[:c.Results()]
}
