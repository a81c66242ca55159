package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/lower"
)

// Higher-order operators have no schema, so their arguments go by position.
var control = []sdk.Rule{
	sdk.Lower("higher_order::cond", cond),
	sdk.Lower("higher_order::while_loop", whileLoop),
	sdk.Lower("higher_order::scan", scanSequences),
	sdk.Lower("higher_order::map_impl", mapSequences),
	sdk.Lower("higher_order::associative_scan", associativeScan),
}

func cond(b *lower.Builder, c lower.Call) []lower.Value {
	predicate, operands := c.Tensor("0"), c.Tensors("3")
	branch := func(g lower.Graph) func() []lower.Value {
		return func() []lower.Value { return b.Inline(g, operands...) }
	}
	then, otherwise := branch(c.Graph("1")), branch(c.Graph("2"))
	switch value, known := predicate.Const(); {
	case !known:
		return b.If(b.Const(dtype.Bool, predicate), then, otherwise)
	case value != 0:
		return then()
	default:
		return otherwise()
	}
}

func whileLoop(b *lower.Builder, c lower.Call) []lower.Value {
	checkPureBody(b, c)
	test, body, captured := c.Graph("0"), c.Graph("1"), c.Tensors("3")
	holds := func(carried []lower.Value) lower.Value {
		return b.Reshape(b.Cast(b.Inline(test, slices.Concat(carried, captured)...)[0], dtype.Bool))
	}
	initial := c.Tensors("2")
	return b.Loop(nil, holds(initial), initial, func(_ lower.Value, carried []lower.Value) lower.Iteration {
		next := b.Inline(body, slices.Concat(carried, captured)...)
		return lower.Iteration{More: holds(next), Carried: next}
	})
}

func scanSequences(b *lower.Builder, c lower.Call) []lower.Value {
	return scanned(b, c, c.Tensors("1"), c.Tensors("2"), c.Tensors("3"))
}

func mapSequences(b *lower.Builder, c lower.Call) []lower.Value {
	return scanned(b, c, nil, c.Tensors("1"), c.Tensors("2"))
}

// scanned runs the body along the first axis of the sequences. It returns the final state, then the stacked results.
func scanned(b *lower.Builder, c lower.Call, state, sequences, captured []lower.Value) []lower.Value {
	checkPureBody(b, c)
	return scanNode(b, c.Results(), state, sequences, func(params []lower.Value) []lower.Value {
		return b.Inline(c.Graph("0"), slices.Concat(params, captured)...)
	})
}

// associativeScan combines in order. Its graph holds only for one step of the sequences, so it cannot take many at once.
func associativeScan(b *lower.Builder, c lower.Call) []lower.Value {
	sequences, captured := c.Tensors("1"), c.Tensors("2")
	count, state := len(sequences), make([]lower.Value, len(sequences))
	for i, v := range sequences {
		state[i] = b.Gather(v, 0, 0)
	}
	isFirst := b.Equal(b.Iota(sequences[0].Dim(0)), 0)
	return scanNode(b, 2*count, state, append(sequences, isFirst), func(params []lower.Value) []lower.Value {
		next := b.Inline(c.Graph("0"), slices.Concat(params[:2*count], captured)...)
		for i := range next {
			next[i] = b.Where(params[2*count], params[count+i], next[i])
		}
		return slices.Concat(next, next)
	})[count:]
}

func scanNode(b *lower.Builder, results int, state, sequences []lower.Value, step func([]lower.Value) []lower.Value) []lower.Value {
	var inputs []*fact.Fact
	var args []any
	for _, v := range state {
		inputs, args = append(inputs, fact.Tensor(v.Type(), v.Dims()...)), append(args, v)
	}
	for _, v := range sequences {
		inputs, args = append(inputs, fact.Tensor(v.Type(), v.Dims()[1:]...)), append(args, v)
	}
	return b.OpN(results, "Scan", append(args, lower.Attrs{"body": b.Subgraph(inputs, step), "num_scan_inputs": len(sequences)})...)
}

func checkPureBody(b *lower.Builder, c lower.Call) {
	if c.String("mutated_arg_indices") != "" {
		b.Decline("its body writes to an operand")
	}
}
