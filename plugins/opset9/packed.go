package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// A packed sequence holds the steps of a batch without their padding, in order of time. The sequences are sorted from the
// longest down, and batch_sizes counts those that reach each step.
var packedSequences = []sdk.Rule{
	sdk.Lower("aten::_pack_padded_sequence", packPadded),
	sdk.Lower("aten::_pad_packed_sequence", padPacked),
	sdk.Lower("aten::lstm.data", lstm.packed),
	sdk.Lower("aten::gru.data", gru.packed),
	sdk.Lower("aten::rnn_tanh.data", rnnTanh.packed),
	sdk.Lower("aten::rnn_relu.data", rnnRelu.packed),
}

func packPadded(b *lower.Builder, c lower.Call) []lower.Value {
	x, lengths := c.Tensor("input"), b.Cast(c.Tensor("lengths"), dtype.Int64)
	if c.Bool("batch_first") {
		x = swappedAxes(b, x, 0, 1)
	}
	// PyTorch raises unless the lengths descend, from at most the padded length to at least 1.
	bounded := b.Concat(0, b.Sizes(x.Dim(0)), lengths, b.Ints(1))
	rises := b.Less(stretch(b, bounded, 0, 0, -1), stretch(b, bounded, 0, 1, 0))
	b.Guard(lower.Equal(b.SizeOf(numeric.CountTrue(b, rises, dtype.Int64, []int{0}, false)), sym.Int(0)))

	longest := sym.Max(b.SizeOf(b.Gather(lengths, 0, 0)), sym.Int(0))
	present := b.Less(b.Unsqueeze(b.Iota(longest), 1), lengths)
	return []lower.Value{presentSteps(b, x, present), numeric.CountTrue(b, present, dtype.Int64, []int{1}, false)}
}

// presentSteps packs x [steps, batch, ...] by a mask of its first two axes, which may stop short of the last steps.
func presentSteps(b *lower.Builder, x, present lower.Value) lower.Value {
	rows := b.Reshape(x, slices.Replace(x.Dims(), 0, 2, x.Dim(0).Mul(x.Dim(1)))...)
	return b.Gather(rows, 0, truePositions(b, present))
}

// unpacked returns data as [steps, batch, ...] with fill for padding, the mask of what is not padding, and the lengths.
func unpacked(b *lower.Builder, data, batchSizes lower.Value, batch sym.Expr, fill any) (x, present, lengths lower.Value) {
	present = b.Less(b.Iota(batch), b.Unsqueeze(batchSizes, 1))
	starts := b.Sub(b.Call("aten::cumsum", batchSizes, 0), batchSizes)
	rows := b.Where(present, b.Add(b.Unsqueeze(starts, 1), b.Iota(batch)), data.Dim(0))
	filler := b.Full(data.Type(), fill, slices.Replace(data.Dims(), 0, 1, sym.Int(1))...)
	return b.Gather(b.Concat(0, data, filler), 0, rows), present, numeric.CountTrue(b, present, dtype.Int64, []int{0}, false)
}

func padPacked(b *lower.Builder, c lower.Call) []lower.Value {
	batchSizes, total := c.Tensor("batch_sizes"), c.Size("total_length")
	batch := sym.Max(b.SizeOf(b.Gather(batchSizes, 0, 0)), sym.Int(0))
	if steps := batchSizes.Dim(0); !total.Equal(steps) && total.LessEq(sym.Int(0)) != sym.Yes {
		b.Guard(lower.AtMost(steps, total))
		batchSizes = b.Declare(b.Concat(0, batchSizes, b.Full(dtype.Int64, 0, total.Sub(steps))), dtype.Int64, total)
	}
	x, _, lengths := unpacked(b, c.Tensor("data"), batchSizes, batch, c.Tensor("padding_value"))
	if c.Bool("batch_first") {
		x = swappedAxes(b, x, 0, 1)
	}
	return []lower.Value{x, lengths}
}

// packed runs on the padded steps, with the lengths as an input of the ONNX operator.
func (r recurrence) packed(b *lower.Builder, c lower.Call) []lower.Value {
	data, batchSizes, batch := c.Tensor("data"), c.Tensor("batch_sizes"), c.Tensors("hx")[0].Dim(1)
	x, present, lengths := unpacked(b, data, batchSizes, batch, 0)
	r.lengths = lengths
	results := r.stack(b, c, x, batchSizes.Dim(0), batch)
	results[0] = b.Reshape(presentSteps(b, results[0], present), data.Dim(0), results[0].Dim(2))
	return results
}
