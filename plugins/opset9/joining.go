package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var joining = []sdk.Rule{
	sdk.Lower("aten::cat", catTensors),
	sdk.Lower("aten::concat", catTensors),
	sdk.Lower("aten::concatenate", catTensors),
	sdk.Lower("prims::cat", catTensors),
	sdk.Lower("aten::stack", stackTensors),
	sdk.Lower("aten::hstack", hstack),
	sdk.Lower("aten::vstack", stackRaised(2, 0)),
	sdk.Lower("aten::row_stack", stackRaised(2, 0)),
	sdk.Lower("aten::dstack", stackRaised(3, 2)),
	sdk.Lower("aten::column_stack", columnStack),
	sdk.Lower("aten::flatten_dense_tensors", flattenAll),
	sdk.Lower("aten::block_diag", blockDiag),
	sdk.Lower("aten::_chunk_cat", chunkCat),
	sdk.Lower("aten::pad_sequence", padSequence),
}

func catTensors(b *lower.Builder, c lower.Call) lower.Value {
	return joined(b, c.Int("dim"), c.Tensors("tensors"))
}

// joined is torch.cat.
func joined(b *lower.Builder, axis int, tensors []lower.Value) lower.Value {
	if len(tensors) == 0 {
		b.Fail("there are no tensors to join")
	}
	t := lower.ResultType(tensors...)
	// PyTorch passes over a tensor of shape [0], whatever the rank of the others.
	parts := slices.DeleteFunc(slices.Clone(tensors), func(x lower.Value) bool { return x.Rank() == 1 && x.Dim(0).Is(0) })
	if len(parts) == 0 {
		return b.Cast(tensors[0], t)
	}
	first := parts[0]
	if parts = slices.DeleteFunc(parts, func(x lower.Value) bool { return x.Dim(axis).Is(0) }); len(parts) == 0 {
		return b.Cast(first, t)
	}
	for i, part := range parts {
		parts[i] = b.Cast(part, t)
	}
	return b.Concat(axis, parts...)
}

func stackTensors(b *lower.Builder, c lower.Call) lower.Value {
	tensors := c.Tensors("tensors")
	if len(tensors) == 0 {
		b.Fail("there are no tensors to stack")
	}
	return stacked(b, c.Axis("dim", tensors[0].Rank()+1), tensors)
}

func stacked(b *lower.Builder, axis int, tensors []lower.Value) lower.Value {
	t := lower.ResultType(tensors...)
	for i, x := range tensors {
		tensors[i] = b.Unsqueeze(b.Cast(x, t), axis)
	}
	return b.Concat(axis, tensors...)
}

func hstack(b *lower.Builder, c lower.Call) lower.Value {
	tensors := raisedTo(b, c.Tensors("tensors"), 1)
	return joined(b, min(tensors[0].Rank()-1, 1), tensors)
}

func stackRaised(rank, axis int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		return joined(b, axis, raisedTo(b, c.Tensors("tensors"), rank))
	}
}

func columnStack(b *lower.Builder, c lower.Call) lower.Value {
	tensors := c.Tensors("tensors")
	for i, x := range tensors {
		if x.Rank() < 2 {
			tensors[i] = b.Reshape(x, x.Count(), sym.Int(1))
		}
	}
	return joined(b, 1, tensors)
}

func flattenAll(b *lower.Builder, c lower.Call) lower.Value {
	tensors := c.Tensors("tensors")
	for i, x := range tensors {
		tensors[i] = raveled(b, x)
	}
	return joined(b, 0, tensors)
}

func blockDiag(b *lower.Builder, c lower.Call) lower.Value {
	blocks := raisedTo(b, c.Tensors("tensors"), 2)
	var left, right, zero sym.Expr
	for _, block := range blocks {
		right = right.Add(block.Dim(1))
	}
	for i, block := range blocks {
		right = right.Sub(block.Dim(1))
		blocks[i] = constantPadded(b, block, []sym.Expr{zero, left}, []sym.Expr{zero, right}, 0)
		left = left.Add(block.Dim(1))
	}
	return joined(b, 0, blocks)
}

// padSequence pads each sequence to the longest, and stacks them. The first gives the type and the other axes.
func padSequence(b *lower.Builder, c lower.Call) lower.Value {
	sequences, side, fill := c.Tensors("sequences"), c.String("padding_side"), c.Tensor("padding_value")
	if len(sequences) == 0 {
		b.Fail("there are no sequences to pad")
	}
	if side != "left" && side != "right" {
		b.Fail("there is no padding side %q", side)
	}
	first, longest := sequences[0], sym.Int(0)
	for _, x := range sequences {
		longest = sym.Max(longest, x.Dim(0))
	}
	for i, x := range sequences {
		before, after := make([]sym.Expr, first.Rank()), make([]sym.Expr, first.Rank())
		if after[0] = longest.Sub(x.Dim(0)); side == "left" {
			before, after = after, before
		}
		steps := b.Expand(b.Cast(x, first.Type()), slices.Replace(first.Dims(), 0, 1, x.Dim(0))...)
		sequences[i] = constantPadded(b, steps, before, after, fill)
	}
	if c.Bool("batch_first") {
		return stacked(b, 0, sequences)
	}
	return stacked(b, 1, sequences)
}

// chunkCat cuts each tensor into equal chunks, padding it if need be, and joins the chunks that have the same number.
func chunkCat(b *lower.Builder, c lower.Call) lower.Value {
	tensors, chunks := c.Tensors("tensors"), c.Size("num_chunks")
	axis := c.Axis("dim", tensors[0].Rank())
	for i, x := range tensors {
		dims, after := x.Dims(), make([]sym.Expr, x.Rank())
		length := dims[axis].CeilDiv(chunks)
		after[axis] = length.Mul(chunks).Sub(dims[axis])
		tensors[i] = b.Reshape(constantPadded(b, x, make([]sym.Expr, x.Rank()), after, 0),
			append(dims[:axis:axis], chunks, length.Mul(sym.Product(dims[axis+1:]...)))...)
	}
	return joined(b, axis+1, tensors)
}
