package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var splitting = []sdk.Rule{
	sdk.Lower("aten::split.Tensor", splitEvery),
	sdk.Lower("aten::split_copy.Tensor", splitEvery),
	sdk.Lower("aten::unsafe_split.Tensor", splitEvery),
	sdk.Lower("aten::split.sizes", splitInto),
	sdk.Lower("aten::split_with_sizes", splitInto),
	sdk.Lower("aten::split_with_sizes_copy", splitInto),
	sdk.Lower("aten::unsafe_split_with_sizes", splitInto),
	sdk.Lower("aten::chunk", chunk),
	sdk.Lower("aten::unsafe_chunk", chunk),
	sdk.Lower("aten::tensor_split", tensorSplit),
	sdk.Lower("aten::vsplit", splitAlong(0)),
	sdk.Lower("aten::hsplit", splitAlong(1)),
	sdk.Lower("aten::dsplit", splitAlong(2)),
	sdk.Lower("aten::unbind.int", unbind),
	sdk.Lower("aten::unbind_copy.int", unbind),
}

func splitEvery(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	return equalParts(b, c, x, c.Axis("dim", x.Rank()), c.Size("split_size"))
}

func chunk(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	axis := c.Axis("dim", x.Rank())
	return equalParts(b, c, x, axis, x.Dim(axis).CeilDiv(c.Size("chunks")))
}

// equalParts cuts x into parts of one size, but for the last, which has the rest.
func equalParts(b *lower.Builder, c lower.Call, x lower.Value, axis int, size sym.Expr) []lower.Value {
	lengths := slices.Repeat([]sym.Expr{size}, c.Results()-1)
	rest := x.Dim(axis).Sub(sym.Sum(lengths...))
	// At other sizes PyTorch makes more parts or fewer. It cuts an empty tensor into as many chunks as are asked for.
	b.Guard(lower.AtMost(rest, size))
	if len(lengths) > 0 {
		b.Guard(lower.Any(lower.AtMost(sym.Int(1), rest), lower.Equal(size, sym.Int(0))))
	}
	return wantedParts(b, c, x, axis, append(lengths, rest)...)
}

// wantedParts cuts x into parts of these lengths. Where few are read, as when the parts are taken
// again after each write to one, it slices those alone, so that the model does not grow quadratically.
func wantedParts(b *lower.Builder, c lower.Call, x lower.Value, axis int, lengths ...sym.Expr) []lower.Value {
	wanted := slices.DeleteFunc(lower.Axes(0, len(lengths)), func(i int) bool { return !c.Wanted(i) })
	if 4*len(wanted) >= len(lengths) {
		return b.Split(x, axis, lengths...)
	}
	parts, start := make([]lower.Value, len(lengths)), sym.Int(0)
	for i, length := range lengths {
		if c.Wanted(i) {
			parts[i] = b.Narrow(x, axis, start, length)
		}
		start = start.Add(length)
	}
	return parts
}

func splitInto(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	return wantedParts(b, c, x, c.Axis("dim", x.Rank()), c.Sizes(c.Arg(1))...)
}

func tensorSplit(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	return splitLikeNumPy(b, c, x, c.Axis("dim", x.Rank()))
}

func splitAlong(axis int) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		x := c.Tensor("self")
		return splitLikeNumPy(b, c, x, min(axis, x.Rank()-1))
	}
}

// splitLikeNumPy cuts at the given positions, or into sections of which the first ones are one longer.
func splitLikeNumPy(b *lower.Builder, c lower.Call, x lower.Value, axis int) []lower.Value {
	var cuts []sym.Expr
	switch name := c.Arg(1); {
	case name == "indices":
		cuts = c.Sizes(name)
	case name != "sections" && c.Tensor(name).Rank() == 1:
		for i := range c.Results() - 1 {
			cuts = append(cuts, b.SizeOf(b.Gather(c.Tensor(name), 0, i)))
		}
	default:
		c.Ignore(name) // it is the number of results
		lengths := make([]sym.Expr, c.Results())
		for i := range lengths {
			lengths[i] = x.Dim(axis).AddInt(int64(len(lengths) - 1 - i)).DivInt(int64(len(lengths)))
		}
		return wantedParts(b, c, x, axis, lengths...)
	}
	parts, start := make([]lower.Value, len(cuts)+1), sym.Int(0)
	for i, end := range append(cuts, lower.End) {
		if c.Wanted(i) {
			parts[i] = b.Slice(x, []int{axis}, lower.Span{Start: start, End: end})
		}
		start = end
	}
	return parts
}

func unbind(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	axis, parts := c.Axis("dim", x.Rank()), make([]lower.Value, c.Results())
	b.Guard(lower.Equal(x.Dim(axis), sym.Int(int64(len(parts)))))
	for i := range parts {
		if c.Wanted(i) {
			parts[i] = b.Gather(x, axis, i)
		}
	}
	return parts
}
