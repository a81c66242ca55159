package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// TorchScript's control flow, as a traced graph has it. The arguments go by position.
var scriptedControl = []sdk.Rule{
	sdk.Lower("prim::If", cond),
	sdk.Lower("prim::Loop", scriptedLoop),
}

// scriptedLoop differs from while_loop in that a carried tensor may change its sizes. It takes each dim to stay the
// same, and builds the body again without those that do not.
func scriptedLoop(b *lower.Builder, c lower.Call) []lower.Value {
	initial, captured := c.Tensors("2"), c.Tensors("4")
	inputs := []*fact.Fact{fact.Tensor(dtype.Int64), fact.Tensor(dtype.Bool)}
	args := []any{b.Const(dtype.Int64, c.Tensor("0")), b.Const(dtype.Bool, c.Tensor("1"))}
	for _, v := range initial {
		dims := slices.Clone(v.Dims())
		for axis, dim := range dims {
			if dim.Is(0) { // it is there to be appended to
				dims[axis] = sym.Unknown()
			}
		}
		inputs, args = append(inputs, fact.Tensor(v.Type(), dims...)), append(args, v)
	}
	for {
		settled := true
		body := b.Subgraph(inputs, func(params []lower.Value) []lower.Value {
			next := b.Inline(c.Graph("3"), slices.Concat(params[:1], params[2:], captured)...)
			for i, v := range next[1:] {
				dims := slices.Clone(inputs[2+i].Dims)
				if v.Type() != initial[i].Type() || v.Rank() != len(dims) {
					b.Decline("a carried tensor changes its type or its rank")
				}
				for axis, dim := range v.Dims() {
					if !dims[axis].IsUnknown() && !dims[axis].Equal(dim) {
						dims[axis], settled = sym.Unknown(), false
					}
				}
				inputs[2+i] = fact.Tensor(v.Type(), dims...)
			}
			return next
		})
		if settled {
			return b.OpN(len(initial), "Loop", append(args, lower.Attrs{"body": body})...)
		}
	}
}
